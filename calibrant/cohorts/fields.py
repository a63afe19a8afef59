"""The columns of a cohort that a prompt names. None may give the reference away."""

import re
from collections.abc import Callable, Sequence

import pandas as pd

from calibrant import prompts
from calibrant.criteria import alternatives
from calibrant.errors import InputError
from calibrant.io.tables.columns import find_column, table_name, texts
from calibrant.io.tables.layout import name_key

_FEWEST_WORDS = 3  # of a cell, before it counts as a part of its report

INDICATION = "indication"  # the one column that MIMIC-CXR and Open-i offer

Copies = Callable[[pd.Series, pd.Series], bool]


def read_fields(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Each row's text in these columns, under the names that the prompt gives them."""
    fields = {}
    for name in names:
        if (column := find_column(table, name)) is None:
            raise InputError(f"the prompt names {{{name}}}, which {table_name(table)} lacks")
        fields[name] = texts(table, column)
    return pd.DataFrame(fields, table.index)


def stored_fields(
    table: pd.DataFrame, names: Sequence[str], references: pd.Series, copies: Copies
) -> pd.DataFrame:
    """As `read_fields`, named as a study folder has them, and checked against the references."""
    fields = read_fields(table, names)
    derived = [texts(table, column) for column in table if prompts.reveals(str(column))]
    for name in names:
        cells = fields[name]
        twin = cells.nunique() > 1 and any(cells.equals(other) for other in derived)
        if twin or prompts.reveals(name) or copies(cells, references):
            raise InputError(
                f"the prompt names {{{name}}}, which copies the reference or something derived "
                "from it. A generator must never see that."
            )
    return fields.add_prefix(prompts.FIELD)


def indication_columns(names: Sequence[str], cohort: str) -> list[str]:
    """A study folder's names for these columns, each of which must be the indication."""
    for name in names:
        if name_key(name) != INDICATION:
            raise InputError(f"the prompt names {{{name}}}, but {cohort} has only {{{INDICATION}}}")
    return [prompts.FIELD + name for name in names]


def copies_report(cells: pd.Series, reports: pd.Series) -> bool:
    """Whether most cells hold their report, or are a part of it. Each pair counts once, since a
    stock sentence can match by chance."""
    pairs = {
        (_plain(cell), _plain(report)) for cell, report in set(zip(cells, reports, strict=True))
    }
    found: dict[str, list[bool]] = {}
    for cell, report in pairs:
        if cell.strip() and report.strip():
            part = len(cell.split()) >= _FEWEST_WORDS and cell in report
            found.setdefault(cell, []).append(part or report in cell)
    return len(found) > 1 and sum(map(all, found.values())) > len(found) / 2


def copies_answer(cells: pd.Series, references: pd.Series) -> bool:
    """Whether nearly all cells are their reference. A passage or a list of choices may hold the
    answer, and one of two choices is the answer half of the time."""
    copied = [
        _plain(cell) in map(_plain, [reference, *alternatives(reference)])
        for cell, reference in zip(cells, references, strict=True)
        if cell and reference
    ]
    return sum(copied) > 0.8 * len(copied)


def _plain(text: str) -> str:
    """Words alone, with a space at each end, so that `in` finds only whole ones."""
    words = " ".join(re.findall(r"[^\W_]+", text.casefold()))
    return f" {words or text.strip()} "
