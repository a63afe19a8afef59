"""Read a column whose cells each hold several texts."""

import ast
import re
import warnings
from typing import Any

import pandas as pd
import pyarrow as pa

from calibrant.io.tables.columns import refuse_cells, texts
from calibrant.io.tables.json_lines import decode

_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""", re.DOTALL)
_PRINTED = re.compile(rf"\[\s*+(?:(?:{_QUOTED.pattern})\s*+,?\s*+)++\]", re.DOTALL)
_OPENS = re.compile(r"""\[\s*["'\[{]|\{\s*["']""")


def lists(table: pd.DataFrame, column: str) -> list[list[str]]:
    """Each cell's stripped texts. A cell is a list of Parquet's, a list written as JSON or as
    pandas saves one, or else one plain text.

    Under a name in the singular, such as `answer`, [1, 2] is one text and not two.
    """
    cells, plural = table[column], column.lower().endswith("s")
    if isinstance(cells.dtype, pd.ArrowDtype) and pa.types.is_nested(cells.dtype.pyarrow_dtype):
        found = [_texts(cell or []) for cell in pa.array(cells).to_pylist()]
    else:
        found = [_texts(_parse(cell, plural)) for cell in texts(table, column).tolist()]
    bad = pd.Series([cell is None for cell in found])
    refuse_cells(table, column, bad, 'expected a text, or a whole list of texts like ["a", "b"]')
    return [cell for cell in found if cell is not None]


def _parse(cell: str, plural: bool) -> Any:
    if not _OPENS.match(cell) and cell != "[]" and not (plural and cell[:1] == "["):
        return [cell] if cell else []
    try:
        return decode(cell)
    except (ValueError, RecursionError):
        pass
    if not _PRINTED.fullmatch(cell):
        return None if _OPENS.match(cell) else [cell]
    try:  # One by one, since NumPy prints no commas, and Python would then join the texts.
        with warnings.catch_warnings(action="ignore"):
            return [ast.literal_eval(text) for text in _QUOTED.findall(cell)]
    except (SyntaxError, ValueError):
        return None


def _texts(items: Any) -> list[str] | None:
    if not isinstance(items, list) or any(isinstance(item, list | dict | tuple) for item in items):
        return None
    spelled = ("" if item is None else str(item) for item in items)
    return [text.encode(errors="replace").decode().strip() for text in spelled]
