"""A score threshold that holds for a stream of any length (Learn then Test, arXiv 2110.01052)."""

import math
from collections.abc import Hashable
from typing import Any, overload

import numpy as np
from scipy.special import betainc

from calibrant.conformal.inputs import (
    as_flags,
    as_level,
    as_limit,
    as_patients,
    as_scores,
    rows_by_stratum,
)
from calibrant.conformal.patients import earlier_studies
from calibrant.errors import InputError

STEP = 1.03  # each threshold passes this many times the rows of the one before
# Where a run of tests may begin, as the error rate that could just be certified there (in units
# of alpha), and the share of delta that it brings.
STARTS = {0.0: 0.2, 0.5: 0.4, 0.7: 0.3, 0.85: 0.1}


@overload
def certify_threshold(
    scores: Any,
    aligned: Any,
    alpha: float = ...,
    delta: float = ...,
    groups: Any = ...,
    *,
    most_studies: int | None = ...,
) -> float: ...
@overload
def certify_threshold(
    scores: Any,
    aligned: Any,
    alpha: float = ...,
    delta: float = ...,
    groups: Any = ...,
    *,
    strata: Any,
    most_studies: int | None = ...,
) -> dict[Hashable, float]: ...
def certify_threshold(
    scores: Any,
    aligned: Any,
    alpha: float = 0.1,
    delta: float = 0.1,
    groups: Any = None,
    *,
    strata: Any = None,
    most_studies: int | None = None,
) -> float | dict[Hashable, float]:
    """A threshold such that, with probability 1 - delta, at most alpha of the future candidates
    that score at least this much are misaligned. Infinity if none can be certified.

    scores, aligned: (n,), from rows that played no part in the score.
    groups: (n,), each row's patient. Give it whenever patients repeat.
    strata: (n,). The result is then a threshold for each stratum, each with its own delta.
    most_studies: count only each patient's first so many rows. The threshold may then pass only as
        many of a new patient's first studies, and holds however many more a rare patient brings.
    """
    alpha, delta = as_level(alpha, "alpha"), as_level(delta, "delta")
    scores = as_scores(scores, "scores")
    if not len(scores):
        raise InputError("scores is empty")
    if np.isposinf(scores).any():
        row = np.isposinf(scores).argmax()
        raise InputError(f"scores is infinite at index {row}, and would pass any threshold")
    aligned = as_flags(aligned, "aligned", len(scores))
    patients = as_patients(groups, len(scores))
    if limit := as_limit(most_studies):
        scores = np.where(earlier_studies(patients) < limit, scores, -np.inf)
    if strata is None:
        return _certify(scores, aligned, patients, alpha, delta)
    return {
        stratum: _certify(scores[rows], aligned[rows], patients[rows], alpha, delta)
        for stratum, rows in rows_by_stratum(strata, "strata", len(scores))
    }


def _certify(
    scores: np.ndarray, aligned: np.ndarray, patients: np.ndarray, alpha: float, delta: float
) -> float:
    """Test falling thresholds by the fallback procedure (Wiens, 2003).

    A test that succeeds hands its share of delta on, and one that fails loses it. With several
    starts, a few errors among the very best scores don't end the search. The thresholds and
    their shares depend on scores and patients, never on which rows are aligned.
    """
    order = np.argsort(-scores)[: np.count_nonzero(scores > -np.inf)]
    if not len(order):
        return math.inf
    scores = scores[order]
    passed = _grid(scores)
    errors, inflation, worst = _evidence(~aligned[order], patients[order], passed)
    p_values = _binomial_tail(errors / inflation, passed / inflation, alpha)

    threshold, level = math.inf, 0.0
    for size, p_value, share in zip(
        passed, p_values, _shares(passed / worst, alpha, delta), strict=True
    ):
        level += share * delta
        if level > 0 and p_value <= level:
            threshold = float(scores[size - 1])
        else:
            level = 0.0
    return threshold


def _grid(falling_scores: np.ndarray) -> np.ndarray:
    """How many rows each threshold passes. Equal scores pass together."""
    rows = len(falling_scores)
    sizes = np.geomspace(1, rows, math.ceil(math.log(rows, STEP)) + 1).round().astype(int)
    return np.unique(np.searchsorted(-falling_scores, -falling_scores[sizes - 1], side="right"))


def _evidence(
    misaligned: np.ndarray, patients: np.ndarray, passed: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """At each threshold: the errors, the design effect, and that effect if repeats were identical.

    The design effect is how many rows are worth one independent row: the variance of the errors
    summed by patient, over their variance row by row. Few errors say little about how errors
    cluster, so both sums gain one imagined patient who is wrong throughout. Without repeats the
    effect is exactly 1.
    """
    wrong = misaligned.astype(np.int64)
    rows_so_far = earlier_studies(patients) + 1
    wrong_so_far = earlier_studies(patients, wrong) + wrong
    # Sums over patients of n^2, e^2 and n e, for n rows and e errors, from what each row adds.
    rows_squared = np.cumsum(2 * rows_so_far - 1)[passed - 1]
    wrong_squared = np.cumsum(wrong * (2 * wrong_so_far - 1))[passed - 1]
    cross = np.cumsum(wrong_so_far + wrong * (rows_so_far - 1))[passed - 1]

    errors = np.cumsum(wrong)[passed - 1]
    rate, worst = errors / passed, rows_squared / passed
    clustered = wrong_squared - 2 * rate * cross + rate**2 * rows_squared
    independent = errors * (1 - rate)
    inflation = (clustered + worst**2) / (independent + worst)
    return errors, np.where(worst > 1, np.maximum(inflation, 1), 1), worst


def _binomial_tail(errors: np.ndarray, rows: np.ndarray, alpha: float) -> np.ndarray:
    """P(Binomial(rows, alpha) <= errors), continued to fractional counts."""
    return np.where(errors < rows, betainc(rows - errors, errors + 1, 1 - alpha), 1.0)


def _shares(rows: np.ndarray, alpha: float, delta: float) -> np.ndarray:
    """Each threshold's own share of delta, given how many independent rows it surely has."""
    shares = np.zeros(len(rows))
    starts = {}
    for rate, share in STARTS.items():
        enough = _binomial_tail(rate * alpha * rows, rows, alpha) <= share * delta
        if enough.any():
            starts[rate] = int(enough.argmax())
    for rate, start in starts.items():
        shares[start] += STARTS[rate]
    if not starts:
        shares[rows.argmax()] = 1.0
    return shares / shares.sum()
