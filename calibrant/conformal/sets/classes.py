"""Which column of logits is which class, however users name their columns and labels."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from calibrant.conformal.inputs import RowError, as_column
from calibrant.errors import InputError

# A column name that says what it holds, and for which class.
MARKED = re.compile(r"(?i)(logits?|probability|probabilities|proba?s?)(?:[ _.:-]+|(?=\d))(.+)")
_OTHER_ROLE = re.compile(r"(?i)(.*[ _.-])?id|labels?|logits?|probability|proba?s?")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
_BOOLEANS = {"false": "0", "true": "1"}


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
    logits: Any, matrix: np.ndarray, columns: list[Any] | None, fitted: np.ndarray
) -> np.ndarray:
    """A DataFrame's values, by the columns that `fit` saw, or by class if it saw an array."""
    if not (names := class_names(logits, None, matrix.shape[1])):
        return matrix
    classes = fitted.tolist()
    order = column_order(names, columns) if columns else find_names(classes, names)
    if -1 in order:
        order = find_names(classes, unmarked(names))
    if -1 in order and max(order) >= 0 and not (is_numbering(names) or is_numbering(classes)):
        order = column_order(names, classes)  # some names match, so position would be a guess
    return matrix if -1 in order or order == sorted(order) else matrix[:, order]


def label_columns(values: Any, shape: tuple[int, ...], names: Sequence[Any] | None) -> np.ndarray:
    """Each label's column: by name, or else by position, unless a class's name is a number."""
    labels, n_classes = as_column(values, "labels", shape[0], "rows"), shape[1]
    if names is None and labels.dtype.kind in "iub":
        _check_range(labels, n_classes)
        return labels.astype(np.intp, copy=False)
    distinct, codes = np.unique(
        labels.astype(str) if labels.dtype == object else labels, return_inverse=True
    )
    for known in (names or (), unmarked(names or ())):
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


def unmarked(names: Sequence[Any]) -> Sequence[Any]:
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
