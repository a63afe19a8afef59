"""NLI logits among each study's samples, for a whole cohort."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path

import numpy as np
import pyarrow as pa

from calibrant.io.artifacts import parquet_writer
from calibrant.io.hashes import content_key, hash_model
from calibrant.models.nli import NliModel, check_folder, distinct_pairs, logit_matrix
from calibrant.models.text.batches import normalise
from calibrant.shards.job import Work
from calibrant.shards.run import Stream, compute
from calibrant.shards.text_jobs import Hardware, limit_kernel_caches, read_rows

SCHEMA = pa.schema([("study_id", pa.string()), ("logits", pa.list_(pa.float32()))])
STUDIES_PER_ROW_GROUP = 1024


@dataclass(frozen=True)
class NliJob:
    """A pair's result is four float32: its three logits, and 1 if it was cut."""

    folder: Path
    hardware: Hardware

    @property
    def device(self) -> str:
        return self.hardware.device

    def identity(self) -> str:
        code = ["models/nli.py", "shards/entailment.py"]
        return self.hardware.identity(hash_model(self.folder), code)

    def load(self) -> Work:
        limit_kernel_caches()
        model = NliModel.load(self.folder, self.device, self.hardware.precision)
        return lambda pairs: [row.tobytes() for row in np.column_stack(model.score(pairs))]


def compare_samples(
    samples: Path, model: Path, hardware: Hardware, store: Path, out: Path
) -> dict[str, int]:
    """Write each study's flattened logits (premise, hypothesis, 3), and return counts."""
    check_folder(model)
    results = compute(
        NliJob(model.absolute(), hardware),
        Stream(_pairs(samples)),
        (content_key(*pair) for pair in _pairs(samples)),
        store,
        hardware.shard_size,
        hardware.ray,
    )
    counts = Counter(studies=0, pairs=0, cut_pairs=0)
    studies = _studies(samples)
    with closing(results), parquet_writer(out, SCHEMA) as writer:
        while group := list(islice(studies, STUDIES_PER_ROW_GROUP)):
            matrices = []
            for _, texts in group:
                packed = b"".join(islice(results, len(distinct_pairs(texts))))
                rows = np.frombuffer(packed, np.float32).reshape(-1, 4)
                matrices.append(logit_matrix(texts, rows[:, :3]).ravel())
                counts.update(studies=1, pairs=len(rows), cut_pairs=int(rows[:, 3].sum()))
            writer.write_table(pa.table([[study for study, _ in group], matrices], schema=SCHEMA))
    return dict(counts)


def _studies(samples: Path) -> Iterator[tuple[str, list[str]]]:
    for study, rows in groupby(read_rows(samples, "study_id", "text"), itemgetter(0)):
        yield study, [normalise(text) for _, text in rows]


def _pairs(samples: Path) -> Iterator[tuple[str, str]]:
    return (pair for _, texts in _studies(samples) for pair in distinct_pairs(texts))
