"""The ConfTS paper's experiments, over repeated splits. As in the paper, sets may be empty."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from calibrant.conformal.sets.as_printed import gap_temperatures, rounded_sets
from calibrant.conformal.sets.blocks import Block, Reading, Rows, softmax_weights
from calibrant.conformal.sets.coverage import RANK_STRATA, calibration_error, measure, set_sizes
from calibrant.conformal.sets.estimator import PredictionSets
from calibrant.conformal.sets.inputs import probability_total
from calibrant.conformal.sets.partition import tuning_rows
from calibrant.conformal.sets.quantile import threshold_rank
from calibrant.conformal.sets.sample import Sample
from calibrant.conformal.sets.scores import PENALTIES

Record = dict[str, Any]

BASELINE, CONFTS, CHOSEN = "baseline", "ConfTS", "as set in params"
PAPER_ALPHAS = (0.1, 0.05)
TEMPERATURES = (0.001, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 1, 1.3, 2, 4)
_ENTROPY_WEIGHTS = (0.1, 0.2, 0.5)
_PAPER_SCORES = ("aps", "raps")
_SCALINGS = {BASELINE: None, CONFTS: "confts"}


@dataclass(frozen=True)
class Trial:
    calibration: Sample
    test: Sample
    alpha: float
    seed: int

    def can_calibrate(self, alpha: float) -> bool:
        rows = self.calibration
        return threshold_rank(len(rows), alpha, rows.groups) <= len(rows)

    def fit(self, score: str, **options: Any) -> PredictionSets:
        options = {"alpha": self.alpha, "allow_empty": True, "random_state": self.seed} | options
        return self.calibration.fit(PredictionSets(score=score, **options))

    def rows(self, sample: Sample) -> Rows:
        return Rows(sample.logits, Reading(self.seed, probability_total(self.calibration.logits)))

    def record(self, experiment: str, method: str, fitted: PredictionSets, **more: Any) -> Record:
        test = more.pop("test", self.test)
        # The paper's experiments compare scores, which full sets for later rows would blur.
        sets = test.predict(fitted) if method == CHOSEN else fitted.predict(test.logits)
        return {
            "experiment": experiment,
            "alpha": fitted.alpha,
            "score": fitted.score,
            "method": method,
            "temperature": fitted.temperature_,
            **measure(sets, test.labels, fitted.alpha),
            **more,
        }


def run_trial(
    sample: Sample, shifted: Sample | None, chosen: PredictionSets, share: float, number: int
) -> list[Record]:
    """Every experiment on one split. `chosen` holds the user's own settings, alpha and seed."""
    seed = chosen.random_state or 0
    trial = Trial(*sample.split(share, seed, number), chosen.alpha, seed + number)
    if not trial.can_calibrate(trial.alpha):
        return []
    chosen = PredictionSets(**chosen.get_params()).set_params(random_state=trial.seed)
    trial.calibration.fit(chosen)
    records = [trial.record("chosen", CHOSEN, chosen)]
    paper = []
    for method, fitted in _with_and_without_confts(trial, (*PENALTIES, "auto")):
        records.append(trial.record("confts", method, fitted))
        if fitted.alpha == trial.alpha and fitted.score in _PAPER_SCORES:
            paper.append((method, fitted))
    records += [*_calibration_methods(trial), *_sweep(trial), *_losses(trial, paper)]
    records += _by_difficulty(trial, [*paper, (CHOSEN, chosen)])
    if shifted is not None:
        for method, fitted in [*paper, (CHOSEN, chosen)]:
            records.append(trial.record("unnoticed shift", method, fitted, test=shifted))
        trial = Trial(*shifted.split(share, seed, number), trial.alpha, trial.seed)
        for method, fitted in _with_and_without_confts(trial, _PAPER_SCORES):
            records.append(trial.record("shift", method, fitted))
    return [record | {"trial": number} for record in records]


