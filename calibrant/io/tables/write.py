"""Write a table for a user, so that its text stays text in a spreadsheet."""

import gzip
import os
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from calibrant.errors import InputError
from calibrant.io.atomic import replacing
from calibrant.io.tables.read import FORMULA, PARQUET

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_SIGNED_NUMBER = r"^[+-](\d[\d.,]*|[.,]\d+|(?i:inf|infinity))([eE][+-]?\d+)?%?$"
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 1_048_575, 16_384, 32_767
_BLOCK_CELLS = 1_000_000


def output_format(path: str | os.PathLike[str]) -> str:
    """The suffix that decides how `path` is written. Call it early to fail before long work."""
    name = Path(path).name.lower()
    for suffix in (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".xlsx", *PARQUET):
        if name.endswith(suffix):
            return suffix
    raise InputError(f"{Path(path).name} must end in .csv, .tsv, .csv.gz, .xlsx or .parquet")


def write_table(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write a table without its index, whole or not at all, in the format of its suffix.

    In CSV and TSV a cell that a spreadsheet would run as a formula gets a leading apostrophe,
    which `read_table` removes.
    """
    suffix = output_format(path)
    try:
        with replacing(Path(path)) as partial:
            if suffix in PARQUET:
                table.to_parquet(partial, index=False)
            elif suffix == ".xlsx":
                _write_workbook(table, partial)
            else:
                _write_delimited(table, partial, suffix)
    except OSError as error:
        raise InputError(f"{path} can't be written: {error.strerror or 'I/O error'}") from None


def _write_delimited(table: pd.DataFrame, path: Path, suffix: str) -> None:
    separator = _SEPARATORS[suffix.removesuffix(".gz")]
    header = _escaped(pd.Series(table.columns, dtype="str")).to_pylist()
    step = max(1, _BLOCK_CELLS // len(header))
    with path.open("wb") as file:
        out = gzip.GzipFile("", "wb", 4, file, mtime=0) if suffix.endswith(".gz") else file
        with out:
            out.write((separator.join(header) + "\n").encode())
            for start in range(0, len(table), step):
                cells = [_escaped(cells) for _, cells in table.iloc[start : start + step].items()]
                lines = pc.binary_join_element_wise(*cells, separator)
                out.write(("\n".join(lines.to_pylist()) + "\n").encode())


def _escaped(column: pd.Series) -> pa.Array:
    numeric = pd.api.types.is_numeric_dtype(column)
    cells = pa.array(column if numeric else column.astype("str").where(column.notna(), ""))
    cells = pc.fill_null(pc.cast(cells, pa.string()), "")
    # Other separators are quoted too: a spreadsheet may split on them, and find a formula behind.
    special = '[",;\t\r\n]'
    if numeric or not pc.any(pc.match_substring_regex(cells, f"^{FORMULA}|{special}")).as_py():
        return cells
    formula = pc.and_not(
        pc.match_substring_regex(cells, f"^{FORMULA}"),
        pc.match_substring_regex(cells, _SIGNED_NUMBER),
    )
    cells = pc.if_else(formula, pc.binary_join_element_wise("'", cells, ""), cells)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(cells, special), quoted, cells)


def _write_workbook(table: pd.DataFrame, path: Path) -> None:
    import xlsxwriter

    if len(table) > _SHEET_ROWS or table.shape[1] > _SHEET_COLUMNS:
        raise InputError("the table is larger than a sheet can be: write CSV or Parquet")
    options = {
        "strings_to_formulas": False,
        "strings_to_urls": False,
        # Otherwise the cells pass through the system's temporary folder.
        "in_memory": True,
    }
    with path.open("wb") as file, xlsxwriter.Workbook(file, options) as book:
        sheet = book.add_worksheet()
        for at, (name, column) in enumerate(table.items()):
            sheet.write_string(0, at, str(name))
            for row, cell in zip(*_filled(column), strict=True):
                if isinstance(cell, int | float) and abs(cell) < 1e15:
                    sheet.write(row, at, cell)
                elif len(str(cell)) <= _CELL_CHARACTERS:
                    sheet.write_string(row, at, str(cell))
                else:
                    raise InputError(f"row {row + 1} is too long for a sheet: write CSV or Parquet")


def _filled(column: pd.Series) -> tuple[list[int], list[object]]:
    """Sheet rows and values of the cells that are not empty."""
    present = column.notna().to_numpy()
    return (present.nonzero()[0] + 1).tolist(), column[present].tolist()
