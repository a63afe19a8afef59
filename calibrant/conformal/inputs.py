"""Checks on what users pass to `select` and `certify_threshold`."""

from collections.abc import Hashable, Iterator
from itertools import count
from numbers import Integral
from typing import Any

import numpy as np

from calibrant.errors import InputError


def as_level(value: Any, name: str) -> float:
    try:
        level = float(value)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a number between 0 and 1") from None
    if not 0 < level < 1:
        raise InputError(f"{name} must be between 0 and 1 (0.1 means 10%), not {level:g}")
    return level


def as_scores(values: Any, name: str) -> np.ndarray:
    """float64, (n,). Minus infinity marks a barred row."""
    column = _column(values, name)
    try:
        scores = column.astype(np.float64, copy=False)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numbers") from None
    _refuse(np.isnan(scores), f"{name} has NaN")
    return scores


def as_flags(values: Any, name: str, rows: int) -> np.ndarray:
    """bool, (rows,), from booleans or from 0 and 1."""
    column = _column(values, name, rows)
    try:
        flags = column.astype(np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be True or False, or 1 or 0, in every row") from None
    _refuse((flags != 0) & (flags != 1), f"{name} is neither True nor False (1 nor 0)")
    return flags == 1


def as_counts(values: Any, name: str, rows: int) -> np.ndarray:
    counts = as_scores(_column(values, name, rows), name)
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
    column = _column(values, name, rows)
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


def rows_by_stratum(strata: Any, name: str, rows: int) -> Iterator[tuple[Hashable, np.ndarray]]:
    codes, names = as_codes(strata, name, rows)
    ends = np.cumsum(np.bincount(codes))
    return zip(names, np.split(np.argsort(codes, kind="stable"), ends)[:-1], strict=True)


def _column(values: Any, name: str, rows: int | None = None) -> np.ndarray:
    if hasattr(values, "detach"):  # a torch tensor, perhaps on a GPU or in bfloat16
        values = values.detach().cpu()
        values = values.double() if values.is_floating_point() else values
    column = np.asarray(values)
    if column.dtype.kind == "U" and not isinstance(values, np.ndarray):
        column = np.asarray(values, dtype=object)  # or a NaN among strings would become "nan"
    if column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if column.ndim != 1:
        raise InputError(f"{name} must have one value per row, not shape {column.shape}")
    if rows is not None and len(column) != rows:
        raise InputError(f"{name} has {len(column)} values for {rows} scores")
    return column


def _refuse(bad: np.ndarray, fault: str) -> None:
    if bad.any():
        raise InputError(f"{fault} at index {bad.argmax()}")
