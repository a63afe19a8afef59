"""How good sets are: coverage and size, and how evenly the coverage is spread."""

import math

import numpy as np

# The largest size, or rank of the true class, in each stratum but the last.
SIZE_STRATA = (1, 3, 10, 100)
RANK_STRATA = (1, 3, 6, 10, 100)
_WORST_SHARE, _LARGEST_SHARE = 0.05, 0.1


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
        "worst_classes": _worst(by_class),
    }


def measure_findings(sets: np.ndarray, present: np.ndarray) -> dict[str, float]:
    """For several labels a row. Coverage is the share of the true findings that the sets hold."""
    true, held = present.sum(axis=0), (present & sets).sum(axis=0)
    by_class = np.sort(held[true > 0] / true[true > 0])
    return {
        "coverage": float(held.sum() / true.sum()) if true.any() else math.nan,
        "size": float(set_sizes(sets).mean()),
        "worst_classes": _worst(by_class) if true.any() else math.nan,
    }


def measure_largest(sets: np.ndarray, labels: np.ndarray, doubt: np.ndarray) -> dict[str, float]:
    """Of the tenth of the rows with the largest sets. Among equal sizes, `doubt` decides."""
    sizes = set_sizes(sets)
    rows = np.lexsort((doubt, sizes))[-math.ceil(len(sets) * _LARGEST_SHARE) :]
    covered = sets[rows, labels[rows]]
    return {"largest_coverage": float(covered.mean()), "largest_size": float(sizes[rows].mean())}


def set_sizes(sets: np.ndarray) -> np.ndarray:
    return sets.view(np.uint8).sum(axis=1, dtype=np.uint32)


def calibration_error(confidences: np.ndarray, correct: np.ndarray, n_bins: int = 15) -> float:
    """The expected calibration error, over bins of equal width."""
    bins = np.ceil(confidences * n_bins).astype(int).clip(1, n_bins)
    return float(abs(np.bincount(bins, correct - confidences)).sum() / len(correct))


def _worst(ascending: np.ndarray) -> float:
    return float(ascending[: math.ceil(len(ascending) * _WORST_SHARE)].mean())


def _means(values: np.ndarray, strata: np.ndarray) -> np.ndarray:
    counts = np.bincount(strata)
    return np.bincount(strata, values)[counts > 0] / counts[counts > 0]
