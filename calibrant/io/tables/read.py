"""Read a user's table from delimited text, JSON Lines, a workbook or Parquet."""

import csv
import datetime
import gzip
import io
import os
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from calibrant.errors import InputError
from calibrant.io.tables import json_lines, sizes
from calibrant.io.tables.layout import HEAD_ROWS, expected_count, find_header, find_layout
from calibrant.limits import ROW_BYTES

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", *json_lines.SUFFIXES, *WORKBOOKS, *PARQUET)
FORMULA = r"'*[=+\-@\t\r]"
MAX_TEXT_BYTES = 2 << 30
_TOTALS = ("total", "totals", "grand total", "sum", "average")


def read_table(path: str | os.PathLike[str], expect: Sequence[str] = ()) -> pd.DataFrame:
    """Read CSV, TSV or JSON Lines (gzipped or not), a workbook or Parquet.

    Cells of text files and workbooks come back as typed, as strings, and "" where empty; Parquet
    keeps its types. The index is the row's number as a spreadsheet shows it. Title rows, empty
    rows and empty nameless columns are dropped. `expect` names columns that mark the header.
    """
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path} is not a file" if path.exists() else f"{path} does not exist")
    source = table_file(path) or path
    try:
        if source.suffix.lower() in PARQUET:
            table = _read_parquet(source)
        elif source.suffix.lower() in WORKBOOKS:
            table = _read_workbook(source, expect)
        elif source.name.lower().endswith(json_lines.SUFFIXES):
            table = json_lines.parse_lines(decode_text(_read_bytes(source)))
        else:
            table = _read_delimited(source, expect)
        _refuse_repeats(list(table.columns))
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None
    except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or "it is damaged, or not what its suffix says"
        raise InputError(f"{path.name} can't be read: {cause}") from None
    table.attrs["name"] = path.name
    return table


def table_file(path: Path) -> Path | None:
    """`path`, or what it links to, whichever has the suffix of a table."""
    named = (file for file in (path, path.resolve()) if file.name.lower().endswith(SUFFIXES))
    return next(named, None)


def _read_parquet(path: Path) -> pd.DataFrame:
    sizes.check_parquet(path)
    # Arrow's own types keep long integer ids exact in a column that also has gaps.
    table = pd.read_parquet(path, dtype_backend="pyarrow")
    table = table.reset_index(drop=not any(table.index.names))
    table.columns = pd.Index([str(name).strip() for name in table.columns])
    table.index = pd.RangeIndex(1, len(table) + 1)
    return table


def _read_workbook(path: Path, expect: Sequence[str]) -> pd.DataFrame:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        sizes.check_workbook(path)
        with CalamineWorkbook.from_path(path) as book:
            sheets = [
                book.get_sheet_by_name(sheet.name, load_merged_cells=False).to_python(
                    skip_empty_area=False
                )
                for sheet in book.sheets_metadata
                if sheet.visible == SheetVisibleEnum.Visible
            ]
    except (CalamineError, zipfile.BadZipFile, RuntimeError):
        raise InputError("it is damaged, protected by a password, or not a workbook") from None
    heads = [[[_cell_text(cell) for cell in row] for row in rows[:HEAD_ROWS]] for rows in sheets]
    headers = {
        at: find_header(head, expect)
        for at, head in enumerate(heads)
        if any(cell.strip() for row in head for cell in row)
    }
    if not headers:
        raise InputError("it is empty")
    counts = {at: expected_count(heads[at][row], expect) for at, row in headers.items()}
    chosen, *rivals = (at for at, count in counts.items() if count == max(counts.values()))
    if rivals and counts[chosen]:
        raise InputError(f"sheets {chosen + 1} and {rivals[0] + 1} both fit; keep one of them")
    rows = sheets[chosen][headers[chosen] :]
    cells = [pa.array([_cell_text(cell) for cell in column]) for column in zip(*rows, strict=True)]
    return _under_header(cells, np.arange(len(rows)) + headers[chosen] + 1)


def _cell_text(cell: object) -> str:
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return cell.isoformat() if isinstance(cell, datetime.date) else str(cell)


