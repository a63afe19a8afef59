import datetime
import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from calibrant.errors import InputError
from calibrant.io.tables.columns import texts
from calibrant.io.tables.read import read_table
from calibrant.io.tables.write import write_table

CLEAN = 'id,score,note\n007,0.5,"café, noir"\n=1+1,1e-3,\n'
CELLS = {"id": ["007", "=1+1"], "score": ["0.5", "1e-3"], "note": ["café, noir", ""]}
SEMICOLONS = "id;score;note\n007;0.5;café, noir\n=1+1;1e-3;\n"

SAVED_AS = {
    "clean": CLEAN.encode(),
    "excel utf-8": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "excel windows": SEMICOLONS.encode("cp1252"),
    "excel unicode": SEMICOLONS.replace(";", "\t").encode("utf-16"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "declared separator": ("sep=;\n" + SEMICOLONS).encode(),
    "title": ("Scores, as exported\n\n" + CLEAN).encode(),
    "padded title": ("Scores;;\n;;\n" + SEMICOLONS).encode(),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n").encode(),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()).encode(),
    "short last row": CLEAN.removesuffix(",\n").encode(),
    "header again": CLEAN.replace("=1+1", "id,score,note\n=1+1").encode(),
}


def saved(tmp_path, content, name="table.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


@pytest.mark.parametrize("expect", [(), ("SCORE",)])
@pytest.mark.parametrize("form", SAVED_AS)
def test_every_way_of_saving_gives_the_same_cells(tmp_path, form, expect):
    assert read_table(saved(tmp_path, SAVED_AS[form]), expect).to_dict("list") == CELLS


def test_gzip_and_a_link_without_a_suffix(tmp_path):
    (tmp_path / "link").symlink_to(saved(tmp_path, gzip.compress(CLEAN.encode()), "t.CSV.GZ"))
    assert read_table(tmp_path / "link").to_dict("list") == CELLS


def test_rows_are_numbered_as_in_a_spreadsheet(tmp_path):
    table = read_table(saved(tmp_path, 'Title\n\na,b\n1,"two\nlines"\n\n3\n5,6\n'), ["a"])
    assert table.index.tolist() == [4, 6, 7]
    assert table["a"].tolist() == ["1", "3", "5"]


def test_one_column_with_decimal_commas(tmp_path):
    table = read_table(saved(tmp_path, "score\n0,5\n0,25\n"), ["score"])
    assert table["score"].tolist() == ["0,5", "0,25"]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "t.csv", "empty"),
        ("a,b\n1,2\n3,4,SECRET\n5,6\n", "t.csv", "row 3 has 3 cells"),
        ('a,b\n1,2\n3,"SECRET\n5,6\n', "t.csv", "row 3 opens a quotation"),
        ('a,b\n1,2\n"SECRET,4\n5,6\n', "t.csv", "row 3 opens a quotation"),
        ("a,b\nx,2\nTotal,2\n", "t.csv", "row 3 holds totals"),
        ("a,b,a\n1,2,3\n", "t.csv", "columns 1 and 3"),
        (b"PK\x03\x04\0\0SECRET", "t.csv", "not a table"),
        (CLEAN, "t.parquet", "damaged"),
        (CLEAN, "t.xlsx", "damaged"),
        (gzip.compress(CLEAN.encode())[:-9], "t.csv.gz", "damaged"),
    ],
)
def test_a_broken_file_names_its_fault_and_no_cell(tmp_path, content, name, message):
    with pytest.raises(InputError, match=message) as raised:
        read_table(saved(tmp_path, content, name), ["a"])
    assert name in str(raised.value) and "SECRET" not in str(raised.value)


@pytest.mark.parametrize(("name", "pack"), [("t.csv", bytes), ("t.csv.gz", gzip.compress)])
def test_text_past_the_limit_is_refused(tmp_path, monkeypatch, name, pack):
    monkeypatch.setattr("calibrant.io.tables.read.MAX_TEXT_BYTES", 1 << 20)
    with pytest.raises(InputError, match="save it as Parquet"):
        read_table(saved(tmp_path, pack(b"a,b\n" + b"1,2\n" * 300_000), name))


def test_a_workbook_with_a_cover_sheet_and_typed_cells(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet()
    for row in [["Title"], [], ["id", "day", "ok"], [7, datetime.date(2024, 1, 2), True]]:
        sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx", ["id"])
    assert table.to_dict("index") == {4: {"id": "7", "day": "2024-01-02", "ok": "TRUE"}}
    book.copy_worksheet(sheet)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="sheets 2 and 3"):
        read_table(tmp_path / "t.xlsx", ["id"])


def test_long_parquet_ids_stay_exact_beside_a_gap(tmp_path):
    write_table(pd.DataFrame({"id": pd.array([2**60 + 1, None], "Int64")}), tmp_path / "t.parquet")
    assert texts(read_table(tmp_path / "t.parquet"), "id").tolist() == [str(2**60 + 1), ""]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "csv.gz", "xlsx", "parquet"])
def test_ids_come_back_as_typed(tmp_path, suffix):
    ids = ["007", "=1+1", "'=1", "@x", "-5", "+1-2", "{=1}", "NA", " a ", 'a"b', "a\nb", "1E5"]
    write_table(pd.DataFrame({"=id": ids, "n": np.arange(len(ids)) / 4}), tmp_path / f"t.{suffix}")
    table = read_table(tmp_path / f"t.{suffix}")
    assert table["=id"].tolist() == ids
    assert table["n"].astype(float).tolist() == [n / 4 for n in range(len(ids))]


def test_a_formula_stays_text_in_a_spreadsheet(tmp_path):
    table = pd.DataFrame({"id": ["=1+1", "-2", "x;=1"], "n": [-1.5, 2, np.nan]})
    write_table(table, tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text() == 'id,n\n\'=1+1,-1.5\n-2,2\n"x;=1",\n'
    write_table(table, tmp_path / "t.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "t.xlsx").active
    assert [cell.data_type for cell in sheet[2]] == ["s", "n"]


@given(st.lists(st.text("ab1,;\t|\"'\n =+-@é中µ°€™", max_size=8), min_size=1, max_size=6))
def test_any_text_survives_a_csv(tmp_path_factory, cells):
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    write_table(pd.DataFrame({"row": range(len(cells)), "text": cells}), path)
    assert read_table(path, ["row", "text"])["text"].tolist() == cells


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = saved(tmp_path, "old", "t.xlsx")
    with pytest.raises(InputError, match="row 2 is too long"):
        write_table(pd.DataFrame({"text": ["x" * 40_000]}), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
