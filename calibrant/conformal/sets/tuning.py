"""Tuning, on rows that then take no part in calibration: by ConfTS, or by the likelihood."""

import math
from dataclasses import replace

import numpy as np

from calibrant.conformal.sets import confts
from calibrant.conformal.sets.blocks import MAX_GAP, Block, Rows, Transform, softmax_weights
from calibrant.conformal.sets.calibration import exact, expected_misses, rows_needed, threshold_rank
from calibrant.conformal.sets.sample import draw_rows
from calibrant.conformal.sets.scores import TEMPERATURE_LIMITS, Score

SCALINGS = ("confts", "temperature", "platt", "vector", "entropy", None)

_TUNING_SHARE, _FEWEST_TUNING_ROWS = 0.3, 10
# Tuning gains nothing more once about this many of its rows lie beyond the threshold.
_ENOUGH_MISSES = 200
# The threshold's noise swells the mean set by about c / misses, where misses = rows * alpha, and c
# is 3 for sets that grow as 1 / alpha^2. A share of misses / (misses + 200) thus costs c / 200.
_MISSES_AT_HALF = 200
# With fewer misses in all, that share doesn't hold one.
_FEWEST_MISSES = 15
# Normal priors hold vector scaling near temperature scaling: a class that the rows lack would
# otherwise have its bias run off to minus infinity.
_LOG_WEIGHT_SD, _BIAS_SD = 0.1, 0.5


def spare_share(n_rows: int, groups: np.ndarray | None, alpha: float) -> float:
    """The share of rows that calibration can lose while its sets grow by about 1.5% at most."""
    misses = expected_misses(n_rows, alpha, groups)
    return misses / (misses + _MISSES_AT_HALF) if misses >= _FEWEST_MISSES else 0


def tuning_rows(
    labels: np.ndarray,
    groups: np.ndarray | None,
    alpha: float,
    spare_scarce_classes: bool,
    rng: np.random.Generator,
    largest_share: float = 1,
) -> np.ndarray:
    """The rows to tune on, chosen blind to the logits; none, if calibration can't spare enough."""
    n_rows = len(labels)
    wanted = min(n_rows * min(_TUNING_SHARE, largest_share), _ENOUGH_MISSES / alpha)
    if not wanted:
        return np.empty(0, dtype=np.intp)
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


def tune(
    scores: list[Score], rows: Rows, scaling: str | None, alpha: float, entropy_weight: float
) -> tuple[Transform, Score]:
    """Scale the logits, and choose the one of `scores` that gives the smallest sets."""
    if scaling == "confts":
        return rows.transform, confts.tune(scores, rows, alpha)
    if scaling == "vector":
        rows = replace(rows, transform=_fit_vector(rows))
    elif scaling is not None:
        temperature = _fit_temperature(rows, entropy_weight if scaling == "entropy" else 0)
        scores = [replace(score, temperature=temperature) for score in scores]
    return rows.transform, scores[0] if len(scores) == 1 else confts.smallest(scores, rows, alpha)


def _fit_temperature(rows: Rows, entropy_weight: float = 0) -> float:
    """Temperature scaling (Guo et al., 2017), with a multiple of the entropy added to the loss.

    Platt scaling as the ConfTS paper defines it, softmax(a * logits + b) with scalars a and b, is
    this too: softmax ignores b.
    """
    from scipy.optimize import minimize_scalar

    def loss(temperature: float) -> float:
        def of_block(block: Block) -> float:
            weights = softmax_weights(block.gaps, temperature)
            norm = weights.sum(axis=1, dtype=np.float64)
            own = block.true_gaps()
            losses = own / temperature + np.log(norm)
            if entropy_weight:
                mean_gap = np.einsum("ij,ij->i", weights, block.gaps) / norm
                losses += entropy_weight * (mean_gap / temperature + np.log(norm))
            return losses[own < MAX_GAP].sum()  # no temperature helps a probability of zero

        return sum(rows.map(of_block))

    gap = rows.typical_gap()
    bounds = np.log(np.clip([gap / 100, gap * 100], *TEMPERATURE_LIMITS))
    found = minimize_scalar(lambda x: loss(np.exp(x)), bounds=bounds, options={"xatol": 1e-3})
    return float(np.exp(found.x))


def _fit_vector(rows: Rows) -> Transform:
    """Vector scaling: a weight and a bias per class."""
    from scipy.optimize import minimize

    n_classes, temperature = rows.matrix.shape[1], _fit_temperature(rows)

    def transform_at(point: np.ndarray) -> Transform:
        """The point is in units of the priors, which also conditions the search."""
        weights = np.exp(point[:n_classes] * _LOG_WEIGHT_SD) / temperature
        return replace(rows.transform, weights=weights, biases=point[n_classes:] * _BIAS_SD)

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        transform = transform_at(point)
        parts = replace(rows, transform=transform).map(_likelihood)
        value, by_weight, by_bias = (sum(part) for part in zip(*parts, strict=True))
        by_log_weight = np.multiply(by_weight, np.asarray(transform.weights))
        slope = np.concatenate([by_log_weight * _LOG_WEIGHT_SD, by_bias * _BIAS_SD])
        return value + point @ point / 2, slope + point

    options = {"maxiter": 100, "ftol": 1e-6}
    start, bounds = np.zeros(2 * n_classes), [(-20, 20)] * (2 * n_classes)
    return transform_at(minimize(loss, start, jac=True, bounds=bounds, options=options).x)


def _likelihood(block: Block) -> tuple[float, np.ndarray, np.ndarray]:
    """The negative log-likelihood, and its slopes in the weights and in the biases."""
    true = block.index, block.labels
    possible = block.gaps[true] < MAX_GAP
    errors = softmax_weights(block.gaps, 1)
    norm = errors.sum(axis=1, dtype=np.float64)
    errors /= norm[:, None].astype(np.float32)
    errors[true] -= 1
    errors[~possible] = 0
    unscaled = replace(block.transform, weights=None).logits(block.values)
    logits = np.where(block.gaps < MAX_GAP, unscaled, 0)
    loss = (block.gaps[true] + np.log(norm))[possible].sum()
    return loss, np.einsum("ij,ij->j", errors, logits), errors.sum(axis=0)
