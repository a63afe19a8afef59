"""What a selection came to: its error and power, or in plain words why nothing passed."""

import math

import numpy as np

from calibrant.conformal.selection.bh import Batch, Selection

MAX_REASONS = 10


def outcome(selected: np.ndarray, aligned: np.ndarray) -> dict[str, float]:
    """`fdr` here is one batch's false discovery proportion; its mean over batches is the FDR."""
    passed, good = int(selected.sum()), int((selected & aligned).sum())
    return {
        "passed": passed,
        "fdr": (passed - good) / max(passed, 1),
        "power": good / max(int(aligned.sum()), 1),
        "aligned_passed_per_100": 100 * good / max(len(aligned), 1),
    }


def shortfalls(selection: Selection, calibration_share: float = 1.0) -> list[str]:
    """For each stratum that passed nothing, why, and what would change that.

    calibration_share: the part of newly labelled studies that would go to calibration.
    """
    reasons = []
    for stratum, (batch, places) in selection.batches.items():
        if not selection.selected[places].any():
            where = "" if stratum is None else f" in stratum {stratum!r}"
            reason = _reason(batch, selection.alpha, calibration_share)
            reasons.append(f"Nothing passed{where}: {reason}")
    if len(reasons) > MAX_REASONS:
        reasons[MAX_REASONS:] = [f"Nothing passed in {len(reasons) - MAX_REASONS:,} more strata."]
    return reasons


def without_calibration(alpha: float, calibration_share: float) -> str:
    least = math.ceil((1 / alpha - 1) / calibration_share - 1e-9)
    return f"there are no calibration studies. At least {least:,} more labelled studies are needed."


def _reason(batch: Batch, alpha: float, calibration_share: float) -> str:
    if not len(batch.barred):
        return "there are no candidates."
    if batch.barred.all():
        return "every candidate is barred."
    if not batch.n_calibration:
        return without_calibration(alpha, calibration_share)
    rows = batch.rows_short(alpha)
    if rows is None:
        cause = (
            f"even the best-scored studies are misaligned too often for alpha {alpha:g}. "
            "That calls for a better model or score, more than for more labelled studies."
        )
    else:
        repeats = ", given how patients repeat" if batch.weight > 1 else ""
        cause = (
            f"{batch.n_calibration:,} calibration studies are too few for alpha {alpha:g}{repeats}."
            f" About {math.ceil(rows / calibration_share):,} more labelled studies are needed, "
            "if errors stay as rare among the best-scored."
        )
    smallest = math.ceil(batch.smallest_alpha() * 1000 - 1e-9) / 1000
    if smallest >= 1:
        return f"{cause} No alpha below 1 is within reach."
    return f"{cause} The smallest alpha within reach is {smallest:g}."
