"""Read a column of dates in any one spelling, without guessing the order of day and month."""

import datetime
import warnings

import numpy as np
import pandas as pd
from dateutil import parser

from calibrant.io.tables.columns import MISSING, refuse_cells, texts

_YEAR_FIRST = r"^(\d{4})(?:[-/.](\d\d?)[-/.](\d\d?)|(\d\d)(\d\d)(?:\d{6}|\d{4})?)(?:\D.*)?$"
_YEAR_LAST = r"^(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4}|\d\d)(?:[ T,].*)?$"
_SERIAL = r"^([1-9]\d{4})(?:[.,]\d+)?$"
_SERIAL_ORIGIN = np.datetime64("1899-12-30")


def dates(table: pd.DataFrame, column: str) -> pd.Series:
    """A column as calendar days (datetime64[s]), NaT where empty; times and zones are dropped."""
    cells = texts(table, column).str.replace(r"[ T]\d\d?:\d\d[\d:.]*$", "", regex=True)
    codes, unique = pd.factorize(cells)
    spellings = pd.Series(unique)
    parts = spellings.str.extract(_YEAR_FIRST).astype(float)
    days = _assemble(parts[0], parts[1].fillna(parts[3]), parts[2].fillna(parts[4]))

    day_first, month_first = _both_orders(spellings)
    if day_first.count() == month_first.count():
        open_order = day_first.notna() & month_first.notna() & (day_first != month_first)
        fault = "day and month could be in either order; write dates as 2024-01-31"
        refuse_cells(table, column, open_order.to_numpy()[codes], fault)
    days = days.fillna(day_first if day_first.count() > month_first.count() else month_first)

    serials = spellings.str.extract(_SERIAL)[0].astype(float)
    days = days.fillna(_SERIAL_ORIGIN + pd.to_timedelta(serials, unit="D").astype("m8[s]"))
    given = ~spellings.str.lower().isin(MISSING)
    worded = given & days.isna() & spellings.str.contains("[A-Za-z]{3}")
    days[worded] = np.array([_worded(spelling) for spelling in spellings[worded]], "M8[s]")
    fault = "not a date, or not spelled like the rest; write dates as 2024-01-31"
    refuse_cells(table, column, (given & days.isna()).to_numpy()[codes], fault)
    return pd.Series(days.to_numpy("M8[s]")[codes], index=table.index)


def _both_orders(spellings: pd.Series) -> tuple[pd.Series, pd.Series]:
    parts = spellings.str.extract(_YEAR_LAST).astype(float)
    # Two-digit years follow POSIX: 69 is 1969, and 68 is 2068.
    year = parts[2] + np.select([parts[2] < 69, parts[2] < 100], [2000, 1900], 0)
    return _assemble(year, parts[1], parts[0]), _assemble(year, parts[0], parts[1])


def _assemble(year: pd.Series, month: pd.Series, day: pd.Series) -> pd.Series:
    digits = (year * 10_000 + month * 100 + day).fillna(0).astype(int).astype("str")
    return pd.to_datetime(digits, format="%Y%m%d", errors="coerce").astype("M8[s]")


def _worded(spelling: str) -> datetime.date | None:
    """A date that names its month; None unless it gives all of day, month and year."""
    defaults = (datetime.datetime(2000, 1, 1), datetime.datetime(2004, 3, 2))
    try:
        with warnings.catch_warnings(action="ignore"):
            first, second = (parser.parse(spelling, default=day).date() for day in defaults)
    except (ValueError, OverflowError):
        return None
    return first if first == second else None
