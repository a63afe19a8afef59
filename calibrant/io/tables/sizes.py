"""Refuse a table that is past the limits, before it is unpacked into memory."""

import re
import zipfile
from collections.abc import Iterable
from io import BufferedIOBase
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from calibrant import limits
from calibrant.errors import InputError

BLOCK = 1 << 20
LONG_CELL = f"a cell is over the limit of {limits.CELL_BYTES:,} bytes"
LONG_ROW = (
    f"{LONG_CELL}, or a row over that of {limits.ROW_BYTES:,}, or a quotation mark is never closed"
)
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]{1,3})(\d{1,9})"[^<>/]*>')


def text_size(file: BufferedIOBase, path: Path, most: int) -> int:
    """The unpacked size of a text file, counted no further than just past `most`."""
    total = line = 0
    while total <= most and (block := file.read(BLOCK)):
        total += len(block)
        line = 0 if b"\n" in block or b"\r" in block else line + len(block)
        if line > limits.ROW_BYTES:
            raise InputError(LONG_ROW)
        _refuse_unpacking(total, path)
    return total


def refuse_long_cells(columns: Iterable[pa.Array], numbers: np.ndarray) -> None:
    """`numbers` has each row's number."""
    for at, column in enumerate(columns):
        if column.nbytes > limits.CELL_BYTES:
            long = np.asarray(pc.binary_length(column)) > limits.CELL_BYTES
            if long.any():
                raise InputError(f"column {at + 1}, row {numbers[long.argmax()]}: {LONG_CELL}")


def check_workbook(path: Path) -> None:
    if not zipfile.is_zipfile(path):
        return  # .xls is not compressed
    with zipfile.ZipFile(path) as book:
        _refuse_unpacking(sum(member.file_size for member in book.infolist()), path)
        for member in book.infolist():
            # Reading each to its end also shows that it is no longer than it says.
            with book.open(member) as file:
                if _extent(file) > limits.SHEET_CELLS:
                    raise InputError(
                        f"a sheet spans more than the limit of {limits.SHEET_CELLS:,} cells; "
                        "delete stray cells far from the table, or save it as CSV"
                    )


def check_parquet(path: Path) -> None:
    layout = pq.read_metadata(path)
    groups = map(layout.row_group, range(layout.num_row_groups))
    chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
    _refuse_unpacking(sum(max(c.total_uncompressed_size, c.num_values) for c in chunks), path)
    names = [column.path for column in layout.schema if column.physical_type == "BYTE_ARRAY"]
    total = 0
    with pq.ParquetFile(path, read_dictionary=names) as file:
        for batch in file.iter_batches(columns=names) if names else ():
            total += sum(map(_text_bytes, batch.columns))
            _refuse_unpacking(total, path, limits.REPEATED_TEXT_BYTES)


def _refuse_unpacking(size: int, path: Path, least: int = limits.SMALL_TABLE_BYTES) -> None:
    if size > least and size > limits.UNPACKING * path.stat().st_size:
        raise InputError(
            f"it unpacks to more than the limit of {limits.UNPACKING} times its size: save it as "
            f"plain CSV, with no cell over the limit of {limits.CELL_BYTES:,} bytes"
        )


def _text_bytes(column: pa.Array) -> int:
    """The size of a column once each cell holds its own text."""
    if not pa.types.is_dictionary(column.type):
        return column.nbytes
    lengths = pc.binary_length(column.dictionary).take(column.indices)
    if (pc.max(lengths).as_py() or 0) > limits.CELL_BYTES:
        raise InputError(LONG_CELL)
    return pc.sum(lengths).as_py() or 0


def _extent(sheet: IO[bytes]) -> int:
    """How many cells lie between A1 and the last row and column that hold anything."""
    rows, columns, block = 0, 0, b""
    while more := sheet.read(BLOCK):
        block = block[-200:] + more  # a tag may lie across two blocks
        if cells := _FILLED_CELL.findall(block):
            letters, digits = map(set, zip(*cells, strict=True))
            rows = max(rows, *map(int, digits))
            columns = max(columns, *map(_column_number, letters))
    return rows * columns


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**at for at, letter in enumerate(reversed(letters)))
