"""How good sets are: coverage and size, and how evenly the coverage is spread."""

import math

import numpy as np

# The largest size, or rank of the true class, in each stratum but the last.
SIZE_STRATA = (1, 3, 10, 100)
RANK_STRATA = (1, 3, 6, 10, 100)
_WORST_SHARE = 0.05


def measure(sets: np.ndarray, labels: np.ndarray, alpha: float) -> dict[str, float]:
    """`sets` is (rows, classes) bool. Classes without a row are left out of the class measures."""
    sizes, covered = set_sizes(sets), sets[np.arange(len(labels)), labels]
    by_size = _means(covered, np.searchsorted(SIZE_STRATA, sizes))
    by_class = np.sort(_means(covered, labels))
    return {
        "coverage": float(covered.mean()),
        "size": float(sizes.mean()),
        "size_violation": float(abs(by_size - (1 - alpha)).max()),
        "class_gap": float(abs(by_class - (1 - alpha)).mean()),
        "worst_classes": float(by_class[: math.ceil(len(by_class) * _WORST_SHARE)].mean()),
    }


def set_sizes(sets: np.ndarray) -> np.ndarray:
    return sets.view(np.uint8).sum(axis=1, dtype=np.uint32)


def calibration_error(confidences: np.ndarray, correct: np.ndarray, n_bins: int = 15) -> float:
    """The expected calibration error, over bins of equal width."""
    bins = np.ceil(confidences * n_bins).astype(int).clip(1, n_bins)
    return float(abs(np.bincount(bins, correct - confidences)).sum() / len(correct))


def _means(values: np.ndarray, strata: np.ndarray) -> np.ndarray:
    counts = np.bincount(strata)
    return np.bincount(strata, values)[counts > 0] / counts[counts > 0]
