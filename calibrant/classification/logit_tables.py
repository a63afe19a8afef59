"""Tell a table's columns apart: logits, the label, the patient, and the rest.

Roles come from names alone. By its values, a covariate can't be told from a logit.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from calibrant.classification import finding_columns, label_lists
from calibrant.classification.finding_columns import LIST_COLUMNS
from calibrant.cohorts.patients import PATIENT, patient_keys
from calibrant.conformal.sets.classes import MARKED, find_names, is_number, is_numbering
from calibrant.errors import InputError
from calibrant.io.tables.columns import (
    find_column,
    numbers,
    refuse_cells,
    require_column,
    table_name,
    texts,
)
from calibrant.io.tables.read import read_table

LABEL_COLUMNS = ("label", "labels", "true_label", "y_true", "target", "class", "y")
GROUP_COLUMNS = (*PATIENT, "group", "groups")

_MISSING = ("", "nan", "na", "n/a", "#n/a", "null")  # not "none", which may be a class
_NOT_A_CLASS = re.compile(
    r"(?i)(.*[ _.-])?(id|index|row|fold|split|pred|predicted|prediction|confidence)"
    r"|(.*[ _.-])?(file|filename|path|image|name)|(column|unnamed:) \d+|(?-i:.*[a-z]I[Dd])"
)
_REMEDY = (
    "Name each class's column logit_NAME or prob_NAME, or list the columns in --classes (in the "
    "flow, the run's `classes`). A binary model needs two: 1 - p and p."
)


def read_columns(
    path: Path, labelled: bool, group: str | None, wanted: list[str] | None
) -> dict[str, Any]:
    """The fields of `logit_files.Contents`. `wanted` are the classes, if they are known."""
    # Never a class's bare name, which a cell of the first row may hold too.
    marks = [f"{kind}_{wanted[0] if wanted else 0}" for kind in ("logit", "prob")]
    label_names = (*LABEL_COLUMNS, *LIST_COLUMNS) if labelled else ()
    table = read_table(path, expect=[*marks, *label_names])
    if labelled:
        classes, labels = _classes_and_labels(table, wanted)
    else:
        columns, labels = list(table.columns), None
        classes = _known(table, columns, wanted) if wanted else _found(table, columns, [])
    others = table.drop(columns=list(classes))
    if group and labelled:
        group = require_column(others, group)
    else:
        group = find_column(others, *([group] if group else GROUP_COLUMNS))
    groups = None
    if group:
        groups = read_groups(table, group) if labelled else _new_groups(table, group)
    probabilities = all(_kind(name) == "p" and name != classes[name] for name in classes)
    found: dict[str, Any] = {
        "logits": numbers(table, list(classes)),
        "labels": labels,
        "groups": groups,
    }
    found |= {"classes": list(classes.values()), "others": others}
    return found | {"named_probabilities": probabilities}


def _classes_and_labels(
    table: pd.DataFrame, wanted: list[str] | None
) -> tuple[dict[str, str], np.ndarray]:
    """The class of each column of scores; and (rows,) labels, or (rows, classes) bool."""
    label = find_column(table, *LABEL_COLUMNS)
    marked = {name: found for kind in "lp" for name, found in _marked(list(table), kind).items()}

    def classes_among(columns: list[str], seen: list[str]) -> dict[str, str]:
        return _known(table, columns, wanted) if wanted else _found(table, columns, seen)

    if label is None and not find_column(table, *LIST_COLUMNS):
        findings = finding_columns.marked_findings(list(table))
        if not marked and not findings:
            require_column(table, *LABEL_COLUMNS)
        columns = [name for name in table.columns if name not in findings]
        classes = classes_among(columns, list(findings.values()))
        rest = [name for name in table.columns if name not in classes]
        own = finding_columns.label_columns(table, rest, list(classes.values()))
        return classes, finding_columns.read_flags(table, own)
    column = label or require_column(table, *LIST_COLUMNS)
    columns = [name for name in table.columns if name != column]
    cells = finding_columns.list_cells(table, column)
    if label and not label_lists.are_lists(cells, [*columns, *marked.values()]):
        labels = filled_texts(table, label)
        return classes_among(columns, np.unique(labels).tolist()), labels
    classes = classes_among(columns, label_lists.listed_names(cells))
    left_out = [*columns, *marked.values()] if wanted else []
    return classes, finding_columns.read_lists(table, column, list(classes.values()), left_out)


def spare_columns(columns: list[str]) -> list[str]:
    """Those whose names give them no other role than a class's."""
    roles = set(find_names([*LABEL_COLUMNS, *GROUP_COLUMNS], columns))
    spare = (name for at, name in enumerate(columns) if at not in roles)
    return [name for name in spare if not _NOT_A_CLASS.fullmatch(name)]


