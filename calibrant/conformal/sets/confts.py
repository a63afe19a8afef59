"""ConfTS (arXiv 2402.04344): the temperature, and the score, that give the smallest sets.

The paper descends a surrogate, for want of a gradient of the set size. One scalar needs none, so
this searches the size itself; and on rows of its own, which keeps the guarantee.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from calibrant.conformal.sets.blocks import Block, Rows
from calibrant.conformal.sets.scores import TEMPERATURE_LIMITS, Score, each_on

# Powers of two of the typical gap between the top two logits, so that the search suits logits of
# any scale. Sizes can have two dips (APS without empty sets), so a grid comes before the zoom.
_OCTAVES = (-12, -9, -7, -6, -5, -4, -3, -2, -1, 0, 1, 3)
_HALF_OCTAVES = (-5.5, -4.5, -3.5, -2.5, -1.5)
_ZOOM = (0, -1 / 4, 1 / 4, -1 / 2, 1 / 2)

# The size at one quantile is noisy. Sizes are averaged over these standard errors around it,
# leaning upwards: a score whose sets swell just past the quantile is a bad bet.
_BAND = np.array([-1.2, 0, 1.2, 2.4])


def tune(scores: Sequence[Score], rows: Rows, alpha: float) -> Score:
    """The best of `scores`, at its best temperature."""
    return search(scores, rows, lambda rivals: smallest(rivals, rows, alpha))


def search(
    scores: Sequence[Score], rows: Rows, choose: Callable[[Sequence[Score]], Score]
) -> Score:
    """What `choose` takes from a grid of temperatures, and then from those near its choice."""
    gap = rows.typical_gap()
    # RAPS's dip is narrow. Where it has no rival to fall back on, the grid is finer.
    steps = _OCTAVES + (_HALF_OCTAVES if [score.name for score in scores] == ["raps"] else ())
    # Among equal sizes the first wins, so the moderate temperatures go first.
    octaves = sorted(steps, key=lambda octave: abs(octave + 2))
    grid = [_at(score, gap * 2.0**octave) for octave in octaves for score in scores]
    best = choose(grid)
    return choose([_at(best, best.temperature * 2**step) for step in _ZOOM])


def smallest(scores: Sequence[Score], rows: Rows, alpha: float) -> Score:
    """The score whose sets are smallest at coverage 1 - alpha on these rows."""
    ordered = np.sort(true_scores(scores, rows))
    n_rows = ordered.shape[1]
    error = math.sqrt(n_rows * alpha * (1 - alpha))
    ranks = np.rint((n_rows + 1) * (1 - alpha) + error * _BAND).astype(int).clip(1, n_rows)
    means = log_sizes(scores, rows, ordered[:, ranks - 1]).mean(axis=1)
    # LAC is smallest for true probabilities: another score must beat it by more than noise.
    means += [0 if score.name == "lac" else 0.1 / error for score in scores]
    return scores[int(means.argmin())]


def true_scores(scores: Sequence[Score], rows: Rows) -> np.ndarray:
    """(scores, rows): the score of each row's true class."""
    return rows.gather(lambda block: [scored.of_labels() for scored in each_on(scores, block)])


def log_sizes(scores: Sequence[Score], rows: Rows, thresholds: np.ndarray) -> np.ndarray:
    """(scores, thresholds): the log of the sets' total size, at each score's own thresholds."""

    def count(block: Block) -> list[list[int]]:
        pairs = zip(each_on(scores, block), thresholds, strict=True)
        return [[int(np.count_nonzero(scored.sets(at))) for at in band] for scored, band in pairs]

    return np.log(np.sum(rows.map(count), axis=0) + 1)


def _at(score: Score, temperature: float) -> Score:
    return replace(score, temperature=float(np.clip(temperature, *TEMPERATURE_LIMITS)))
