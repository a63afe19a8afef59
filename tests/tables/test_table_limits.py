import gzip
import subprocess
import sys
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from calibrant.errors import InputError
from calibrant.io.tables.read import read_table
from calibrant.limits import CELL_BYTES

# The cap is on top of what the imports take, and is less than one copy of the largest input.
READ_UNDER_A_CAP = """
import resource, sys
import psutil, python_calamine
from calibrant.errors import InputError
from calibrant.io.tables.read import read_table

read_table(sys.argv[1])
room = psutil.Process().memory_info().data + 90_000_000
resource.setrlimit(resource.RLIMIT_DATA, (room, room))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
for path in sys.argv[2:]:
    try:
        read_table(path)
    except InputError as error:
        print(error)
"""


def workbook(path, text):
    """Spreadsheet libraries cut a long cell short, so it is put in afterwards."""
    book = openpyxl.Workbook()
    for row in (["id", "note"], ["1", "HERE"]):
        book.active.append(row)
    book.save(path.with_suffix(".zip"))
    with (
        zipfile.ZipFile(path.with_suffix(".zip")) as old,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"HERE", text.encode()))


def saved(path, text):
    if path.suffix == ".xlsx":
        workbook(path, text)
    elif path.suffix == ".parquet":
        pd.DataFrame({"id": ["1"], "note": [text]}).to_parquet(path, compression="zstd")
    else:
        pack = gzip.compress if path.suffix == ".gz" else bytes
        path.write_bytes(pack(f'id,note\n1,"{text}"\n'.encode()))
    return path


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
def test_vast_tables_are_refused_under_a_cap_on_memory_and_time(tmp_path):
    names = ["t.csv", "t.csv.gz", "t.xlsx", "t.parquet"]
    paths = [saved(tmp_path / name, "x" * 100_000_000) for name in names]
    paths += [tmp_path / "rows.csv.gz", tmp_path / "far.xlsx", tmp_path / "repeats.parquet"]
    paths[-3].write_bytes(gzip.compress(b"1,2\n" * 1_000_000) * 250)
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1000000"] = "id"
    book.save(paths[-2])
    repeats = pa.DictionaryArray.from_arrays([0] * 50_000, ["x" * 100_000])
    pq.write_table(pa.table({"note": repeats}), paths[-1], store_schema=False)

    line = [sys.executable, "-c", READ_UNDER_A_CAP, saved(tmp_path / "ok.parquet", "x"), *paths]
    result = subprocess.run(line, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    said = result.stdout.splitlines()
    paths[0].unlink()
    limits = [*["1,000,000 bytes"] * 4, "200 times", "50,000,000 cells", "200 times"]
    for message, limit in zip(said, limits, strict=True):
        assert f"limit of {limit}" in message


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.xlsx", "t.parquet"])
def test_the_limit_on_a_cell_is_exact(tmp_path, name):
    assert len(read_table(saved(tmp_path / name, "x" * CELL_BYTES))["note"].iloc[0]) == CELL_BYTES
    with pytest.raises(InputError, match="limit of 1,000,000 bytes"):
        read_table(saved(tmp_path / name, "x" * (CELL_BYTES + 1)))


@pytest.mark.parametrize(("lines", "end"), [(8_000_000, ",c"), (400_000, "")])
def test_a_long_cell_with_line_breaks_or_in_a_short_row(tmp_path, lines, end):
    (tmp_path / "t.csv").write_text('id,note,more\n1,"' + "a, b\n" * lines + f'"{end}\n')
    with pytest.raises(InputError, match="limit of 1,000,000 bytes"):
        read_table(tmp_path / "t.csv", ["id"])
