"""The conformal threshold, an order statistic of exact rank, and the rule that applies it."""

import math
from dataclasses import asdict, dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from calibrant.conformal.inputs import rows_by_code
from calibrant.conformal.patients import earlier_studies, patient_weight, study_limit
from calibrant.conformal.sets.blocks import Block, Rows, Transform
from calibrant.conformal.sets.one_row import one_set
from calibrant.conformal.sets.scores import Score
from calibrant.errors import InputError

# A row past the limit costs a full set, so few may be: of the calibration rows, at most 2%.
_ROWS_WITHIN_LIMIT = 0.98


def exact(alpha: float) -> Fraction:
    """The fraction that the user meant. In floats, ceil(10 * (1 - 0.7)) is 4, not 3."""
    return Fraction(str(alpha)).limit_denominator(10**12)


def rows_needed(alpha: float, weight: int = 1) -> int:
    """The fewest calibration rows that give a finite threshold."""
    return math.ceil(weight / exact(alpha)) - weight


def threshold_rank(
    n: int, alpha: float, groups: np.ndarray | None = None, least_weight: int = 1
) -> int:
    """ceil((n + 1)(1 - alpha)), counted from 1. A rank above n means that n is too few.

    The 1 stands for the new row. Where rows repeat by patient, the new row brings its patient's
    other rows along, so it weighs the size-weighted mean number of rows per patient. For patients
    of equal size that is hierarchical conformal prediction (arXiv 2306.06342). A row that
    may bring several labels weighs at least `least_weight`.
    """
    weight = Fraction(least_weight)
    if groups is not None:
        weight = max(weight, patient_weight(groups))
    return math.ceil((n + weight) * (1 - exact(alpha)))


def expected_misses(n: int, alpha: float, groups: np.ndarray | None) -> float:
    """How many of n rows lie beyond the threshold, if a patient's rows count as one."""
    return float(n * exact(alpha) / (1 if groups is None else patient_weight(groups)))


def check_enough_rows(n_rows: int, alpha: float, groups: np.ndarray | None) -> None:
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


def threshold(
    scores: np.ndarray, alpha: float, groups: np.ndarray | None = None, least_weight: int = 1
) -> float:
    """The score that a new true label stays at or under with probability 1 - alpha."""
    rank = threshold_rank(len(scores), alpha, groups, least_weight)
    return float(np.partition(scores, rank - 1)[rank - 1]) if rank <= len(scores) else math.inf


def class_thresholds(
    scores: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray | None,
    alpha: float,
    n_classes: int,
    pool_rare: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Each class's threshold, from its rows alone, and whether it is too rare to have one."""

    def of_rows(rows: np.ndarray) -> float:
        return threshold(scores[rows], alpha, None if groups is None else groups[rows])

    limits = np.array([of_rows(rows) for rows in rows_by_code(labels, n_classes)])
    rare = limits == math.inf
    if pool_rare:
        pooled = of_rows(rare[labels])
        limits[rare] = pooled if pooled < math.inf else threshold(scores, alpha, groups)
    return limits, rare


def first_studies(groups: np.ndarray) -> tuple[int, np.ndarray]:
    """How many rows count for each patient, and which rows those are."""
    earlier = earlier_studies(groups)
    usual = int(np.quantile(earlier, _ROWS_WITHIN_LIMIT, method="inverted_cdf")) + 1
    most = max(study_limit(groups), usual)
    return most, earlier < most


def first_and_all(
    scores: np.ndarray, labels: np.ndarray, groups: np.ndarray | None
) -> tuple[int | None, list[tuple[np.ndarray, np.ndarray, np.ndarray | None]]]:
    """The limit on a patient's rows, and the parts of the rows that a threshold must satisfy.

    The guarantee needs the threshold of the first rows. That of all rows is a floor, for rows that
    come without their patients, or in several calls: later ones may be harder.
    """
    if groups is None:
        return None, [(scores, labels, None)]
    most, first = first_studies(groups)
    return most, [(scores, labels, groups), (scores[first], labels[first], groups[first])]


@dataclass(frozen=True)
class Rule:
    """All that it takes to turn new logits into sets."""

    transform: Transform
    score: Score
    threshold: float | np.ndarray  # one for all classes, or (classes,)

    def sets(self, matrix: np.ndarray) -> np.ndarray:
        if len(matrix) == 1 and (quick := self._one_set(matrix)) is not None:
            return quick
        sets = np.empty(matrix.shape, dtype=bool)

        def fill(block: Block) -> None:
            scores = self.score.on(block)
            if isinstance(self.threshold, float):
                sets[block.rows] = scores.sets(self.threshold)
            else:
                sets[block.rows] = scores.of_all() <= self.threshold

        Rows(matrix, self.transform).map(fill)
        return sets

    def _one_set(self, row: np.ndarray) -> np.ndarray | None:
        transform = self.transform
        plain = transform.total is None and transform.weights is None and row.dtype.char in "fd"
        if plain and isinstance(self.threshold, float):
            return one_set(row, self.score, self.threshold, transform.seed)
        return None

    def to_json(self) -> dict[str, Any]:
        transform = {
            key: np.asarray(value).tolist() for key, value in asdict(self.transform).items()
        }
        # As text, since JSON has no infinity.
        threshold = np.asarray(self.threshold).astype(str).tolist()
        return {"reading": transform, "score": asdict(self.score), "threshold": threshold}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Rule":
        transform: dict[str, Any] = {
            key: np.array(value) if isinstance(value, list) else value
            for key, value in content["reading"].items()
        }
        threshold = np.array(content["threshold"], dtype=np.float64)
        return cls(
            Transform(**transform),
            Score(**content["score"]),
            threshold if threshold.ndim else float(threshold),
        )
