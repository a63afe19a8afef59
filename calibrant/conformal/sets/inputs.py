"""A classifier's outputs and labels, as users have them, checked and turned into arrays."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from calibrant.errors import InputError

# Saved probabilities are often rounded, or cut to the likeliest classes.
_LOOSE_SUM, _TIGHT_SUM = 0.2, 1e-5
_VALUES_TO_INSPECT = 2**18

# A column name that says what it holds, and for which class.
MARKED = re.compile(r"(?i)(logits?|probability|probabilities|proba?s?)(?:[ _.:-]+|(?=\d))(.+)")
_OTHER_ROLE = re.compile(r"(?i)(.*[ _.-])?id|labels?|logits?|probability|proba?s?")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
_BOOLEANS = {"false": "0", "true": "1"}


def as_array(values: Any) -> np.ndarray:
    """NumPy's view of an array, a list, a torch tensor on any device, or a DataFrame."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        return (values.float() if str(values.dtype) == "torch.bfloat16" else values).numpy()
    return np.asarray(values)


def as_matrix(logits: Any) -> np.ndarray:
    """(rows, classes) numbers. Blocks check the values later, so that nothing is copied here."""
    try:
        matrix = as_array(logits)
        if matrix.dtype.kind not in "fiu":
            matrix = matrix.astype(np.float64)
    except (TypeError, ValueError):
        raise InputError(
            "The logits must be numbers, one in every cell: leave out ids, labels and other text."
        ) from None
    if matrix.ndim != 2 or matrix.shape[1] < 2:
        raise InputError(
            f"The logits have shape {matrix.shape}, but need a row per example and a column for "
            "each of two or more classes. Give one row as [row], a binary logit z as the columns "
            "(0, z), and a binary probability p as (1 - p, p)."
        )
    return matrix


def as_vector(values: Any, what: str, n_rows: int) -> np.ndarray:
    vector = as_array(values)
    if vector.shape not in ((n_rows,), (n_rows, 1)):
        raise InputError(
            f"The {what} have shape {vector.shape}, but the {n_rows} rows of logits need one each."
        )
    return vector.reshape(n_rows)


def class_names(logits: Any, classes: Sequence[Any] | None, n_classes: int) -> list[Any] | None:
    """The names of the columns: those given, or else a table's."""
    # An Arrow table's `columns` are its values.
    own = getattr(logits, "column_names", getattr(logits, "columns", None))
    given = own if classes is None else classes
    if given is None:
        return None
    names = [name.item() if isinstance(name, np.generic) else name for name in given]
    names = [name if isinstance(name, int | float) else str(name) for name in names]
    if len(names) != n_classes:
        raise InputError(f"There are {len(names)} class names for {n_classes} columns of logits.")
    if len(set(map(_spelling, names))) != n_classes:
        raise InputError("Two columns of logits have the same class name.")
    return names


def refuse_other_columns(names: Sequence[Any]) -> None:
    """Every column of a table given as logits is a class, so none may be named as anything else."""
    plain = [str(name) for name in names if not MARKED.fullmatch(str(name))]
    others = plain if len(plain) < len(names) else list(filter(_OTHER_ROLE.fullmatch, plain))
    if others:
        raise InputError(
            f"The logits' column {others[0]!r} isn't named like a class. Leave it out, or name "
            "every column in `classes`."
        )


def column_order(names: Sequence[Any], wanted: Sequence[Any]) -> list[int]:
    """Where each wanted class stands among `names`."""
    order = find_names(wanted, names)
    if missing := [name for name, at in zip(wanted, order, strict=True) if at < 0]:
        raise InputError(
            f"The logits lack {len(missing)} of the columns seen in calibration, such as "
            f"{missing[0]!r}. Rename them, or give a plain array in calibration's order."
        )
    return order


def in_fitted_order(
    matrix: np.ndarray, names: list[Any], columns: list[Any] | None, classes: list[Any]
) -> np.ndarray:
    """A DataFrame's values, by the columns that `fit` saw, or by class if it saw an array."""
    order = column_order(names, columns) if columns else find_names(classes, names)
    if -1 in order:
        order = find_names(classes, _unmarked(names))
    if -1 in order and max(order) >= 0 and not (is_numbering(names) or is_numbering(classes)):
        order = column_order(names, classes)  # some names match, so position would be a guess
    return matrix if -1 in order or order == sorted(order) else matrix[:, order]


