"""The defaults' choice: untuned LAC, unless the tuning rows show clearly smaller sets.

LAC is smallest for true probabilities, and of fifty rivals one will beat it on a few rows by luck.
So each rival is charged for the standard error of its difference from untuned LAC.
"""

import math
from collections.abc import Sequence

import numpy as np

from calibrant.conformal.sets import confts
from calibrant.conformal.sets.blocks import Rows
from calibrant.conformal.sets.calibration import expected_misses
from calibrant.conformal.sets.scores import Score

# In standard errors. Other scores are many, and seldom better than LAC at its best temperature.
_LAC_HURDLE, _OTHER_HURDLE = 1.5, 3.0
_BAND_POINTS = 6
# With this many tuning rows beyond the threshold, luck costs about 1%, and a hurdle costs more.
_AMPLE_MISSES = 60


def tune(scores: Sequence[Score], rows: Rows, groups: np.ndarray | None, alpha: float) -> Score:
    """The first of `scores` as it is, or a better one. `groups` are the patients of `rows`."""
    if expected_misses(len(rows), alpha, groups) >= _AMPLE_MISSES:
        return confts.tune(scores, rows, alpha)

    def choose(rivals: Sequence[Score]) -> Score:
        return _clearly_smallest([scores[0], *rivals], rows, groups, alpha)

    return confts.search(scores, rows, choose)


def _clearly_smallest(
    scores: Sequence[Score], rows: Rows, groups: np.ndarray | None, alpha: float
) -> Score:
    true = confts.true_scores(scores, rows)
    ranks = _band(true.shape[1], alpha)
    log_sizes = confts.log_sizes(scores, rows, np.sort(true)[:, ranks - 1])
    untuned = _influence(true[0], ranks, log_sizes[0])

    def upper_bound(at: int) -> float:
        differences = _influence(true[at], ranks, log_sizes[at]) - untuned
        if groups is not None:
            differences = np.bincount(groups, differences)
        hurdle = _LAC_HURDLE if scores[at].name == "lac" else _OTHER_HURDLE
        return log_sizes[at].mean() + hurdle * np.linalg.norm(differences)

    return scores[min(range(len(scores)), key=upper_bound)]


def _band(n_rows: int, alpha: float) -> np.ndarray:
    """Rising ranks around the threshold's. Where few rows lie past it, lower ones add evidence."""
    misses = (n_rows + 1) * alpha
    most, fewest = misses + 4 * math.sqrt(misses) + 2, misses - 2.4 * math.sqrt(misses)
    beyond = np.geomspace(min(most, n_rows), max(fewest, 1), _BAND_POINTS)
    return np.unique(n_rows + 1 - np.rint(beyond).astype(int))


def _influence(true: np.ndarray, ranks: np.ndarray, log_sizes: np.ndarray) -> np.ndarray:
    """(rows,) how far each row moves the mean log size, by lifting the thresholds under it."""
    slopes = np.diff(log_sizes) / np.diff(ranks)
    lifts = np.cumsum([0, *slopes]) / max(len(slopes), 1)
    influence = np.interp(np.searchsorted(np.sort(true), true, side="right"), ranks, lifts)
    return influence - influence.mean()
