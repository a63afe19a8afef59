"""The time of one decision, and the error of a stream that is decided one answer at a time.

python benchmarks/one_at_a_time.py QUESTIONS.jsonl.gz
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from few_labels import read_questions, verdicts
from threadpoolctl import threadpool_limits

from calibrant import Selector, uncertainty_features


def milliseconds(selector: Selector, rows: list) -> dict[str, float]:
    """CPU time of `decide` on one row with its patient, after saving and loading."""
    with tempfile.TemporaryDirectory() as folder:
        selector.save(Path(folder, "selector.json"))
        loaded, times = Selector.load(Path(folder, "selector.json")), []
    for row in rows:
        start = time.process_time()
        loaded.decide(row, ["patient"], earlier=0)
        times.append(1000 * (time.process_time() - start))
    return {"median": np.median(times), "99th percentile": np.quantile(times, 0.99)}


def stream(texts: list, aligned: np.ndarray, labelled: int, args: argparse.Namespace) -> dict:
    """The file is the population: labelled rows are drawn from it, and all of it is decided."""
    draws, scores = [], Selector().fit(texts[:9], aligned[:9]).score_samples(texts)
    for seed in range(args.draws):
        rows = np.random.default_rng(seed).integers(len(texts), size=labelled)
        selector = Selector(args.alpha).fit([texts[at] for at in rows], aligned[rows])
        passed = scores >= selector.thresholds_[None]  # what `decide` does, without scoring again
        error = (passed & ~aligned).sum() / max(passed.sum(), 1)
        draws.append([passed.sum(), (passed & ~aligned).sum(), error > args.alpha])
    passed, wrong, fails = np.mean(draws, axis=0)
    alone = selector.select(texts).p_values <= args.alpha  # BH on a batch of one
    return {
        "error": wrong / max(passed, 1e-9),
        "power": (passed - wrong) / aligned.sum(),
        "threshold fails": fails,
        "error of BH on each alone, last draw": 1 - aligned[alone].mean(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", type=Path)
    parser.add_argument("--alpha", type=float, default=0.1)
    parser.add_argument("--draws", type=int, default=300)
    args = parser.parse_args()
    questions = read_questions(args.questions)
    texts, aligned = [[row["greedy"], *row["samples"]] for row in questions], verdicts(questions)
    table, times = uncertainty_features(texts), {}
    cases = [("scores", table["Lexical similarity"].tolist(), None), ("texts", texts[:500], None)]
    for predictor in ("logistic", "forest", "xgboost"):
        cases += [("features", table, predictor), ("texts", texts, predictor)]
    for kind, evidence, predictor in cases:
        rows = len(evidence)
        selector = Selector(predictor=predictor).fit(evidence, aligned[:rows], range(rows))
        singles = [evidence[at : at + 1] for at in range(500)]
        times[kind, predictor or "none"] = milliseconds(selector, singles)
    print("Milliseconds a decision:", pd.DataFrame(times).T.round(2), sep="\n")
    if args.draws:
        streams = {size: stream(texts, aligned, size, args) for size in (100, 500)}
        print("By the number of labelled questions:", pd.DataFrame(streams).round(3), sep="\n")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
