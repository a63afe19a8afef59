"""JSON Lines as a table: an object on each line, whose keys name the columns."""

import json
from typing import Any

import pandas as pd

from calibrant import limits
from calibrant.errors import InputError
from calibrant.io.tables.sizes import LONG_CELL

SUFFIXES = (".jsonl", ".jsonl.gz", ".ndjson", ".ndjson.gz")
# Numbers stay as they were written, so a long id is exact and the answer 1.50 keeps its zero.
decode = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None).decode


def parse_lines(text: str) -> pd.DataFrame:
    """Cells are strings, as in a CSV file: "" for null or no key, and JSON for a list or object."""
    lines = enumerate(text.split("\n"), 1)  # `splitlines` would also split inside strings
    rows = {number: _row(line, number) for number, line in lines if line.strip()}
    names = list(dict.fromkeys(name for row in rows.values() for name in row))
    if not names:
        raise InputError("it is empty")
    if len(names) * len(rows) > limits.SHEET_CELLS:
        raise InputError(f"its lines and keys span over the limit of {limits.SHEET_CELLS:,} cells")
    columns = {name: [row.get(name, "") for row in rows.values()] for name in names}
    return pd.DataFrame(columns, index=list(rows), dtype="str")


def _row(line: str, number: int) -> dict[str, str]:
    try:
        record = decode(line)
        if not isinstance(record, dict):
            raise ValueError
        row = {_whole(name).strip(): _whole(_cell(value)) for name, value in record.items()}
    except (ValueError, RecursionError):
        raise InputError(
            f"line {number} is not one whole JSON object: it is cut off, or not JSON Lines"
        ) from None
    if any(len(cell.encode()) > limits.CELL_BYTES for cell in row.values()):
        raise InputError(f"line {number}: {LONG_CELL}")
    return row


def _cell(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def _whole(text: str) -> str:
    """JSON can hold half of a character, as where a model was cut off; UTF-8 can't."""
    return text if text.isascii() else text.encode(errors="replace").decode()