def label_columns(labels: np.ndarray, n_classes: int, names: Sequence[Any] | None) -> np.ndarray:
    """Each label's column: by name, or else by position, unless a class's name is a number."""
    if names is None and labels.dtype.kind in "iub":
        _check_range(labels, n_classes)
        return labels.astype(np.intp, copy=False)
    distinct, codes = np.unique(
        labels.astype(str) if labels.dtype == object else labels, return_inverse=True
    )
    for known in (names or (), _unmarked(names or ())):
        named = np.array(find_names(distinct.tolist(), known), dtype=np.intp)
        if (named >= 0).all():
            return named[codes]
    spellings = [_loose(_spelling(label)) for label in distinct.tolist()]
    whole = np.array([label.removeprefix("-").isdecimal() for label in spellings])
    if not whole.all():
        unknown = ~whole & (named < 0)
        row = np.flatnonzero((unknown if unknown.any() else ~whole)[codes])[0]
        raise RowError(
            int(row),
            f"has a label that is neither a class name nor a number from 0 to {n_classes - 1}."
            + ("" if names else " To use names as labels, give the columns' names as `classes`."),
        )
    numbers = np.array([float(label) for label in spellings])
    booleans = any(str(label).lower() in _BOOLEANS for label in distinct)
    # Under the names 0, 1, 2, a label that is no name is out of range, which says more.
    if not is_numbering(known) and (booleans or any(map(is_number, known))):
        raise RowError(
            int((named < 0)[codes].argmax()),
            "has a label that is no class's name. Where classes are named by numbers, or labels "
            "are true and false, a label is never a position: rename the classes or the labels.",
        )
    _check_range(numbers, n_classes)
    return numbers.astype(np.intp)[codes]


def find_names(wanted: Sequence[Any], names: Sequence[Any]) -> list[int]:
    """Each wanted name's place, or -1. Spelling counts only where names differ in it alone."""
    spellings = [_spelling(name) for name in names]
    distinct = len({_loose(name) for name in spellings}) == len(spellings)
    key = _loose if distinct else str
    place = {key(name): at for at, name in enumerate(spellings)}
    return [place.get(key(_spelling(name)), -1) for name in wanted]


def is_number(name: Any) -> bool:
    """True and false count as 1 and 0."""
    return bool(_NUMBER.fullmatch(_loose(_spelling(name))))


def is_numbering(names: Sequence[Any]) -> bool:
    """Whether the names are 0, 1, 2 and so on, in any order."""
    return -1 not in find_names(range(len(names)), names)


def group_codes(groups: np.ndarray) -> np.ndarray:
    if groups.dtype.kind not in "iu":
        groups = np.strings.strip(groups.astype(str))
        if (empty := np.isin(groups, ["", "nan", "None", "<NA>"])).any():
            raise RowError(int(empty.argmax()), "has no group.")
    return np.unique(groups, return_inverse=True)[1]


def probability_total(matrix: np.ndarray) -> float | None:
    """1 if the rows are probabilities, 100 if they are percentages, and None if logits."""
    rows = _first_rows(matrix)
    if not len(rows) or (rows < 0).any():
        return None
    sums = rows.sum(axis=1, dtype=np.float64)
    if np.mean(abs(sums - 1) <= _LOOSE_SUM) >= 0.9 and not (rows > 1 + _TIGHT_SUM).any():
        return 1.0
    return 100.0 if np.mean(abs(sums - 100) <= 1) >= 0.9 else None


def share_summing_to_one(matrix: np.ndarray) -> float:
    """The share of rows that could be probabilities. A row or two must fit closely to count."""
    rows = _first_rows(matrix)
    rows, n_rows = rows[rows.min(axis=1) >= 0], len(rows)
    tolerance = _TIGHT_SUM if n_rows <= 2 else 0.02
    return np.count_nonzero(abs(rows.sum(axis=1, dtype=np.float64) - 1) <= tolerance) / max(
        n_rows, 1
    )


class RowError(InputError):
    """A fault in one row. Readers of files catch it, to give the row's number in the file."""

    def __init__(self, row: int, fault: str) -> None:
        super().__init__(row, fault)
        self.row, self.fault = row, fault

    def __str__(self) -> str:
        return f"Row {self.row} (counting from 0) {self.fault}"


def _first_rows(matrix: np.ndarray) -> np.ndarray:
    return matrix[: max(100, _VALUES_TO_INSPECT // matrix.shape[1])]


def _unmarked(names: Sequence[Any]) -> Sequence[Any]:
    """The classes of the columns logit_cat and logit_dog are cat and dog."""
    matches = [match for name in names if (match := MARKED.fullmatch(str(name)))]
    return [match[2] for match in matches] if len(matches) == len(names) else names


def _loose(name: str) -> str:
    name = name.casefold().replace("_", " ")
    return (name.lstrip("0") or "0") if name.isdecimal() else _BOOLEANS.get(name, name)


def _check_range(labels: np.ndarray, n_classes: int) -> None:
    if len(labels) and (labels.min() < 0 or labels.max() >= n_classes):
        # Far larger numbers may be ids from the wrong column, which must stay out of logs.
        near = max(-float(labels.min()), labels.max()) <= 2 * n_classes
        found = f"run from {labels.min():.0f} to {labels.max():.0f}" if near else "are out of range"
        raise InputError(
            f"The labels {found}, but {n_classes} columns of logits need labels from 0 to "
            f"{n_classes - 1}, or the columns' names."
        )


def _spelling(name: Any) -> str:
    """One spelling for 3, 3.0 and "3.0", since files and arrays disagree about types."""
    text = str(int(name) if isinstance(name, bool) else name).strip()
    whole, point, decimals = text.partition(".")
    if point and whole.removeprefix("-").isdecimal() and not decimals.strip("0"):
        return whole
    return text
