"""Stage outputs: Parquet and JSON that carry their format's version, and plain metrics."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from calibrant.io.atomic import write_whole
from calibrant.io.formats import FORMATS, check_format

_FORMAT_KEY = b"calibrant.format"


def parquet_writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    """For a table written piece by piece; use it as a context manager."""
    path.parent.mkdir(parents=True, exist_ok=True)
    stamped = schema.with_metadata({_FORMAT_KEY: str(FORMATS["artifact"])})
    return pq.ParquetWriter(path, stamped, compression="zstd")


def open_parquet(path: Path) -> pq.ParquetFile:
    """For a table read piece by piece."""
    file = pq.ParquetFile(path)
    check_format("artifact", int((file.schema_arrow.metadata or {}).get(_FORMAT_KEY, 0)), path)
    return file


def write_parquet(table: pd.DataFrame | pa.Table, path: Path) -> None:
    if isinstance(table, pd.DataFrame):
        table = pa.Table.from_pandas(table, preserve_index=False)
    with parquet_writer(path, table.schema) as writer:
        writer.write_table(table)


def read_parquet(path: Path, columns: Sequence[str] | None = None) -> pd.DataFrame:
    with open_parquet(path) as file:
        return file.read(columns).to_pandas()


def read_batches(
    path: Path, rows: int = 8192, columns: Sequence[str] | None = None
) -> Iterator[pa.Table]:
    """Exactly `rows` at a time, but for the last: Arrow may cut a batch short at a row group."""
    with open_parquet(path) as file:
        held = None
        for batch in file.iter_batches(rows, columns=columns, use_threads=False):
            new = pa.Table.from_batches([batch])
            held = pa.concat_tables([held, new]) if held else new
            if len(held) >= rows:
                yield held[:rows]
                held = held[rows:]
        if held:
            yield held


def read_rows(path: Path, *columns: str) -> Iterator[tuple[Any, ...]]:
    for batch in read_batches(path, columns=columns):
        yield from zip(*(batch[name].to_pylist() for name in columns), strict=True)


def write_json(content: Mapping[str, Any], path: Path, kind: str = "artifact") -> None:
    write_metrics({"format": FORMATS[kind], **content}, path)


def read_json(path: Path) -> dict[str, Any]:
    return read_versioned(path, "artifact")[0]


def read_versioned(path: Path, kind: str) -> tuple[dict[str, Any], int]:
    """For a format that has changed: the file's content, and the version that it is in."""
    content = json.loads(path.read_bytes())
    return content, check_format(kind, content.pop("format", 0), path)


def write_metrics(metrics: Mapping[str, Any], path: Path) -> None:
    """Aggregates for `dvc metrics show`. NumPy values become plain ones; give None for NaN."""
    text = json.dumps(metrics, indent=2, allow_nan=False, default=lambda value: value.tolist())
    write_whole(path, text + "\n")
