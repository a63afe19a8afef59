"""The defaults' mean set size as a multiple of untuned LAC's, by the number of labelled rows.

python benchmarks/sets_few_rows.py [LOGITS.npz ...] [--splits 100] [--rows 500] [--alphas 0.1]
"""

import argparse
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from generated_logits import from_probabilities, generate

from calibrant import PredictionSets
from calibrant.classification.logit_files import read_labelled
from calibrant.conformal.sets.sample import Sample

N_GENERATED, MOST_TEST_VALUES = 10_000, 300_000


def generated() -> Iterator[tuple[str, Sample]]:
    yield "2 classes", Sample(*generate(N_GENERATED, 2, 1.3))
    for n_classes, spread in ((10, 3), (100, 4), (1000, 6)):
        logits, labels = from_probabilities(N_GENERATED, n_classes, spread)
        yield f"{n_classes} classes, calibrated", Sample(logits, labels)
    logits, labels = from_probabilities(N_GENERATED, 100, 6, wrong_labels=0.03)
    yield "100 classes, 3% wrong labels", Sample(logits, labels)
    logits, labels = generate(N_GENERATED, 100, 3.3)
    yield "100 classes, overconfident", Sample(logits * 3, labels)
    yield "100 classes, underconfident", Sample(logits / 4, labels)


def compare(sample: Sample, n_rows: int, alpha: float, n_splits: int) -> dict[str, float]:
    sizes, covered = np.empty((n_splits, 2)), np.empty(n_splits)
    n_test = MOST_TEST_VALUES // sample.logits.shape[1]
    for split in range(n_splits):
        order = np.random.default_rng(split).permutation(len(sample))
        known, test = sample[order[:n_rows]], sample[order[n_rows:][:n_test]]
        untuned, defaults = (
            PredictionSets(alpha, **options).fit(*known.for_fit()).predict(test.logits)
            for options in ({"score": "lac", "scaling": None}, {})
        )
        sizes[split] = untuned.sum() / len(test), defaults.sum() / len(test)
        covered[split] = defaults[np.arange(len(test)), test.labels].mean()
    base, size = sizes.mean(axis=0)
    error = np.std(sizes[:, 1] - size / base * sizes[:, 0]) / base / n_splits**0.5
    return {"LAC": base, "ratio": size / base, "error": error, "coverage": covered.mean()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="without any, logits are generated")
    parser.add_argument("--splits", type=int, default=100)
    parser.add_argument("--rows", type=int, nargs="+", default=[100, 200, 500, 1000, 2000, 5000])
    parser.add_argument("--alphas", type=float, nargs="+", default=[0.2, 0.1, 0.05, 0.01])
    args = parser.parse_args()
    for name, sample in [(f.name, read_labelled(f)) for f in args.files] or generated():
        cases = [case for case in product(args.rows, args.alphas) if case[0] < len(sample)]
        table = pd.DataFrame({case: compare(sample, *case, args.splits) for case in cases}).T
        table = table.rename_axis(["rows", "alpha"]).unstack()
        print(f"\n{name}\n{table.round(3).to_string()}", flush=True)
