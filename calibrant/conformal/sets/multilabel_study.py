"""Multi-label sets over repeated splits: one threshold for all findings, beside one for each."""

import warnings
from collections.abc import Iterator

import numpy as np

from calibrant.conformal.sets.estimator import PredictionSets
from calibrant.conformal.sets.experiments import CHOSEN, Record, limited_sets
from calibrant.conformal.sets.metrics import measure_findings
from calibrant.conformal.sets.sample import Sample
from calibrant.errors import InputError

# By `class_conditional`.
METHODS = {False: "a shared threshold", True: "a threshold for each finding"}


def run_trial(
    sample: Sample, shifted: Sample | None, chosen: PredictionSets, share: float, number: int
) -> list[Record]:
    """Every experiment on one split. `chosen` holds the user's own settings, alpha and seed."""
    seed, records = chosen.random_state or 0, []
    known, test = sample.split(share, seed, number)

    def record(experiment: str, method: str, sets: np.ndarray, rows: Sample) -> Record:
        return {"experiment": experiment, "method": method} | measure_findings(sets, rows.labels)

    for each, method in METHODS.items():
        if not (fitted := _fit(chosen, known, each)):
            continue
        sets = limited_sets(fitted, test)
        records.append(record("thresholds", method, sets, test))
        records += [row | {"method": method} for row in _by_finding(fitted, sets, test.labels)]
        if each != chosen.class_conditional:
            continue
        records.append(record("chosen", CHOSEN, sets, test))
        if shifted is not None:
            sets = limited_sets(fitted, shifted)
            records.append(record("unnoticed shift", CHOSEN, sets, shifted))
            again, rest = shifted.split(share, seed, number)
            if fitted := _fit(chosen, again, each):
                records.append(record("shift", CHOSEN, limited_sets(fitted, rest), rest))
    return [row | {"alpha": chosen.alpha, "score": "lac", "trial": number} for row in records]


def _fit(chosen: PredictionSets, known: Sample, each: bool) -> PredictionSets | None:
    """None if this split's findings are too few."""
    fresh = PredictionSets(**chosen.get_params()).set_params(class_conditional=each)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # the report names them
        try:
            return fresh.fit(*known.for_fit())
        except InputError:
            return None


def _by_finding(fitted: PredictionSets, sets: np.ndarray, present: np.ndarray) -> Iterator[Record]:
    """Counts, since the promise is a ratio of totals."""
    counts = present.sum(axis=0), (present & ~sets).sum(axis=0), 1 - sets.mean(axis=0)
    for name, true, missed, ruled_out in zip(fitted.classes_, *counts, strict=True):
        found = {"finding": str(name), "true": true, "missed": missed, "ruled_out": ruled_out}
        yield {"experiment": "finding"} | found