def _with_and_without_confts(
    trial: Trial, scores: tuple[str, ...]
) -> Iterator[tuple[str, PredictionSets]]:
    """Tables 2, 3, 6 and 7."""
    alphas = filter(trial.can_calibrate, sorted({trial.alpha, *PAPER_ALPHAS}, reverse=True))
    for alpha, score, (method, scaling) in product(alphas, scores, _SCALINGS.items()):
        if scaling or score != "auto":
            yield method, trial.fit(score, alpha=alpha, scaling=scaling)


def _calibration_methods(trial: Trial) -> Iterator[Record]:
    """Tables 1 and 5."""
    for score, scaling in product(_PAPER_SCORES, (None, "vector", "platt", "temperature")):
        fitted = trial.fit(score, scaling=scaling)
        confidence = _confidence(fitted, trial.test)
        yield trial.record("calibration", scaling or BASELINE, fitted, **confidence)


def _confidence(fitted: PredictionSets, test: Sample) -> dict[str, float]:
    def top(block: Block) -> np.ndarray:
        norm = softmax_weights(block.gaps, fitted.temperature_).sum(axis=1)
        return np.stack([1 / norm, block.top == test.labels[block.rows]])

    confidences, correct = np.hstack(Rows(test.logits, fitted.rule_.reading).map(top), dtype=float)
    return {"accuracy": correct.mean(), "ece": calibration_error(confidences, correct)}


def _sweep(trial: Trial) -> Iterator[Record]:
    """Figures 1 and 2."""
    known, test = trial.calibration, trial.test
    for temperature in TEMPERATURES:
        for score in ("lac", "raps", "aps"):
            yield (
                exact := trial.record("sweep", "exact", trial.fit(score, temperature=temperature))
            )
        for dtype in (np.float32, np.float64):
            data = trial.rows(known), known.labels, known.groups, trial.rows(test)
            sets = rounded_sets(*data, trial.alpha, temperature, dtype)
            yield exact | {"method": dtype.__name__} | measure(sets, test.labels, trial.alpha)


def _losses(trial: Trial, paper: list[tuple[str, PredictionSets]]) -> Iterator[Record]:
    """Table 4, and the gap losses, which tune on rows of their own like the others."""
    known, rng = trial.calibration, np.random.default_rng([trial.seed, 3])
    groups = None if known.groups is None else np.unique(known.groups, return_inverse=True)[1]
    rows = tuning_rows(known.labels, groups, trial.alpha, False, rng)
    rest = Trial(known[np.delete(np.arange(len(known)), rows)], trial.test, trial.alpha, trial.seed)
    for score in _PAPER_SCORES:
        yield from (trial.record("loss", name, fit) for name, fit in paper if fit.score == score)
        for weight in _ENTROPY_WEIGHTS:
            fitted = trial.fit(score, scaling="entropy", entropy_weight=weight)
            yield trial.record("loss", f"entropy, weight {weight}", fitted)
        if len(rows):
            tuning = trial.rows(known[rows]), known.labels[rows]
            for name, best in gap_temperatures(*tuning, trial.alpha, PENALTIES[score]).items():
                yield trial.record("loss", name, rest.fit(score, temperature=best))


def _by_difficulty(trial: Trial, fits: list[tuple[str, PredictionSets]]) -> Iterator[Record]:
    """Figure 3. A row's difficulty is the rank of its true class."""
    test = trial.test
    ranks = np.concatenate(trial.rows(test).map(lambda block: block.ranks(test.labels[block.rows])))
    strata = np.searchsorted(RANK_STRATA, ranks)
    for method, fitted in fits:
        sets = fitted.predict(test.logits)
        sizes, covered = set_sizes(sets), sets[np.arange(len(test)), test.labels]
        for stratum in np.unique(strata):
            yield {
                "experiment": "difficulty",
                "alpha": trial.alpha,
                "score": fitted.score,
                "method": method,
                "lowest_rank": (0, *RANK_STRATA)[stratum] + 1,
                "size": sizes[strata == stratum].mean(),
                "coverage": covered[strata == stratum].mean(),
            }
