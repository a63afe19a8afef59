"""A table's labels where a row has several: a column for each finding, or one column of lists."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from calibrant.classification import label_lists
from calibrant.conformal.inputs import RowError
from calibrant.conformal.sets.classes import find_names
from calibrant.conformal.sets.multilabel import as_present
from calibrant.errors import InputError
from calibrant.io.tables.columns import MISSING, NO, YES, refuse_cells, table_name, texts

# A column of one of these names holds lists, even if no cell has two findings.
LIST_COLUMNS = ("finding_labels", "findings")
_MARKED = re.compile(r"(?i)(?:label|true|target|y)[ _.:-]+(?!(?:pred|true|label|id|name)$)(.+)")
_VALUES = dict.fromkeys(YES, 1) | dict.fromkeys(NO + MISSING, 0) | {"-1": -1, "\u22121": -1}


def marked_findings(columns: Sequence[str]) -> dict[str, str]:
    """The finding of each column that is named like label_Mass."""
    return {match[0]: match[1] for name in columns if (match := _MARKED.fullmatch(name))}


def label_columns(table: pd.DataFrame, columns: Sequence[str], classes: Sequence[str]) -> list[str]:
    """Each class's column of labels, among `columns`: named label_NAME, or else just NAME."""
    found = marked_findings(columns)
    if max(find_names(classes, list(found.values()))) < 0:
        found = {name: name for name in columns}
    places, names = find_names(classes, list(found.values())), list(found)
    if -1 in places:
        raise InputError(
            f"{table_name(table)} has no column named 'label', nor one of 0 and 1 for the class "
            f"{classes[places.index(-1)]!r}."
        )
    return [names[at] for at in places]


def read_flags(table: pd.DataFrame, columns: Sequence[str], remedy: str = "") -> np.ndarray:
    """(rows, columns) bool, from 1, 0, -1 (uncertain, so true) and empty (not mentioned)."""
    values = np.empty((len(table), len(columns)), np.int8)
    for at, column in enumerate(columns):
        codes, spellings = pd.factorize(texts(table, column))
        words = spellings.str.lower().str.replace(r"^'|[.,]0+$", "", regex=True)
        known = words.isin(list(_VALUES))[codes]
        refuse_cells(table, column, ~known, f"expected 1, 0, -1 (uncertain) or nothing{remedy}")
        values[:, at] = np.array([_VALUES[word] for word in words], np.int8)[codes]
    return as_present(values)


def list_cells(table: pd.DataFrame, column: str) -> np.ndarray:
    cells = texts(table, column)
    return cells.mask(cells.str.lower().isin(MISSING), "").to_numpy(dtype=str)


def read_lists(
    table: pd.DataFrame, column: str, classes: Sequence[str], left_out: Sequence[str] = ()
) -> np.ndarray:
    """(rows, classes) bool."""
    try:
        return label_lists.as_flags(list_cells(table, column), classes, left_out)
    except RowError as error:
        place = f"{table_name(table)}, column {column!r}, row {table.index[error.row]}"
        raise InputError(f"{place} {error.fault}") from None
