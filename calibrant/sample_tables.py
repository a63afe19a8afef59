"""The generator's results as Parquet tables, written in flat memory."""

from collections import Counter
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import pyarrow as pa

from calibrant.io.artifacts import parquet_writer, write_parquet
from calibrant.models.vit_gpt2.generator import Generated

SAMPLES = pa.schema(
    {
        "study_id": pa.string(),
        "sample": pa.int32(),
        "text": pa.string(),
        "log_likelihood": pa.float64(),
        "n_tokens": pa.int32(),  # the terms of the likelihood, so with the end token
        "finished": pa.bool_(),
    }
)
EMBEDDINGS = pa.schema(
    {"study_id": pa.string(), "embedding": pa.list_(pa.float32()), "spread": pa.list_(pa.float32())}
)
STUDIES_PER_GROUP = 1024


def write_tables(results: Iterable[tuple[str, Generated]], folder: Path) -> dict[str, int]:
    """Write samples.parquet and embeddings.parquet for (study id, result) pairs; return counts."""
    counts, pairs = Counter[str](), iter(results)
    with (
        parquet_writer(folder / "samples.parquet", SAMPLES) as samples,
        parquet_writer(folder / "embeddings.parquet", EMBEDDINGS) as embeddings,
    ):
        while group := list(islice(pairs, STUDIES_PER_GROUP)):
            rows = [
                (study, number, one.text, one.log_likelihood, len(one.tokens), one.finished)
                for study, result in group
                for number, one in enumerate(result.samples)
            ]
            columns = dict(zip(SAMPLES.names, zip(*rows, strict=True), strict=True))
            samples.write_table(pa.table(columns, schema=SAMPLES))
            embeddings.write_table(_pooled(group))
            counts.update(
                studies=len(group),
                samples=len(rows),
                tokens=sum(columns["n_tokens"]),
                unfinished_samples=columns["finished"].count(False),
                empty_samples=sum(not text.strip() for text in columns["text"]),
            )
    return dict(counts)


def write_embeddings(study_ids: list[str], results: Iterable[Generated], folder: Path) -> None:
    """embeddings.parquet alone, for few enough studies to hold in memory."""
    write_parquet(_pooled(zip(study_ids, results, strict=True)), folder / "embeddings.parquet")


def _pooled(results: Iterable[tuple[str, Generated]]) -> pa.Table:
    rows = ((study, result.embedding, result.spread) for study, result in results)
    return pa.table(list(map(list, zip(*rows, strict=True))), schema=EMBEDDINGS)
