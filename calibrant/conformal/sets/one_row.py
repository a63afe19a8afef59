"""One row's set in a few NumPy calls, since a block's bookkeeping would cost more than the work.

A block stays the definition. It decides any row that is unusual, or so near the threshold
that rounding could matter, so a row gets the same set alone and in a batch.
"""

import math

import numpy as np

from calibrant.conformal.sets.blocks import MAX_GAP, TOP_GAP, as_float32, row_draw
from calibrant.conformal.sets.scores import Score

_FEW_CLASSES = 24  # up to which Python's own floats are quicker than NumPy's calls
_HALF_LOG2_E = math.log2(math.e) / 2
_EPSILON, _TOP_GAP = float(np.finfo(np.float32).eps), float(TOP_GAP)
# Within these, a block's caps on gaps and exponents change no set, and float32 doesn't overflow.
_HOTTEST, _FARTHEST, _LARGEST_LOGIT = float(MAX_GAP) / 1000, 500, 1e30
_REACH = float(MAX_GAP) / 2


def one_set(row: np.ndarray, score: Score, threshold: float, seed: int) -> np.ndarray | None:
    """(1, classes) bool, from a row of float32 or float64 logits; or None, to ask a block."""
    highest = row.item(row.argmax())  # NaN wins
    if abs(highest) < _LARGEST_LOGIT and score.temperature < _HOTTEST:
        if score.name == "lac" and not score.allow_empty and abs(threshold) < _REACH:
            return _lac(row, highest, score.temperature, threshold)
        if score.name == "aps" and 0 < threshold * max(score.temperature, 1e-3) < _REACH:
            return _aps(row, highest, score, threshold, seed)
    return None


def _lac(
    row: np.ndarray, highest: float, temperature: float, threshold: float
) -> np.ndarray | None:
    offset = temperature * math.log(_norm(row, highest, temperature))
    lowest = highest - max(threshold - offset, 0)
    # The most that rounding moves both float32 sums, of four lanes or more, and the other steps.
    steps = 8 * (abs(threshold) + abs(highest) + offset)
    margin = _EPSILON * (temperature * (row.size / 4 + 64) + steps)
    surely, possibly = row >= min(lowest + margin, highest), row >= lowest - margin
    return surely if surely.tobytes() == possibly.tobytes() else None


def _norm(row: np.ndarray, highest: float, temperature: float) -> float:
    """The sum of the softmax weights."""
    if row.size <= _FEW_CLASSES:
        return sum([math.exp((value - highest) / temperature) for value in row.tolist()[0]])
    # By their roots, as a dot product is NumPy's quickest sum.
    roots, scale = row[0] - highest, _HALF_LOG2_E / temperature
    if scale > 1:
        np.maximum(roots, -100 * temperature, out=roots)  # or the product could overflow
    roots *= scale
    return float(np.exp2(roots, out=roots).dot(roots))


def _aps(
    row: np.ndarray, highest: float, score: Score, threshold: float, seed: int
) -> np.ndarray | None:
    gaps = as_float32(highest - row)
    ordered = gaps[0].copy()
    ordered.sort()
    exponents = np.multiply(ordered[::-1], -1 / score.temperature, dtype=np.float64)
    # A class is in the set if the mass after it, with its own undrawn part, is at least `least`.
    if threshold < _FARTHEST:
        weights = np.exp(exponents)
        tails = np.add.accumulate(weights)  # from the least likely class up
        least = tails.item(-1) * math.exp(-threshold)
    else:  # that would underflow, so masses are in units of exp(-threshold)
        weights = np.exp((exponents + threshold).clip(-100.0, 100.0))
        tails = np.add.accumulate(weights)
        least = float(np.exp(exponents[exponents.searchsorted(-100.0) :]).sum())
    at = min(int(tails.searchsorted(least)), len(tails) - 1)  # the only class that needs the draw
    tail, after, draw = tails.item(at), tails.item(at - 1) if at else 0.0, row_draw(row, seed)
    kept, error = tail - draw * weights.item(at), _EPSILON * (math.isqrt(len(tails)) + 512)
    near = min(abs(tail - least), abs(kept - least)) <= error * tail or after >= least * (1 - error)
    if near or draw >= 1 - 2 * error:
        return None
    size = len(tails) - at - (kept < least)
    if size == len(tails):
        return np.ones(row.shape, dtype=bool)
    first_out = ordered.item(size)
    return gaps < (first_out if score.allow_empty else max(first_out, _TOP_GAP))
