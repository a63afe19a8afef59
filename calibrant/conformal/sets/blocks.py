"""Rows of logits, a block at a time, so that memory stays flat.

Whatever a block computes for a row depends on that row alone, to the last bit. That is why a row
gets the same set in any batch, and why a row equal to a calibration row gets the same score.
"""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from calibrant.allocator import keep_freed_memory
from calibrant.conformal.inputs import RowError, as_array
from calibrant.errors import InputError

Result = TypeVar("Result")

# The gap of an impossible class. It is finite so that such classes still have scores.
MAX_GAP = np.float32(1e6)
# Gaps under this are the top class's, or tie with it.
TOP_GAP = np.finfo(np.float32).tiny

_ZERO, _LOWEST_EXPONENT = np.float32(0), np.float32(-80)
_FIFTEEN, _64_BITS = np.uint32(15), 2**64 - 1
_BLOCK_VALUES, _BLOCK_ROWS, _MAX_THREADS = 2**20, 2**14, 4
# Saved probabilities are often rounded, or cut to the likeliest classes.
_LOOSE_SUM, _TIGHT_SUM = 0.2, 1e-5
_VALUES_TO_INSPECT = 2**18


def as_matrix(logits: Any, least_columns: int = 2) -> np.ndarray:
    """(rows, classes) numbers. Blocks check the values later, so that nothing is copied here."""
    try:
        matrix = as_array(logits)
        if matrix.dtype.kind not in "fiu":
            matrix = matrix.astype(np.float64)
    except (TypeError, ValueError):
        raise InputError(
            "The logits must be numbers, one in every cell: leave out ids, labels and other text."
        ) from None
    if matrix.ndim != 2 or matrix.shape[1] < least_columns:
        raise InputError(
            f"The logits have shape {matrix.shape}, but need a row per example and a column for "
            "each of two or more classes. Give one row as [row], a binary logit z as the columns "
            "(0, z), and a binary probability p as (1 - p, p)."
        )
    return matrix


def probability_total(matrix: np.ndarray) -> float | None:
    """1 if the rows are probabilities, 100 if they are percentages, and None if logits."""
    rows = _first_rows(matrix)
    if not len(rows) or (rows[0] < 0).any() or (rows < 0).any():
        return None
    sums = rows.sum(axis=1, dtype=np.float64)
    if np.mean(abs(sums - 1) <= _LOOSE_SUM) >= 0.9 and not (rows > 1 + _TIGHT_SUM).any():
        return 1.0
    return 100.0 if np.mean(abs(sums - 100) <= 1) >= 0.9 else None


def share_summing_to_one(matrix: np.ndarray) -> float:
    """The share of rows that could be probabilities. A row or two must fit closely to count."""
    if len(matrix) == 1 and matrix.item(matrix.argmin()) < 0:
        return 0.0
    rows = _first_rows(matrix)
    sums = rows[rows.min(axis=1) >= 0].sum(axis=1, dtype=np.float64)
    tolerance = _TIGHT_SUM if len(rows) <= 2 else 0.02
    return np.count_nonzero(abs(sums - 1) <= tolerance) / max(len(rows), 1)


