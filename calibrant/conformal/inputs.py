"""Users' arrays and numbers, checked at the boundary of selection and of prediction sets."""

from collections.abc import Hashable, Iterator
from itertools import count
from numbers import Integral, Real
from typing import Any

import numpy as np

from calibrant.errors import InputError


class RowError(InputError):
    """A fault in one row. Readers of files catch it, to give the row's number in the file."""

    def __init__(self, row: int, fault: str) -> None:
        super().__init__(row, fault)
        self.row, self.fault = row, fault

    def __str__(self) -> str:
        return f"Row {self.row} (counting from 0) {self.fault}"


def as_level(value: Any, name: str) -> float:
    try:
        level = float(value)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a number between 0 and 1") from None
    if not 0 < level < 1:
        raise InputError(f"{name} must be between 0 and 1 (0.1 means 10%), not {level:g}")
    return level


def check_between(value: Any, name: str, low: float, high: float, margin: float = 0) -> None:
    if not (isinstance(value, Real) and low + margin <= float(value) <= high - margin):
        raise InputError(f"{name} is {value!r}, but must be a number between {low:g} and {high:g}.")


def as_scores(values: Any, name: str) -> np.ndarray:
    """float64, (n,). Minus infinity marks a barred row."""
    column = as_column(values, name)
    try:
        scores = column.astype(np.float64, copy=False)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numbers") from None
    _refuse(np.isnan(scores), f"{name} has NaN")
    return scores


def as_flags(values: Any, name: str, rows: int) -> np.ndarray:
    """bool, (rows,), from booleans or from 0 and 1."""
    column = as_column(values, name, rows)
    try:
        flags = column.astype(np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be True or False, or 1 or 0, in every row") from None
    _refuse((flags != 0) & (flags != 1), f"{name} is neither True nor False (1 nor 0)")
    return flags == 1


def as_counts(values: Any, name: str, rows: int) -> np.ndarray:
    counts = as_scores(as_column(values, name, rows), name)
    _refuse((counts < 0) | (counts != np.floor(counts)), f"{name} is not a count")
    return counts


def as_limit(most_studies: Any) -> int | None:
    if most_studies is None:
        return None
    if not isinstance(most_studies, Integral) or int(most_studies) < 1:
        raise InputError("most_studies must be a whole number, 1 or more")
    return int(most_studies)


def as_codes(values: Any, name: str, rows: int) -> tuple[np.ndarray, list[Hashable]]:
    """Number the distinct values: each row's number, (rows,), and the value of each number."""
    column = as_column(values, name, rows)
    if column.dtype.kind in "biuf":
        _refuse(column != column, f"{name} is missing")
        distinct, codes = np.unique(column, return_inverse=True)
        return codes, distinct.tolist()
    first_row: dict[Hashable, int] = {}
    firsts = np.fromiter(map(first_row.setdefault, column.tolist(), count()), np.intp, rows)
    for value, row in first_row.items():
        if not isinstance(value, str) and str(value) in ("None", "nan", "<NA>", "NaT"):
            raise InputError(f"{name} is missing at index {row}")
    return (np.cumsum(firsts == np.arange(rows)) - 1)[firsts], list(first_row)


def as_patients(groups: Any, rows: int) -> np.ndarray:
    """Each row's patient as a number; without groups, every row is a patient."""
    return np.arange(rows) if groups is None else as_codes(groups, "groups", rows)[0]


def sorted_patients(groups: np.ndarray) -> np.ndarray:
    """Each row's patient as a number, by sorted id: rows' order then moves nobody in a draw."""
    if groups.dtype.kind not in "iu":
        groups = np.strings.strip(groups.astype(str))
        if (empty := np.isin(groups, ["", "nan", "None", "<NA>"])).any():
            raise RowError(int(empty.argmax()), "has no group.")
    return np.unique(groups, return_inverse=True)[1]


def rows_by_stratum(strata: Any, name: str, rows: int) -> Iterator[tuple[Hashable, np.ndarray]]:
    codes, names = as_codes(strata, name, rows)
    return zip(names, rows_by_code(codes, len(names)), strict=True)


def rows_by_code(codes: np.ndarray, n_codes: int) -> list[np.ndarray]:
    ends = np.cumsum(np.bincount(codes, minlength=n_codes))
    return np.split(np.argsort(codes, kind="stable"), ends)[:-1]


def as_array(values: Any) -> np.ndarray:
    """NumPy's view of an array, a list, a torch tensor on any device, or a DataFrame."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        return (values.float() if str(values.dtype) == "torch.bfloat16" else values).numpy()
    return np.asarray(values)


def as_column(values: Any, name: str, rows: int | None = None, of: str = "scores") -> np.ndarray:
    column = as_array(values)
    if column.dtype.kind == "U" and not isinstance(values, np.ndarray):
        column = np.asarray(values, dtype=object)  # or a NaN among strings would become "nan"
    if column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if column.ndim != 1:
        raise InputError(f"{name} must have one value per row, not shape {column.shape}")
    if rows is not None and len(column) != rows:
        raise InputError(f"{name} has {len(column)} values for {rows} {of}")
    return column


def _refuse(bad: np.ndarray, fault: str) -> None:
    if bad.any():
        raise InputError(f"{fault} at index {bad.argmax()}")
