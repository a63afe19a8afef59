"""Time prediction sets beside TorchCP and MAPIE, on generated logits.

pip install --no-deps torchcp mapie
python benchmarks/sets_speed.py [--memory]
"""

import argparse
import sys
import time
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial
from unittest.mock import MagicMock

import numpy as np
from generated_logits import generate
from scipy.special import softmax

from calibrant import PredictionSets

ALPHA = 0.1
# Calibration rows, new rows, classes, and the strength of the true class.
SHAPES = [(10_000, 40_000, 1000, 3.5), (200_000, 800_000, 10, 2.5), (500, 1000, 21_000, 4.5)]

Predict = Callable[[np.ndarray], np.ndarray]


def calibrant(logits: np.ndarray, labels: np.ndarray, **options: object) -> Predict:
    return PredictionSets(ALPHA, **options).fit(logits, labels).predict


def torchcp(logits: np.ndarray, labels: np.ndarray, score: str, batch: int = 10**9) -> Predict:
    import torch
    from torchcp.classification import score as scores
    from torchcp.classification.predictor import SplitPredictor

    predictor = SplitPredictor(getattr(scores, score)(), device="cpu")
    predictor.calculate_threshold(torch.from_numpy(logits), torch.from_numpy(labels), ALPHA)

    def predict(new: np.ndarray) -> np.ndarray:
        if len(new) <= batch:
            return predictor.predict_with_logits(torch.from_numpy(new)).numpy()
        return np.concatenate([predict(new[at : at + batch]) for at in range(0, len(new), batch)])

    return predict


def mapie(logits: np.ndarray, labels: np.ndarray) -> Predict:
    from mapie.classification import SplitConformalClassifier
    from sklearn.base import BaseEstimator, ClassifierMixin

    class Softmax(ClassifierMixin, BaseEstimator):
        def fit(self, rows: np.ndarray, _: np.ndarray) -> "Softmax":
            self.classes_, self.n_features_in_ = np.arange(rows.shape[1]), rows.shape[1]
            return self

        def predict_proba(self, rows: np.ndarray) -> np.ndarray:
            return softmax(rows, axis=1)

        def predict(self, rows: np.ndarray) -> np.ndarray:
            return rows.argmax(axis=1)

    sets = SplitConformalClassifier(Softmax().fit(logits, labels), 1 - ALPHA, "aps", random_state=0)
    sets.conformalize(logits, labels)
    options = {"include_last_label": "randomized"}
    return lambda new: sets.predict_set(new, options)[1][:, :, 0]


def methods(n_classes: int) -> dict[str, Callable[[np.ndarray, np.ndarray], Predict]]:
    batch = 500_000 // n_classes  # small enough for the cache
    return {
        "calibrant APS": partial(calibrant, score="aps", scaling=None, allow_empty=True),
        "calibrant APS, ConfTS": partial(calibrant, score="aps", allow_empty=True),
        "calibrant LAC": partial(calibrant, score="lac", scaling=None),
        "calibrant defaults": calibrant,
        "TorchCP APS": partial(torchcp, score="APS"),
        "TorchCP APS, batched": partial(torchcp, score="APS", batch=batch),
        "TorchCP LAC, batched": partial(torchcp, score="LAC", batch=batch),
        "MAPIE APS": mapie,
    }


def best_time(work: Callable[[], object], budget: float) -> tuple[float, object]:
    """The fastest of as many runs as start within the budget."""
    times: list[float] = []
    while sum(times) < budget:
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def compare(n_known: int, n_new: int, n_classes: int, signal: float, only: list[str]) -> None:
    logits, labels = generate(n_known + n_new, n_classes, signal)
    known, new = slice(n_known), slice(n_known, None)
    print(f"\n{n_known:,} + {n_new:,} rows of {n_classes:,} classes")
    for name, method in methods(n_classes).items():
        if not any(part in name for part in only):
            continue
        try:
            fitting, predict = best_time(partial(method, logits[known], labels[known]), 0.5)
            predicting, sets = best_time(partial(predict, logits[new]), 0.5)
            rows = (logits[at : at + 1] for at in range(n_known, n_known + 50))
            one_row = np.mean([best_time(partial(predict, row), 0.002)[0] for row in rows])
        except ValueError as error:
            print(f"{name:22} refuses: {str(error)[:70]}")
            continue
        print(
            f"{name:22} fit and predict {fitting + predicting:6.3f} s, one row "
            f"{one_row * 1e6:6.1f} us, coverage {sets[np.arange(n_new), labels[new]].mean():.3f}, "
            f"size {sets.sum() / n_new:.2f}",
            flush=True,
        )


def memory() -> None:
    logits, labels = generate(500_000, 1000, 3.5)
    print("100,000 + 400,000 rows of 1,000 classes")
    for name, method in methods(1000).items():
        if name.startswith("calibrant"):
            tracemalloc.start()
            start = time.perf_counter()
            output = method(logits[:100_000], labels[:100_000])(logits[100_000:]).nbytes
            seconds, (_, peak) = time.perf_counter() - start, tracemalloc.get_traced_memory()
            tracemalloc.stop()
            print(
                f"{name:22} {seconds:.1f} s, {(peak - output) / 1e6:.0f} MB beyond input and output"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="methods, by a part of their names")
    parser.add_argument("--memory", action="store_true", help="peak memory at ten times the size")
    args = parser.parse_args()
    if args.memory:
        memory()
    else:
        # Training losses and graphs need packages of their own, and play no part here.
        for unused in ("torchsort", "torchcp.graph", "torchcp.llm", "torchcp.regression"):
            sys.modules[unused] = MagicMock()
        warnings.simplefilter("ignore")
        for method in methods(20).values():  # imports stay out of the timings
            method(*generate(1000, 20, 3))
        for shape in SHAPES:
            compare(*shape, args.only)
