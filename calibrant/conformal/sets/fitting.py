"""From labelled logits to a rule: tune on some rows, then calibrate on the others."""

import math
import warnings
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from calibrant.conformal.patients import earlier_studies, study_limit
from calibrant.conformal.sets import confts
from calibrant.conformal.sets.blocks import Reading, Rows
from calibrant.conformal.sets.partition import tuning_rows
from calibrant.conformal.sets.quantile import (
    class_thresholds,
    rows_needed,
    threshold,
    threshold_rank,
)
from calibrant.conformal.sets.rule import Rule, label_scores
from calibrant.conformal.sets.scaling import TEMPERATURE_LIMITS, fit_temperature, fit_vector
from calibrant.conformal.sets.scores import PENALTIES, Score
from calibrant.errors import InputError

SCORES = ("auto", *PENALTIES)
SCALINGS = ("confts", "temperature", "platt", "vector", "entropy", None)

# A row past the limit costs a full set, so few may be: of the calibration rows, at most 2%.
_ROWS_WITHIN_LIMIT = 0.98


@dataclass(frozen=True)
class Recipe:
    """`PredictionSets`' parameters, checked."""

    alpha: float
    score: str
    scaling: str | None
    temperature: float | None
    allow_empty: bool
    class_conditional: bool
    pool_rare_classes: bool
    penalty: float | None
    entropy_weight: float

    def __post_init__(self) -> None:
        _check_between("alpha", self.alpha, 0, 1, ends=False)
        _check_between("entropy_weight", self.entropy_weight, 0, 100)
        if self.temperature is not None:
            _check_between("temperature", self.temperature, *TEMPERATURE_LIMITS)
        if self.penalty is not None:
            _check_between("penalty", self.penalty, 1e-6, 1e6)
        switch = (False, True)
        choices = {"score": SCORES, "scaling": SCALINGS, "allow_empty": switch}
        choices |= {"class_conditional": switch, "pool_rare_classes": switch}
        for name, allowed in choices.items():
            if (value := getattr(self, name)) not in allowed:
                raise InputError(f"{name} is {value!r}, but must be one of {allowed}.")

    @property
    def tunes(self) -> bool:
        return self.temperature is None and (self.scaling is not None or self.score == "auto")

    def candidates(self, temperature: float) -> list[Score]:
        """The scores to choose from. The first serves where nothing is tuned."""
        return [
            Score(name, temperature, float(self.penalty or penalty), bool(self.allow_empty))
            for name, penalty in PENALTIES.items()
            if self.score in ("auto", name)
        ]


class Fit(NamedTuple):
    rule: Rule
    n_tuning: int
    n_calibration: int
    rare_classes: list[int]
    most_studies: int | None


def fit_rule(
    recipe: Recipe,
    matrix: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray | None,
    reading: Reading,
) -> Fit:
    """`labels` are columns, and `groups` are coded from 0."""
    alpha = recipe.alpha
    _check_enough_rows(len(labels), alpha, groups)
    tuning = np.empty(0, dtype=np.intp)
    if recipe.tunes:
        rng = np.random.default_rng([reading.seed, 1])
        tuning = tuning_rows(labels, groups, alpha, recipe.class_conditional, rng)
    if len(tuning):
        reading, score = _tune(recipe, Rows(matrix, reading, tuning), labels)
    else:
        score = recipe.candidates(float(recipe.temperature or 1))[0]

    scores = np.delete(label_scores(score, Rows(matrix, reading), labels), tuning)
    n_classes, most = matrix.shape[1], None
    labels = np.delete(labels.astype(np.min_scalar_type(n_classes)), tuning)
    groups = None if groups is None else np.delete(groups, tuning)
    limit, rare = _calibrate(recipe, scores, labels, groups, n_classes)
    if groups is not None:
        most, first = _first_studies(groups)
        # The guarantee needs the threshold of the first rows. That of all rows is a floor, for
        # new rows that come without their patients, or in several calls: later ones may be harder.
        own, few = _calibrate(recipe, scores[first], labels[first], groups[first], n_classes)
        higher = np.maximum(limit, own)
        limit = higher if recipe.class_conditional else float(higher)
        rare = sorted({*rare, *few})
    if rare and not recipe.pool_rare_classes:
        warnings.warn(
            f"{len(rare)} of {n_classes} classes have too few calibration rows for a threshold "
            f"of their own (each needs {rows_needed(alpha)}), so they are in every set. "
            "Pooling the rare classes gives smaller sets, without a guarantee for each of them.",
            stacklevel=3,
        )
    return Fit(Rule(reading, score, limit), len(tuning), len(scores), rare, most)


def _first_studies(groups: np.ndarray) -> tuple[int, np.ndarray]:
    """How many rows count for each patient, and which rows those are."""
    earlier = earlier_studies(groups)
    usual = int(np.quantile(earlier, _ROWS_WITHIN_LIMIT, method="inverted_cdf")) + 1
    most = max(study_limit(groups), usual)
    return most, earlier < most


def _tune(recipe: Recipe, rows: Rows, labels: np.ndarray) -> tuple[Reading, Score]:
    temperature = 1.0
    match recipe.scaling:
        case "confts":
            return rows.reading, confts.tune(recipe.candidates(1), rows, labels, recipe.alpha)
        case "temperature" | "platt":
            temperature = fit_temperature(rows, labels)
        case "entropy":
            temperature = fit_temperature(rows, labels, recipe.entropy_weight)
        case "vector":
            rows = replace(rows, reading=fit_vector(rows, labels))
    scores = recipe.candidates(temperature)
    if len(scores) == 1:
        return rows.reading, scores[0]
    return rows.reading, confts.smallest(scores, rows, labels, recipe.alpha)


def _calibrate(
    recipe: Recipe,
    scores: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray | None,
    n_classes: int,
) -> tuple[float | np.ndarray, list[int]]:
    """The threshold or each class's, and the classes too rare to have one."""
    if not recipe.class_conditional:
        return threshold(scores, recipe.alpha, groups), []
    limits = class_thresholds(scores, labels, n_classes, recipe.alpha, groups)
    rare = limits == math.inf
    if recipe.pool_rare_classes:
        pool = rare[labels]
        pooled = threshold(scores[pool], recipe.alpha, None if groups is None else groups[pool])
        limits[rare] = pooled if pooled < math.inf else threshold(scores, recipe.alpha, groups)
    return limits, np.flatnonzero(rare).tolist()


def _check_enough_rows(n_rows: int, alpha: float, groups: np.ndarray | None) -> None:
    needed = rows_needed(alpha)
    if n_rows < needed:
        raise InputError(
            f"alpha {alpha} needs at least {needed} calibration rows, but there are {n_rows}. "
            "Add rows, or raise alpha."
        )
    if groups is not None and threshold_rank(n_rows, alpha, groups) > n_rows:
        raise InputError(
            f"alpha {alpha} needs at least {needed} calibration groups of equal size, and more "
            f"of unequal size, but there are {groups.max() + 1}. Add groups, or raise alpha."
        )


def _check_between(name: str, value: Any, low: float, high: float, ends: bool = True) -> None:
    number = float(value) if isinstance(value, Real) else math.nan
    if not (low <= number <= high if ends else low + 1e-9 <= number <= high - 1e-9):
        raise InputError(f"{name} is {value!r}, but must be a number between {low:g} and {high:g}.")
