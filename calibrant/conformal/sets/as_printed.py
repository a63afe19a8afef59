"""The ConfTS paper's formulas as printed, kept so that the study can show where they go wrong."""

from typing import Any

import numpy as np

from calibrant.conformal.sets.blocks import Block, Rows
from calibrant.conformal.sets.quantile import threshold

GAP_LOSSES = ("signed gap", "squared gap")
_TEMPERATURES = np.geomspace(0.01, 10, 25)


def rounded_sets(
    calibration: Rows,
    labels: np.ndarray,
    groups: np.ndarray | None,
    test: Rows,
    alpha: float,
    temperature: float,
    dtype: Any,
) -> np.ndarray:
    """Randomised APS sets by a cumulative sum in `dtype`, which saturates at small temperatures."""

    def scores(block: Block) -> np.ndarray:
        probabilities = _ordered_probabilities(block, temperature, dtype)
        unused = (1 - block.draws[:, None]).astype(dtype)
        return probabilities.cumsum(axis=1) - unused * probabilities

    def of_labels(block: Block) -> np.ndarray:
        return scores(block)[block.index, block.ranks(labels[block.rows]) - 1]

    limit = threshold(np.concatenate(calibration.map(of_labels)), alpha, groups)
    return np.concatenate(test.map(lambda block: block.first((scores(block) <= limit).sum(axis=1))))


def gap_temperatures(
    rows: Rows, labels: np.ndarray, alpha: float, penalty: float
) -> dict[str, float]:
    """Where each gap loss is lowest, for APS (no penalty) or RAPS. Neither is randomised here."""

    def of_labels(block: Block) -> list[np.ndarray]:
        ranks = block.ranks(labels[block.rows])
        before = np.arange(block.gaps.shape[1]) < ranks[:, None]
        return [
            (_ordered_probabilities(block, temperature, np.float64) * before).sum(axis=1)
            + penalty * (ranks - 1)
            for temperature in _TEMPERATURES
        ]

    scores = np.concatenate(rows.map(of_labels), axis=1)  # (temperatures, rows)
    gaps = np.quantile(scores, 1 - alpha, axis=1, keepdims=True) - scores
    signs = np.sign(1 / (1 + np.exp(-gaps)) - (1 - alpha))
    losses = (signs * gaps).mean(axis=1), (gaps**2).mean(axis=1)
    return {
        name: float(_TEMPERATURES[loss.argmin()])
        for name, loss in zip(GAP_LOSSES, losses, strict=True)
    }


def _ordered_probabilities(block: Block, temperature: float, dtype: Any) -> np.ndarray:
    weights = np.exp(block.ordered.astype(dtype) / dtype(-temperature))
    return weights / weights.sum(axis=1, keepdims=True)
