"""Find a table's header and separator among its first rows."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from calibrant.errors import InputError
from calibrant.limits import CELL_BYTES

HEAD_ROWS = 60
_HEAD_CHARACTERS = 4_000_000
_SEPARATORS = (",", "\t", ";", "|")
_DECLARATION = re.compile(r'"?sep=(.)"?[,;]*\n', re.IGNORECASE)

csv.field_size_limit(max(csv.field_size_limit(), CELL_BYTES))


def name_key(name: object) -> str:
    """Reduce a column name to what identifies it: not its case, spaces, underscores or hyphens."""
    return re.sub(r"[\W_]+", "", str(name)).casefold()


def expected_count(row: Iterable[str], expect: Iterable[str]) -> int:
    """How many of the expected column names a row holds."""
    return len({name_key(cell) for cell in row} & {name_key(name) for name in expect})


def find_header(rows: Sequence[Sequence[str]], expect: Sequence[str]) -> int:
    """Position of the first row with the most expected names, else the first that is no title."""
    counts = [expected_count(row, expect) for row in rows]
    if max(counts) > 0:
        return counts.index(max(counts))
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    usual = max(1, sorted(filled)[len(filled) * 2 // 3])
    # pandas and R leave the header over their row labels empty.
    nameless = [count > 1 and not row[0].strip() for row, count in zip(rows, filled, strict=True)]
    return next(at for at, count in enumerate(filled) if count + nameless[at] >= usual)


def find_layout(text: str, expect: Sequence[str]) -> tuple[str, int, int]:
    """The separator, the header's position and its width, for text that is not blank."""
    declared = _DECLARATION.match(text)
    best: tuple[tuple[int, bool, float, int], str, int, int] | None = None
    for separator in [declared[1]] if declared else _SEPARATORS:
        rows = _first_rows(text, separator)
        if declared and rows:
            rows[0] = []
        if not any(cell.strip() for row in rows for cell in row):
            continue
        header = find_header(rows, expect)
        width = len(rows[header])
        body = [row for row in rows[header:] if row]
        regular = sum(len(row) == width for row in body) / len(body)
        merit = (expected_count(rows[header], expect), width > 1, regular, width)
        if best is None or merit > best[0]:
            best = (merit, separator, header, width)
    if best is None:
        raise InputError(f"its first {HEAD_ROWS} rows hold no header")
    return best[1:]


def _first_rows(text: str, separator: str) -> list[list[str]]:
    reader = csv.reader(io.StringIO(text[:_HEAD_CHARACTERS]), delimiter=separator)
    rows: list[list[str]] = []
    # Under the wrong separator one quote can swallow the file; the rows before it decide.
    with suppress(csv.Error):
        rows.extend(itertools.islice(reader, HEAD_ROWS))
    return rows