def decode_text(content: bytes) -> str:
    """UTF-8, or UTF-16 behind its mark, or else what Windows saves."""
    from bs4 import UnicodeDammit

    return UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def _read_delimited(path: Path, expect: Sequence[str]) -> pd.DataFrame:
    text = decode_text(_read_bytes(path))
    if "\0" in text:
        raise InputError("it holds binary data, and is not a table: save it as CSV (UTF-8) or xlsx")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if not text or text.isspace():
        raise InputError("it is empty")
    separator, header, width = find_layout(text, expect)
    try:
        cells, numbers = _split(text, separator, header, width)
    except csv.Error:
        raise InputError(sizes.LONG_CELL) from None
    except pa.ArrowInvalid as error:
        if "straddl" in str(error):  # Arrow's word for a row that is longer than its block
            raise InputError(sizes.LONG_ROW) from None
        raise
    if "'" in text:
        cells = [pc.replace_substring_regex(column, f"^'({FORMULA})", r"\1") for column in cells]
    return _under_header(cells, numbers)


def _read_bytes(path: Path) -> bytes:
    if path.stat().st_size <= MAX_TEXT_BYTES:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            if sizes.text_size(file, path, MAX_TEXT_BYTES) <= MAX_TEXT_BYTES:
                file.seek(0)
                return file.read()
    raise InputError(f"it holds over {MAX_TEXT_BYTES >> 30} GB of text; save it as Parquet")


def _split(text: str, separator: str, header: int, width: int) -> tuple[list[pa.Array], np.ndarray]:
    """The columns of cells from the header down, and each row's number."""
    ragged: dict[int, str] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged[row.number] = row.text
        return "skip"

    names = [str(at) for at in range(width)]
    # Arrow lets an unclosed quote swallow the rest of the file; it swallows this row too.
    last_row = "\0" + separator * (width - 1)
    data = f"{text}\n{last_row}\n".encode()
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(
            column_names=names, use_threads=False, block_size=min(len(data) + 1, ROW_BYTES)
        ),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    total = len(table) + len(ragged)
    if total in ragged or table[0][-1].as_py() != "\0":
        raise InputError(f"row {total} opens a quotation mark that is never closed")
    numbers = np.delete(np.arange(1, total + 1), np.array(list(ragged), dtype=int) - 1)
    ragged = {number: row for number, row in ragged.items() if number > header}
    if ragged:
        rows = [_fit(row, number, separator, width) for number, row in ragged.items()]
        table = pa.concat_tables([table, pa.table(list(zip(*rows, strict=True)), names=names)])
        numbers = np.concatenate([numbers, list(ragged)])
        table, numbers = table.take(np.argsort(numbers)), np.sort(numbers)
    first = int(np.searchsorted(numbers, header + 1))
    return table[first:-1].columns, numbers[first:-1]


def _fit(row: str, number: int, separator: str, width: int) -> list[str]:
    """Pad a short row, as some programs drop empty cells at the end; refuse a long one."""
    cells = next(csv.reader(io.StringIO(row), delimiter=separator), [])
    if any(cell.strip() for cell in cells[width:]):
        raise InputError(
            f"row {number} has {len(cells)} cells, but the header has {width}; "
            f"put quotation marks around cells that contain {separator!r}"
        )
    return (cells + [""] * width)[:width]


def _under_header(cells: list[pa.Array], numbers: np.ndarray) -> pd.DataFrame:
    """Name the columns by their first cell; drop empty rows and repeats of the header."""
    sizes.refuse_long_cells(cells, numbers)
    names = [column[0].as_py().strip() for column in cells]
    kept = {
        at: name or f"column {at + 1}"
        for at, name in enumerate(names)
        if name or pc.any(pc.not_equal(pc.utf8_trim_whitespace(cells[at]), "")).as_py()
    }
    table = pa.table([cells[at] for at in kept], names=[str(at) for at in kept])
    filled = np.ones(len(table), bool)
    for unwanted in ([""] * len(kept), [names[at] for at in kept]):
        filled[_rows_equal_to(table, unwanted)] = False
    frame = table.filter(filled).to_pandas()
    frame.columns = pd.Index(list(kept.values()))
    frame.index = pd.Index(numbers[filled])
    if len(frame) and frame.iloc[-1, 0].strip(" :").lower() in _TOTALS:
        raise InputError(f"row {frame.index[-1]} holds totals; remove it")
    return frame


def _rows_equal_to(table: pa.Table, values: list[str]) -> np.ndarray:
    rows = np.arange(len(table))
    for column, value in zip(table.columns, values, strict=True):
        cells = column if len(rows) == len(table) else column.take(rows)
        rows = rows[np.asarray(pc.equal(pc.utf8_trim_whitespace(cells), value), dtype=bool)]
        if not len(rows):
            break
    return rows


def _refuse_repeats(names: list[str]) -> None:
    first: dict[str, int] = {}
    for at, name in enumerate(names):
        if first.setdefault(name, at) != at:
            raise InputError(f"columns {first[name] + 1} and {at + 1} have the same name")
