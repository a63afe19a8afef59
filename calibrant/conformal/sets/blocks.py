"""Rows of logits, a block at a time, so that memory stays flat.

Whatever a block computes for a row depends on that row alone, to the last bit. That is why a row
gets the same set in any batch, and why a row equal to a calibration row gets the same score.
"""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TypeVar

import numpy as np

from calibrant.conformal.sets.inputs import RowError

Result = TypeVar("Result")

# The gap of an impossible class. It is finite so that such classes still have scores.
MAX_GAP = np.float32(1e6)
# Gaps under this are the top class's, or tie with it.
TOP_GAP = np.finfo(np.float32).tiny

_ZERO, _LOWEST_EXPONENT = np.float32(0), np.float32(-80)
_BLOCK_VALUES, _BLOCK_ROWS, _MAX_THREADS = 2**20, 2**14, 4


@dataclass(frozen=True)
class Reading:
    """How a model's outputs become logits, and the seed of each row's random draw."""

    seed: int = 0
    total: float | None = None  # what a row sums to, if the outputs are probabilities
    weights: np.ndarray | None = None  # (classes,), from vector scaling
    biases: np.ndarray | None = None

    def logits(self, values: np.ndarray) -> np.ndarray:
        if self.total is not None:
            with np.errstate(divide="ignore", invalid="ignore"):
                values = np.log(values, dtype=np.float64)
        if self.weights is not None:
            values = values * self.weights + self.biases
        return values


class Block:
    def __init__(self, matrix: np.ndarray, rows: slice | np.ndarray, reading: Reading) -> None:
        self.rows, self.reading = rows, reading
        dtype = np.result_type(matrix.dtype, np.float32)
        self.values = np.ascontiguousarray(matrix[rows], dtype=dtype)
        self.index = np.arange(len(self.values))
        logits = reading.logits(self.values)
        self.top = logits.argmax(axis=1)  # NaN wins, so checking the top checks the row
        highest = logits[self.index, self.top]
        self._check(highest)
        gaps = highest[:, None] - logits
        # (rows, classes): how far each logit lies under the row's highest
        self.gaps = gaps.clip(_ZERO, MAX_GAP, out=gaps).astype(np.float32, copy=False)

    @cached_property
    def draws(self) -> np.ndarray:
        """(rows,) uniform on (0, 1): a hash of the seed and the row's values, in any order."""
        with np.errstate(over="ignore"):
            bits = self.values.astype(np.float32, copy=False).view(np.uint32)
        mixed = bits >> np.uint32(15)  # round numbers end in zeros, which squaring would double
        mixed ^= bits
        state = np.einsum("ij,ij->i", mixed, mixed).astype(np.uint64)
        state += np.uint64((self.reading.seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64
            state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
        return ((state >> np.uint64(32)) + 0.5) / 2**32

    @cached_property
    def chunks(self) -> np.ndarray:
        """(rows, chunks, width): sorted gaps, folded to about a square and padded at the end."""
        n_rows, n_classes = self.gaps.shape
        width = n_classes if n_classes <= 16 else math.isqrt(n_classes - 1) + 1
        ordered = np.empty((n_rows, -(-n_classes // width) * width), np.float32)
        ordered[:, :n_classes] = self.gaps
        ordered[:, n_classes:] = MAX_GAP * MAX_GAP
        ordered.sort(axis=1)
        return ordered.reshape(n_rows, -1, width)

    @cached_property
    def within_chunks(self) -> np.ndarray:
        return self.chunks - self.chunks[:, :, :1]

    @property
    def ordered(self) -> np.ndarray:
        """(rows, classes): sorted gaps."""
        return self.chunks.reshape(len(self.gaps), -1)[:, : self.gaps.shape[1]]

    def first(self, counts: np.ndarray) -> np.ndarray:
        """(rows, classes) bool: each row's likeliest `counts` classes, less any tie that is cut."""
        n_classes = self.gaps.shape[1]
        first_out = self.ordered[self.index, np.minimum(counts, n_classes - 1)]
        first_out[counts >= n_classes] = np.inf
        return self.gaps < first_out[:, None]

    def ranks(self, columns: np.ndarray) -> np.ndarray:
        """(rows,) how many classes are at least as likely as the given one: 1 for a lone top."""
        return (self.gaps <= self.gaps[self.index, columns][:, None]).sum(axis=1, dtype=np.int32)

    def _check(self, highest: np.ndarray) -> None:
        if (total := self.reading.total) is not None:
            outside = (self.values < 0) | (self.values > total * 1.001)
            if outside.any():
                fault = (
                    f"has a value outside 0 to {total:.0f}, but calibration is on probabilities."
                )
                self._refuse(np.any(outside, axis=1), fault)
        if not np.isfinite(highest).all():
            self._refuse(np.isnan(highest), "has a NaN.")
            self._refuse(highest == np.inf, "has a logit of plus infinity.")
            self._refuse(highest == -np.inf, "rules out every class.")

    def _refuse(self, faulty: np.ndarray | np.bool, fault: str) -> None:
        if faulty.any():
            rows, first = self.rows, int(faulty.argmax())
            raise RowError(rows.start + first if isinstance(rows, slice) else rows[first], fault)


@dataclass(frozen=True)
class Rows:
    """A matrix of outputs, or some of its rows."""

    matrix: np.ndarray
    reading: Reading
    chosen: np.ndarray | None = None

    def map(self, work: Callable[[Block], Result]) -> list[Result]:
        """`work` on each block, in order. NumPy frees the GIL, so threads share the blocks."""
        size = max(1, min(_BLOCK_ROWS, _BLOCK_VALUES // self.matrix.shape[1]))

        def run(start: int) -> Result:
            rows = slice(start, start + size)
            chosen = rows if self.chosen is None else self.chosen[rows]
            return work(Block(self.matrix, chosen, self.reading))

        starts = range(0, len(self.matrix if self.chosen is None else self.chosen), size)
        _keep_freed_memory()
        if len(starts) < 2 or (threads := _threads()) < 2:
            return [run(start) for start in starts]
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(run, starts))


def softmax_weights(gaps: np.ndarray, temperature: float) -> np.ndarray:
    """exp(-gaps / T) in float32. The floor is far under rounding, and avoids slow denormals."""
    exponents = gaps * np.float32(-1 / temperature)
    return np.exp(exponents.clip(_LOWEST_EXPONENT, _ZERO, out=exponents), out=exponents)


@cache
def _keep_freed_memory() -> None:
    """glibc returns freed arrays to the kernel, and faults each page in again for the next block,
    unless it has seen a larger array freed (M_MMAP_THRESHOLD in mallopt(3)). This one is never
    touched, so it costs nothing."""
    np.empty(30 * 2**20, np.uint8)


def _threads() -> int:
    if (limit := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return min(int(limit), _MAX_THREADS)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MAX_THREADS)
