"""Choose each study's draft, and compute its features from the samples alone."""

from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa

from calibrant.alignment.criterion import Criterion
from calibrant.alignment.stored import described_batches, drafting_of
from calibrant.io.artifacts import parquet_writer
from calibrant.tasks.settings import Params


def run(params: Params) -> None:
    data, criterion = Path("data"), Criterion(**params.criterion.model_dump())
    drafting = drafting_of(data, criterion, **params.features.model_dump())
    with ExitStack() as stack:
        writer = None
        for described in described_batches(data, drafting):
            table = pa.Table.from_pandas(described, preserve_index=False)
            writer = writer or stack.enter_context(
                parquet_writer(Path("data/features/features.parquet"), table.schema)
            )
            writer.write_table(table)
