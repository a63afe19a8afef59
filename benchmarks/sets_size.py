"""Set sizes and coverage over random half-and-half splits, on generated and on given logits.

python benchmarks/sets_size.py [LOGITS.npz ...] [--splits 20]
"""

import argparse
from pathlib import Path

import numpy as np
from generated_logits import generate
from scipy.special import softmax

from calibrant import PredictionSets
from calibrant.classification.logit_files import read_labelled
from calibrant.conformal.sets.metrics import measure
from calibrant.conformal.sets.sample import Sample

METHODS = {
    "APS untuned": {"score": "aps", "scaling": None, "allow_empty": True},
    "APS": {"score": "aps"},
    "APS, empty allowed": {"score": "aps", "allow_empty": True},
    "RAPS": {"score": "raps"},
    "RAPS, empty allowed": {"score": "raps", "allow_empty": True},
    "LAC untuned": {"score": "lac", "scaling": None},
    "defaults": {},
}


def generated() -> dict[str, Sample]:
    logits, labels = generate(10_000, 100, 3.3)
    return {
        "generated, 10 classes": Sample(*generate(10_000, 10, 2.2)),
        "generated, 100 classes": Sample(logits, labels),
        "the same / 100": Sample(logits / 100, labels),
        "the same * 20, float16": Sample((logits * 20).astype(np.float16), labels),
        "the same, probabilities to 3 decimals": Sample(
            softmax(logits / 2, axis=1).round(3), labels
        ),
        "generated, 1,000 classes": Sample(*generate(4000, 1000, 3.5)),
    }


def report(name: str, sample: Sample, alpha: float, n_splits: int) -> None:
    accuracy = (sample.logits.argmax(axis=1) == sample.labels).mean()
    print(f"\n{name}: accuracy {accuracy:.3f}, alpha {alpha}")
    for method, options in METHODS.items():
        trials = []
        for split in range(n_splits):
            known, test = sample.split(0.5, seed=1, trial=split)
            fitted = PredictionSets(alpha, random_state=split, **options).fit(*known.for_fit())
            trials.append(measure(fitted.predict(test.logits), test.labels, alpha))
        means = (f"{key} {np.mean([trial[key] for trial in trials]):.3f}" for key in trials[0])
        print(f"  {method:20}", *means, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="without any, logits are generated")
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--alphas", type=float, nargs="+", default=[0.1, 0.05])
    args = parser.parse_args()
    for name, sample in ({str(f): read_labelled(f) for f in args.files} or generated()).items():
        for alpha in args.alphas:
            report(name, sample, alpha, args.splits)
