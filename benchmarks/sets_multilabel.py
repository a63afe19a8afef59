"""Multi-label sets beside a plain quantile and MAPIE, over splits by patient.

pip install --no-deps mapie
python benchmarks/sets_multilabel.py chexnet_predictions.csv.gz [--mapie --splits 3]
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from mapie.risk_control import MultiLabelClassificationController

from calibrant import PredictionSets
from calibrant.classification.logit_files import read_labelled
from calibrant.conformal.sets.sample import Sample

ALPHA = 0.1


def calibrant(known: Sample, new: Sample, each: bool, patients: int) -> np.ndarray:
    """`patients`: 0 for none, 1 in `fit` alone, and 2 in `predict` too."""
    sets = PredictionSets(ALPHA, class_conditional=each)
    sets.fit(known.logits, known.labels, known.groups if patients else None)
    return sets.predict(new.logits, new.groups if patients == 2 else None)


def plain(known: Sample, new: Sample, each: bool) -> np.ndarray:
    true = np.where(known.labels, known.logits, np.nan)
    return new.logits >= np.nanquantile(true, ALPHA, axis=0 if each else None)


def mapie(known: Sample, new: Sample, each: bool) -> np.ndarray:
    """It controls the mean of each row's recall, so it gets only the rows that have a finding."""

    def sets(columns: list[int]) -> np.ndarray:
        rows = known.labels[:, columns].any(axis=1)
        controller = MultiLabelClassificationController(
            lambda scores: scores, target_level=1 - ALPHA
        )
        controller.calibrate(known.logits[rows][:, columns], known.labels[rows][:, columns])
        return controller.predict(new.logits[:, columns])[:, :, 0]

    columns = list(range(known.labels.shape[1]))
    return np.hstack([sets([column]) for column in columns]) if each else sets(columns)


METHODS: dict[str, Callable[..., np.ndarray]] = {
    "plain quantile": plain,
    "calibrant, no patients": partial(calibrant, patients=0),
    "calibrant, patients in fit": partial(calibrant, patients=1),
    "calibrant, and in predict": partial(calibrant, patients=2),
}


def compare(sample: Sample, each: bool, n_splits: int) -> None:
    results: dict[str, list] = {name: [] for name in METHODS}
    for split in range(n_splits):
        known, new = sample.split(0.5, 0, split)
        for name, method in METHODS.items():
            start = time.process_time()
            sets = method(known, new, each)
            seconds = time.process_time() - start
            counts = (new.labels & ~sets).sum(axis=0), new.labels.sum(axis=0)
            results[name].append((sets.sum(axis=1).mean(), seconds, *counts))
    print("\nA threshold for each finding" if each else "\nOne threshold")
    base = np.mean([size for size, *_ in results["plain quantile"]])
    for name, rows in results.items():
        sizes, seconds, missed, true = map(np.array, zip(*rows, strict=True))
        shares = missed.sum(axis=0) / true.sum(axis=0)
        error = np.std(missed.sum(axis=1) / true.sum(axis=1)) / n_splits**0.5
        print(
            f"{name:27} size {sizes.mean():.2f} ({sizes.mean() / base - 1:+.1%}), missed "
            f"{missed.sum() / true.sum():.2%} (se {error:.2%}), of the worst finding "
            f"{shares.max():.1%}, {1000 * np.median(seconds):.1f} ms of CPU"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="probabilities, labels and patients")
    parser.add_argument("--splits", type=int, default=200)
    parser.add_argument("--mapie", action="store_true", help="it takes seconds for each split")
    args = parser.parse_args()
    if args.mapie:
        METHODS["MAPIE"] = mapie
    warnings.simplefilter("ignore")
    for each in (False, True):
        compare(read_labelled(args.file), each, args.splits)