def filled_texts(table: pd.DataFrame, column: str) -> np.ndarray:
    cells = texts(table, column)
    missing = cells.str.lower().isin(_MISSING)
    refuse_cells(table, column, missing, "the cell is empty, or marked as missing")
    return cells.to_numpy(dtype=str)


def read_groups(table: pd.DataFrame, column: str) -> np.ndarray:
    """Each row's patient, however the id is spelled."""
    return patient_keys(pd.Series(filled_texts(table, column))).to_numpy(dtype=str)


def _new_groups(table: pd.DataFrame, column: str) -> np.ndarray:
    """A missing patient is "", and is refused only by sets that limit a patient's rows."""
    cells = texts(table, column)
    return patient_keys(cells.mask(cells.str.lower().isin(_MISSING), "")).to_numpy(dtype=str)


def _known(table: pd.DataFrame, columns: list[str], wanted: list[str]) -> dict[str, str]:
    """Each wanted class's column: all of them marked alike, or else all under the bare names."""
    kinds = [_marked(columns, kind) for kind in "lp"]
    missing = []
    for found in (*kinds, {name: name for name in columns}):
        places, names = find_names(wanted, list(found.values())), list(found)
        missing.append([name for name, at in zip(wanted, places, strict=True) if at < 0])
        if not missing[-1]:
            return {names[at]: name for name, at in zip(wanted, places, strict=True)}
    lacking = min(missing, key=len)[0]
    raise InputError(f"{table_name(table)} has no column for the class {lacking!r}.")


def _found(table: pd.DataFrame, columns: list[str], labels: list[str]) -> dict[str, str]:
    """The class of each column that is marked as one, numbered from 0, or named by a label."""
    logits, probabilities = (_marked(columns, kind) for kind in "lp")
    if logits and probabilities and set(logits.values()) != set(probabilities.values()):
        _refuse_unknown(table, min(list(probabilities), list(logits), key=len))
    if len(marked := max(logits, probabilities, key=len)) > 1:
        if sum(map(is_number, marked.values())) > 1:  # logit_max is no class beside logit_0
            named = set(find_names(labels, list(marked.values())))
            spare = [name for at, name in enumerate(marked) if at not in named]
            _refuse_unknown(table, [name for name in spare if not is_number(marked[name])])
        return marked
    numbered = [name for name in columns if name.isdecimal()]
    if len(numbered) > 1 and is_numbering(numbered) and all(map(is_number, labels)):
        return {name: name for name in numbered}
    named = set(find_names(labels, columns))
    _refuse_unknown(table, spare_columns([n for at, n in enumerate(columns) if at not in named]))
    if len(named - {-1}) < 2:
        raise InputError(f"{table_name(table)} has no columns named as classes. {_REMEDY}")
    return {name: name for at, name in enumerate(columns) if at in named}


def _marked(columns: list[str], kind: str) -> dict[str, str]:
    matches = (MARKED.fullmatch(name) for name in columns if _kind(name) == kind)
    return {match[0]: match[2] for match in matches if match}


def _kind(marked: str) -> str:
    """The first letter: l for logits, p for probabilities."""
    return marked[:1].lower()


def _refuse_unknown(table: pd.DataFrame, columns: list[str]) -> None:
    """Such a column may be a covariate, or a class that no row has."""
    if columns:
        raise InputError(
            f"{table_name(table)}: nothing says whether column {columns[0]!r} is a class. {_REMEDY}"
        )
