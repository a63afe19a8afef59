import numpy as np
import pandas as pd
import pytest

from calibrant.errors import InputError
from calibrant.io.tables.columns import find_column, flags, numbers, require_column, texts
from calibrant.io.tables.dates import dates


def column(*cells):
    return pd.DataFrame({"x": list(cells)}, index=range(2, len(cells) + 2))


def test_columns_are_found_in_any_spelling():
    table = pd.DataFrame(columns=["Patient ID", "score", "Score"])
    assert find_column(table, "subject", "patient_id") == "Patient ID"
    assert find_column(table, "study") is None
    with pytest.raises(InputError, match="2 columns named 'score'"):
        find_column(table, "score")
    with pytest.raises(InputError, match="no column named 'study'"):
        require_column(table, "study")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["0.5", "-1e-3", "-inf"], [0.5, -0.001, -np.inf]),
        ([" 0.5", "\u22122", "+3 ", "(4)"], [0.5, -2, 3, -4]),
        (["0,5", "1,234", "1,5E-3"], [0.5, 1.234, 0.0015]),
        (["1,234.5", "1,234"], [1234.5, 1234]),
        (["1.234,5", "1.234"], [1234.5, 1234]),
        (["1 234,5", "12,3 %"], [1234.5, 0.123]),
        ([1, 2], [1, 2]),
    ],
)
def test_numbers_in_any_spelling(cells, expected):
    assert numbers(column(*cells), ["x"])[:, 0].tolist() == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "1,234"], "row 3: the comma may mark"),
        (["0.5", "0.25", "0,5"], "row 4: not a number"),
        (["1", "SECRET"], "row 3: not a number"),
        (["1", "2 3"], "row 3: not a number"),
        (["1", ""], "row 3: the number is empty"),
        (["1", "NaN"], "row 3: the number is empty"),
        ([1.0, np.nan], "row 3: the number is empty"),
    ],
)
def test_bad_numbers_name_the_row(cells, message):
    with pytest.raises(InputError, match=message) as raised:
        numbers(column(*cells), ["x"])
    assert "SECRET" not in str(raised.value)


def test_columns_share_one_decimal_mark():
    table = pd.DataFrame({"margin": ["0,822", "0,477"], "length": ["1.863", "349"]})
    assert numbers(table, ["margin", "length"]).tolist() == [[0.822, 1863], [0.477, 349]]


def test_empty_numbers_can_be_allowed():
    values = numbers(column("1", "", "N/A"), ["x"], allow_empty=True)
    np.testing.assert_array_equal(values[:, 0], [1, np.nan, np.nan])


@pytest.mark.parametrize(
    "cells",
    [["TRUE", "False"], ["yes", " No"], ["1.0", "0,0"], [1.0, 0.0], [True, False], [1, 0]],
)
def test_flags_in_any_spelling(cells):
    assert flags(column(*cells), "x").tolist() == [True, False]


@pytest.mark.parametrize("cell", ["", "0.5", "10", "-1", "maybe"])
def test_other_flags_name_the_row(cell):
    with pytest.raises(InputError, match="row 3"):
        flags(column("1", cell), "x")


def test_whole_floats_read_as_ids():
    assert texts(column(7.0, np.nan, 1.5), "x").tolist() == ["7", "", "1.5"]


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-02", "2024-03-25"],
        ["2024/1/2 08:00", "2024-03-25T23:59:59-05:00"],
        ["20240102", "20240325101500"],
        [20240102, 20240325],
        ["02.01.2024", "25.03.2024"],
        ["1/2/24 8:00 AM", "3/25/24"],
        ["2-Jan-24", "Monday, March 25, 2024"],
        ["45293", "45376.5"],
        [pd.Timestamp("2024-01-02"), pd.Timestamp("2024-03-25 10:00")],
    ],
)
def test_dates_in_any_spelling(cells):
    assert dates(column(*cells), "x").astype(str).tolist() == ["2024-01-02", "2024-03-25"]


def test_empty_dates():
    assert dates(column("", "n/a", "2180-05-06"), "x").isna().tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/01/2024", "01/02/2024"], "row 3: day and month could be in either order"),
        (["25/01/2024", "01/25/2024"], "not spelled like the rest"),
        (["2024-01-02", "2024-02-30"], "row 3: not a date"),
        (["2024-01-02", "March 2024"], "row 3: not a date"),
    ],
)
def test_doubtful_dates_name_the_row(cells, message):
    with pytest.raises(InputError, match=message):
        dates(column(*cells), "x")
