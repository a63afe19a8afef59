"""Which rows tune and which calibrate. The choice never looks at the logits."""

import math

import numpy as np

from calibrant.conformal.sets.quantile import exact, rows_needed, threshold_rank

_TUNING_SHARE, _FEWEST_TUNING_ROWS = 0.3, 10
# Tuning gains nothing more once about this many of its rows lie beyond the threshold.
_ENOUGH_MISSES = 200


def draw_rows(
    n_rows: int, wanted: int, groups: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """About `wanted` random rows, in order; whole groups, if there are groups (coded from 0)."""
    if groups is None:
        return np.sort(rng.choice(n_rows, wanted, replace=False))
    n_groups = int(groups.max()) + 1
    chosen = np.zeros(n_groups, dtype=bool)
    chosen[rng.choice(n_groups, round(n_groups * wanted / n_rows), replace=False)] = True
    return np.flatnonzero(chosen[groups])


def tuning_rows(
    labels: np.ndarray,
    groups: np.ndarray | None,
    alpha: float,
    spare_scarce_classes: bool,
    rng: np.random.Generator,
) -> np.ndarray:
    """The rows to tune on; none, if calibration can't spare enough."""
    n_rows = len(labels)
    wanted = min(n_rows * _TUNING_SHARE, _ENOUGH_MISSES / alpha)
    # The threshold's rank is rounded up, and so over-covers, unless (n + 1) * alpha is whole.
    misses = max(1, round((n_rows - wanted + 1) * alpha))
    calibrating = math.ceil(misses / exact(alpha)) - 1
    rows = draw_rows(n_rows, max(0, n_rows - calibrating), groups, rng)
    if spare_scarce_classes:
        counts = np.bincount(labels)
        left = counts - np.bincount(labels[rows], minlength=len(counts))
        scarce = (left < rows_needed(alpha))[labels[rows]]
        if groups is not None:
            scarce = np.isin(groups[rows], groups[rows][scarce])
        rows = rows[~scarce]
    n_left = n_rows - len(rows)
    groups_left = None if groups is None else np.delete(groups, rows)
    enough = (
        len(rows) >= _FEWEST_TUNING_ROWS
        and 0 < threshold_rank(n_left, alpha, groups_left) <= n_left
    )
    return rows if enough else rows[:0]