def _first_rows(matrix: np.ndarray) -> np.ndarray:
    return matrix[: max(100, _VALUES_TO_INSPECT // matrix.shape[1])]


@dataclass(frozen=True)
class Transform:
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
    def __init__(self, source: "Rows", rows: slice | np.ndarray) -> None:
        self.rows, self.transform = rows, source.transform
        self.labels: Any = None if source.labels is None else source.labels[rows]
        dtype = np.result_type(source.matrix.dtype, np.float32)
        self.values = np.ascontiguousarray(source.matrix[rows], dtype=dtype)
        self.index = np.arange(len(self.values))
        self._logits = self.transform.logits(self.values)
        self.top = self._logits.argmax(axis=1)  # NaN wins, so checking the top checks the row
        self._highest = self._logits[self.index, self.top]
        self._check(self._highest)

    @cached_property
    def gaps(self) -> np.ndarray:
        """(rows, classes): how far each logit lies under the row's highest."""
        return _capped(self._highest[:, None] - self._logits)

    @cached_property
    def lags(self) -> np.ndarray:
        """Minus the gaps, but with no cap, which saves two passes."""
        return as_float32(self._logits - self._highest[:, None])

    @cached_property
    def draws(self) -> np.ndarray:
        """(rows,) uniform on (0, 1): a hash of the seed and the row's values, in any order."""
        bits = _scrambled_bits(self.values)
        return _uniform(np.einsum("ij,ij->i", bits, bits).astype(np.uint64), self.transform.seed)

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

    def true_gaps(self) -> np.ndarray:
        return _capped(self._highest - self._logits[self.index, self.labels])

    def ranks(self) -> np.ndarray:
        """(rows,) how many classes are at least as likely as the true one: 1 for a lone top."""
        return (self.gaps <= self.true_gaps()[:, None]).sum(axis=1, dtype=np.int32)

    def _check(self, highest: np.ndarray) -> None:
        if (total := self.transform.total) is not None:
            outside = (self.values < 0) | (self.values > total * 1.001)
            fault = f"has a value outside 0 to {total:.0f}, but calibration is on probabilities."
            if outside.any():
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
    transform: Transform
    labels: np.ndarray | None = None  # of the whole matrix
    chosen: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.matrix if self.chosen is None else self.chosen)

    def map(self, work: Callable[[Block], Result]) -> list[Result]:
        """`work` on each block, in order. NumPy frees the GIL, so threads share the blocks."""
        size = max(1, min(_BLOCK_ROWS, _BLOCK_VALUES // self.matrix.shape[1]))

        def run(start: int) -> Result:
            rows = slice(start, start + size)
            return work(Block(self, rows if self.chosen is None else self.chosen[rows]))

        starts = range(0, len(self), size)
        keep_freed_memory()
        if len(starts) < 2 or (threads := _threads()) < 2:
            return [run(start) for start in starts]
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(run, starts))

    def gather(self, work: Callable[[Block], Any]) -> np.ndarray:
        """The blocks' results, joined along their last axis, which is the rows'."""
        return np.concatenate(self.map(work), axis=-1)

    def typical_gap(self) -> float:
        """The median gap between a row's top logit and the next lower one: the logits' scale."""
        gaps = self.gather(lambda block: np.where(block.gaps > 0, block.gaps, MAX_GAP).min(axis=1))
        gaps = gaps[gaps < MAX_GAP]
        return float(np.median(gaps)) if len(gaps) else 1.0


def _capped(gaps: np.ndarray) -> np.ndarray:
    return gaps.clip(_ZERO, MAX_GAP, out=gaps).astype(np.float32, copy=False)


def as_float32(values: np.ndarray) -> np.ndarray:
    if values.dtype.char == "f":
        return values
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def log_norms(lags: np.ndarray, temperature: float) -> np.ndarray:
    """(rows,) the log of the sum of `softmax_weights`, times the temperature."""
    if temperature == 1:
        exponents = lags.clip(_LOWEST_EXPONENT, _ZERO)
    else:
        lowest = np.float32(-min(float(MAX_GAP), -float(_LOWEST_EXPONENT) * temperature))
        exponents = lags.clip(lowest, _ZERO)
        exponents *= np.float32(1 / temperature)
    logs: np.ndarray = np.log(np.einsum("ij->i", np.exp(exponents, out=exponents)))
    return logs if temperature == 1 else logs * np.float32(temperature)


def row_draw(row: np.ndarray, seed: int) -> float:
    """`Block.draws`, for (1, classes) values."""
    bits = _scrambled_bits(row)[0]
    return float(_uniform(int(bits.dot(bits)), seed))


def _scrambled_bits(values: np.ndarray) -> np.ndarray:
    bits = as_float32(values).view(np.uint32)
    mixed = bits >> _FIFTEEN  # round numbers end in zeros, which squaring would double
    mixed ^= bits
    return mixed


def _uniform(state: Any, seed: int) -> Any:
    """SplitMix64, of an array of uint64 or of one Python integer."""
    state = (state + (seed + 1) * 0x9E3779B97F4A7C15 % 2**64) & _64_BITS
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> shift)) * factor & _64_BITS
    return ((state >> 32) + 0.5) / 2**32


def softmax_weights(gaps: np.ndarray, temperature: float) -> np.ndarray:
    """exp(-gaps / T) in float32. The floor is far under rounding, and avoids slow denormals."""
    exponents = gaps * np.float32(-1 / temperature)
    return np.exp(exponents.clip(_LOWEST_EXPONENT, _ZERO, out=exponents), out=exponents)


def _threads() -> int:
    if (limit := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return min(int(limit), _MAX_THREADS)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MAX_THREADS)
