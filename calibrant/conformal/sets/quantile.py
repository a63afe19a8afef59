"""The conformal threshold: an order statistic whose rank is computed exactly."""

import math
from fractions import Fraction

import numpy as np


def exact(alpha: float) -> Fraction:
    """The fraction that the user meant. In floats, ceil(10 * (1 - 0.7)) is 4, not 3."""
    return Fraction(str(alpha)).limit_denominator(10**12)


def rows_needed(alpha: float) -> int:
    """The fewest calibration rows that give a finite threshold."""
    return math.ceil(1 / exact(alpha)) - 1


def threshold_rank(n: int, alpha: float, groups: np.ndarray | None = None) -> int:
    """ceil((n + 1)(1 - alpha)), counted from 1. A rank above n means that n is too few.

    The 1 stands for the new row. Where rows repeat by patient, the new row brings its patient's
    other rows along, so it weighs the size-weighted mean number of rows per patient. For patients
    of equal size that is hierarchical conformal prediction (arXiv 2306.06342).
    """
    weight = Fraction(1)
    if groups is not None and n:
        sizes = np.unique(groups, return_counts=True)[1]
        weight = Fraction(int(sizes @ sizes), n)
    return math.ceil((n + weight) * (1 - exact(alpha)))


def threshold(scores: np.ndarray, alpha: float, groups: np.ndarray | None = None) -> float:
    """The score that a new true label stays at or under with probability 1 - alpha."""
    rank = threshold_rank(len(scores), alpha, groups)
    return float(np.partition(scores, rank - 1)[rank - 1]) if rank <= len(scores) else math.inf


def class_thresholds(
    scores: np.ndarray,
    labels: np.ndarray,
    n_classes: int,
    alpha: float,
    groups: np.ndarray | None = None,
) -> np.ndarray:
    """One threshold per class, from that class's rows alone: infinite where they are too few."""
    ends = np.cumsum(np.bincount(labels, minlength=n_classes))
    rows_by_class = np.split(np.argsort(labels, kind="stable"), ends[:-1])
    return np.array(
        [
            threshold(scores[rows], alpha, None if groups is None else groups[rows])
            for rows in rows_by_class
        ]
    )
