"""A limit on each patient's studies, without which no guarantee over studies can hold.

One patient with any number of wrong studies could outweigh all others, and be too rare for
calibration to meet. So only each patient's first few count, alike on both sides.
"""

from fractions import Fraction

import numpy as np

# Of the calibration patients. Higher gives a rare patient more weight; lower passes fewer.
SHARE_WITHIN_LIMIT = 0.985


def study_limit(patients: np.ndarray) -> int:
    """From each calibration row's patient as a number, (n,)."""
    sizes = np.bincount(patients)
    if not sizes.any():
        return 1
    return int(np.quantile(sizes[sizes > 0], SHARE_WITHIN_LIMIT, method="inverted_cdf"))


def patient_weight(patients: np.ndarray) -> Fraction:
    """The size-weighted mean number of rows per patient: 1 without repeats, or without rows."""
    sizes = np.bincount(patients)
    return Fraction(int(sizes @ sizes), len(patients)) if len(patients) else Fraction(1)


def earlier_studies(patients: np.ndarray, marked: np.ndarray | None = None) -> np.ndarray:
    """How many earlier rows, or `marked` ones, have each row's patient."""
    counts = np.ones(len(patients), np.intp) if marked is None else marked
    order = np.argsort(patients, kind="stable")
    totals = np.bincount(patients, counts).astype(np.intp)
    running = np.empty(len(patients), np.intp)
    running[order] = np.cumsum(counts[order])
    return np.asarray(running - counts - (np.cumsum(totals) - totals)[patients])
