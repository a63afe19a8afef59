"""Find a table's columns by name, and read their cells as text, numbers or yes and no."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import is_float_dtype, is_string_dtype

from calibrant.errors import InputError
from calibrant.io.tables.layout import name_key

MISSING = ("", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "\\n", "-", "\u2013", "\u2014")
YES = ("1", "true", "t", "yes", "y", "wahr", "vrai", "ja", "oui", "✓", "✔")
NO = ("0", "false", "f", "no", "n", "falsch", "faux", "nein", "non", "✗", "✘")


def find_column(table: pd.DataFrame, *names: str) -> str | None:
    """The column that has the first of these names, ignoring case, spaces and underscores."""
    for name in names:
        found = [column for column in table.columns if name_key(column) == name_key(name)]
        if len(found) > 1:
            raise InputError(f"{table_name(table)} has {len(found)} columns named {name!r}")
        if found:
            return found[0]
    return None


def require_column(table: pd.DataFrame, *names: str) -> str:
    """As `find_column`, for a column that must be there."""
    column = find_column(table, *names)
    if column is None:
        others = f" (or {', '.join(names[1:])})" if names[1:] else ""
        raise InputError(f"{table_name(table)} has no column named {names[0]!r}{others}")
    return column


def table_name(table: pd.DataFrame) -> str:
    """What messages call this table."""
    return table.attrs.get("name", "the table")


def refuse_cells(table: pd.DataFrame, column: str, bad: np.ndarray | pd.Series, fault: str) -> None:
    """Raise if any cell is marked bad, naming its place but never its content."""
    rows = table.index[np.asarray(bad, dtype=bool)]
    if len(rows):
        more = f" (and {len(rows) - 1:,} more)" if len(rows) > 1 else ""
        raise InputError(f"{table_name(table)}, column {column!r}, row {rows[0]}{more}: {fault}")


def texts(table: pd.DataFrame, column: str) -> pd.Series:
    """A column as stripped strings, "" where empty; whole numbers have no decimal point."""
    cells = table[column]
    strings = cells.astype("str").where(cells.notna(), "")
    if is_float_dtype(cells):
        strings = strings.str.removesuffix(".0")
    return strings.str.strip()


def given_texts(table: pd.DataFrame, *names: str) -> pd.Series:
    """The first of these columns, "" where a cell is missing or there is no such column."""
    column = find_column(table, *names)
    if column is None:
        return pd.Series("", table.index, "str")
    cells = texts(table, column)
    return cells.mask(cells.str.lower().isin(MISSING), "")


def flags(table: pd.DataFrame, column: str) -> np.ndarray:
    """A column of 1/0, TRUE/FALSE or yes/no as booleans, (n,)."""
    codes, spellings = pd.factorize(texts(table, column))
    words = spellings.str.lower().str.replace(r"[.,]0+$", "", regex=True)
    known = words.isin(YES + NO)[codes]
    refuse_cells(table, column, ~known, "expected 1 or 0, TRUE or FALSE, or yes or no")
    return words.isin(YES)[codes]


def numbers(table: pd.DataFrame, columns: Sequence[str], allow_empty: bool = False) -> np.ndarray:
    """Columns as float64, (n, k). Infinities pass; empty cells are refused, or NaN if allowed.

    Decimal commas, thousands separators and percentages are understood, unless the columns leave
    open whether a comma marks decimals or thousands.
    """
    values = np.empty((len(columns), len(table))).T
    spelled = {}
    for at, column in enumerate(columns):
        try:
            cells = pc.cast(pa.array(table[column]), pa.float64(), safe=False)
            values[:, at] = cells.to_numpy(zero_copy_only=False)
        except pa.ArrowException:
            spelled[at] = _tidy(texts(table, column))
    if spelled:
        mark = _decimal_mark(table, {columns[at]: cells for at, cells in spelled.items()})
        if mark == ",":
            # Beside decimal commas, a column's 1.863 is no longer a fraction.
            typed = [at for at, name in enumerate(columns) if is_string_dtype(table[name])]
            spelled |= {at: _tidy(texts(table, columns[at])) for at in typed if at not in spelled}
            mark = _decimal_mark(table, {columns[at]: cells for at, cells in spelled.items()})
        for at, cells in spelled.items():
            values[:, at] = _parse(cells, mark)
    if not allow_empty:
        for at in np.flatnonzero(np.isnan(values).any(axis=0)).tolist():
            refuse_cells(table, columns[at], np.isnan(values[:, at]), "the number is empty or NaN")
    return np.ascontiguousarray(values)


def _tidy(cells: pd.Series) -> pd.Series:
    cells = (
        cells.str.lower()
        .str.replace("[\u2010-\u2013\u2212]", "-", regex=True)
        .str.removeprefix("'")
    )
    cells = cells.str.replace(r"^\((.*)\)$", r"-\1", regex=True)
    cells = cells.str.replace("[ \u00a0\u202f\u2009'\u2019]([0-9]{3}|%)", r"\1", regex=True)
    return cells.mask(cells.isin(MISSING), "nan")


def _fits(cells: pd.Series, mark: str) -> pd.Series:
    group = "," if mark == "." else "."
    whole = f"([0-9]+|[1-9][0-9]{{0,2}}([{group}][0-9]{{3}})+)"
    number = f"({whole}([{mark}][0-9]*)?|[{mark}][0-9]+)(e[+-]?[0-9]+)?%?"
    return cells.str.fullmatch(f"([+-]?({number}|inf|infinity)|nan)")


def _decimal_mark(table: pd.DataFrame, columns: dict[str, pd.Series]) -> str:
    misfits = {
        mark: {name: ~_fits(cells, mark) for name, cells in columns.items()} for mark in ".,"
    }
    counts = {mark: sum(bad.sum() for bad in misfits[mark].values()) for mark in ".,"}
    mark = "," if counts[","] < counts["."] else "."
    for name, cells in columns.items():
        refuse_cells(table, name, misfits[mark][name], "not a number, or not spelled like the rest")
        if counts[","] == counts["."]:
            fault = "the comma may mark decimals or thousands; write 1.234 or 1234"
            refuse_cells(table, name, cells.str.contains(",", regex=False), fault)
    return mark


def _parse(cells: pd.Series, mark: str) -> np.ndarray:
    cells = cells.str.replace("," if mark == "." else ".", "").str.replace(mark, ".")
    # Moving the exponent reads 12.3% as exactly 0.123, which dividing by 100 does not.
    cells = cells.str.replace(r"^([^e]*)%$", r"\1e-2", regex=True)
    values = pc.cast(pa.array(cells.str.removesuffix("%")), pa.float64())
    return np.asarray(values) / np.where(cells.str.endswith("%"), 100, 1)
