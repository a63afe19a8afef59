"""The ConfTS paper's experiments, over repeated splits. As in the paper, sets may be empty."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from calibrant.conformal.sets.blocks import (
    Block,
    Rows,
    Transform,
    probability_total,
    softmax_weights,
)
from calibrant.conformal.sets.calibration import Rule, threshold, threshold_rank
from calibrant.conformal.sets.estimator import PredictionSets
from calibrant.conformal.sets.metrics import (
    RANK_STRATA,
    calibration_error,
    measure,
    measure_largest,
    set_sizes,
)
from calibrant.conformal.sets.sample import Sample
from calibrant.conformal.sets.scores import PENALTIES
from calibrant.conformal.sets.tuning import tuning_rows

Record = dict[str, Any]

BASELINE, CONFTS, CHOSEN = "baseline", "ConfTS", "as set in params"
IN_USE, UNTUNED = "in use", "untuned"
PAPER_ALPHAS = (0.1, 0.05)
TEMPERATURES = (0.001, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 1, 1.3, 2, 4)
_GAP_TEMPERATURES = np.geomspace(0.01, 10, 25)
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
        return PredictionSets(score=score, **options).fit(*self.calibration.for_fit())

    def rows(self, sample: Sample) -> Rows:
        transform = Transform(self.seed, probability_total(self.calibration.logits))
        return Rows(sample.logits, transform, sample.labels)

    def record(self, experiment: str, method: str, fitted: PredictionSets, **more: Any) -> Record:
        test = more.pop("test", self.test)
        # The paper's experiments compare scores, which full sets for later rows would blur.
        sets = limited_sets(fitted, test) if method == CHOSEN else fitted.predict(test.logits)
        return {
            "experiment": experiment,
            "alpha": fitted.alpha,
            "score": fitted.score,
            "method": method,
            "temperature": fitted.temperature_,
            **measure(sets, test.labels, fitted.alpha),
            **more,
        }


def limited_sets(fitted: PredictionSets, test: Sample) -> np.ndarray:
    """As `predict` with the patients, but with no warning for each trial."""
    sets = fitted.predict(test.logits)
    if test.groups is not None:
        sets[fitted.over_limit(test.groups)] = True
    return sets


def run_trial(
    sample: Sample, shifted: Sample | None, chosen: PredictionSets, share: float, number: int
) -> list[Record]:
    """Every experiment on one split. `chosen` holds the user's own settings, alpha and seed."""
    seed = chosen.random_state or 0
    trial = Trial(*sample.split(share, seed, number), chosen.alpha, seed + number)
    if not trial.can_calibrate(trial.alpha):
        return []
    settings: dict[str, Any] = chosen.get_params() | {"random_state": trial.seed}
    chosen = trial.fit(**settings)
    settings |= {"score": "lac", "scaling": None}
    untuned = trial.fit(**settings)
    records = [trial.record("chosen", CHOSEN, chosen), *_hard_cases(trial, chosen, untuned)]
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


def _hard_cases(trial: Trial, chosen: PredictionSets, untuned: PredictionSets) -> Iterator[Record]:
    """What tuning costs the rows and classes that are covered least. No row is limited here."""
    test = trial.test
    doubt = trial.rows(test).gather(lambda block: softmax_weights(block.gaps, 1).sum(axis=1))
    for method, fitted in ((IN_USE, chosen), (UNTUNED, untuned)):
        largest = measure_largest(fitted.predict(test.logits), test.labels, doubt)
        yield trial.record("hard cases", method, fitted, **largest)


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
        return np.stack([1 / norm, block.top == block.labels])

    assert isinstance(fitted.rule_, Rule)
    rows = Rows(test.logits, fitted.rule_.transform, test.labels)
    confidences, correct = rows.gather(top).astype(float)
    return {"accuracy": correct.mean(), "ece": calibration_error(confidences, correct)}


def _sweep(trial: Trial) -> Iterator[Record]:
    """Figures 1 and 2."""
    for temperature in TEMPERATURES:
        for score in ("lac", "raps", "aps"):
            exact = trial.record("sweep", "exact", trial.fit(score, temperature=temperature))
            yield exact
        for dtype in (np.float32, np.float64):
            measures = measure(
                _rounded_sets(trial, temperature, dtype), trial.test.labels, trial.alpha
            )
            yield exact | {"method": dtype.__name__} | measures


def _rounded_sets(trial: Trial, temperature: float, dtype: Any) -> np.ndarray:
    """APS as printed: a cumulative sum in `dtype`, which saturates at small temperatures."""

    def scores(block: Block) -> np.ndarray:
        probabilities = _ordered_probabilities(block, temperature, dtype)
        unused = (1 - block.draws[:, None]).astype(dtype)
        return probabilities.cumsum(axis=1) - unused * probabilities

    known = trial.rows(trial.calibration)
    true = known.gather(lambda block: scores(block)[block.index, block.ranks() - 1])
    limit = threshold(true, trial.alpha, trial.calibration.groups)
    sets = trial.rows(trial.test).map(lambda block: block.first((scores(block) <= limit).sum(1)))
    return np.concatenate(sets)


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
            tuning = trial.rows(known[rows])
            for name, best in _gap_temperatures(tuning, trial.alpha, PENALTIES[score]).items():
                yield trial.record("loss", name, rest.fit(score, temperature=best))


def _gap_temperatures(rows: Rows, alpha: float, penalty: float) -> dict[str, float]:
    """Where each gap loss is lowest, for APS (no penalty) or RAPS. Neither is randomised here."""

    def of_labels(block: Block) -> list[np.ndarray]:
        ranks = block.ranks()
        before = np.arange(block.gaps.shape[1]) < ranks[:, None]
        return [
            (_ordered_probabilities(block, temperature, np.float64) * before).sum(axis=1)
            + penalty * (ranks - 1)
            for temperature in _GAP_TEMPERATURES
        ]

    scores = rows.gather(of_labels)  # (temperatures, rows)
    gaps = np.quantile(scores, 1 - alpha, axis=1, keepdims=True) - scores
    signs = np.sign(1 / (1 + np.exp(-gaps)) - (1 - alpha))
    losses = {"signed gap": signs * gaps, "squared gap": gaps**2}
    return {name: float(_GAP_TEMPERATURES[loss.mean(1).argmin()]) for name, loss in losses.items()}


def _ordered_probabilities(block: Block, temperature: float, dtype: Any) -> np.ndarray:
    weights = np.exp(block.ordered.astype(dtype) / dtype(-temperature))
    return weights / weights.sum(axis=1, keepdims=True)


def _by_difficulty(trial: Trial, fits: list[tuple[str, PredictionSets]]) -> Iterator[Record]:
    """Figure 3. A row's difficulty is the rank of its true class."""
    test = trial.test
    strata = np.searchsorted(RANK_STRATA, trial.rows(test).gather(Block.ranks))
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
