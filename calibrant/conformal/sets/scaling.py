"""Confidence calibration: temperature and vector scaling (Guo et al., 2017), by likelihood."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from calibrant.conformal.sets.blocks import MAX_GAP, Block, Reading, Rows, softmax_weights

TEMPERATURE_LIMITS = (1e-6, 1e6)

# Normal priors hold vector scaling near temperature scaling: a class that the rows lack would
# otherwise have its bias run off to minus infinity.
_LOG_WEIGHT_SD, _BIAS_SD = 0.1, 0.5


def typical_gap(rows: Rows) -> float:
    """The median gap between a row's top logit and the next lower one: the logits' own scale."""
    gaps = np.concatenate(
        rows.map(lambda block: np.where(block.gaps > 0, block.gaps, MAX_GAP).min(axis=1))
    )
    gaps = gaps[gaps < MAX_GAP]
    return float(np.median(gaps)) if len(gaps) else 1.0


def minimise_over_temperature(loss: Callable[[float], float], low: float, high: float) -> float:
    from scipy.optimize import minimize_scalar

    bounds = np.log(np.clip([low, high], *TEMPERATURE_LIMITS))
    found = minimize_scalar(lambda x: loss(np.exp(x)), bounds=bounds, options={"xatol": 1e-3})
    return float(np.exp(found.x))


def fit_temperature(rows: Rows, labels: np.ndarray, entropy_weight: float = 0) -> float:
    """The T that minimises the negative log-likelihood, plus a multiple of the entropy.

    Platt scaling as the ConfTS paper defines it, softmax(a * logits + b) with scalars a and b, is
    this too: softmax ignores b.
    """

    def loss(temperature: float) -> float:
        def of_block(block: Block) -> float:
            weights = softmax_weights(block.gaps, temperature)
            norm = weights.sum(axis=1, dtype=np.float64)
            own = block.gaps[block.index, labels[block.rows]]
            losses = own / temperature + np.log(norm)
            if entropy_weight:
                mean_gap = np.einsum("ij,ij->i", weights, block.gaps) / norm
                losses += entropy_weight * (mean_gap / temperature + np.log(norm))
            return losses[own < MAX_GAP].sum()  # no temperature helps a probability of zero

        return sum(rows.map(of_block))

    gap = typical_gap(rows)
    return minimise_over_temperature(loss, gap / 100, gap * 100)


def fit_vector(rows: Rows, labels: np.ndarray) -> Reading:
    """A weight and a bias per class."""
    from scipy.optimize import minimize

    n_classes, temperature = rows.matrix.shape[1], fit_temperature(rows, labels)

    def reading_at(point: np.ndarray) -> Reading:
        """The point is in units of the priors, which also conditions the search."""
        weights = np.exp(point[:n_classes] * _LOG_WEIGHT_SD) / temperature
        return replace(rows.reading, weights=weights, biases=point[n_classes:] * _BIAS_SD)

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        reading = reading_at(point)
        parts = replace(rows, reading=reading).map(lambda block: _likelihood(block, labels))
        value, by_weight, by_bias = (sum(part) for part in zip(*parts, strict=True))
        by_log_weight = np.multiply(by_weight, np.asarray(reading.weights))
        slope = np.concatenate([by_log_weight * _LOG_WEIGHT_SD, by_bias * _BIAS_SD])
        return value + point @ point / 2, slope + point

    options = {"maxiter": 100, "ftol": 1e-6}
    start, bounds = np.zeros(2 * n_classes), [(-20, 20)] * (2 * n_classes)
    return reading_at(minimize(loss, start, jac=True, bounds=bounds, options=options).x)


def _likelihood(block: Block, labels: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The negative log-likelihood, and its slopes in the weights and in the biases."""
    true = block.index, labels[block.rows]
    possible = block.gaps[true] < MAX_GAP
    errors = softmax_weights(block.gaps, 1)
    norm = errors.sum(axis=1, dtype=np.float64)
    errors /= norm[:, None].astype(np.float32)
    errors[true] -= 1
    errors[~possible] = 0
    unscaled = replace(block.reading, weights=None).logits(block.values)
    logits = np.where(block.gaps < MAX_GAP, unscaled, 0)
    loss = (block.gaps[true] + np.log(norm))[possible].sum()
    return loss, np.einsum("ij,ij->j", errors, logits), errors.sum(axis=0)
