"""Labels of every sample and every reference, for a whole cohort."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from calibrant.cohorts.labels import read_label_table
from calibrant.conditions import CONDITIONS
from calibrant.io.artifacts import parquet_writer, write_parquet
from calibrant.io.hashes import content_key, hash_model
from calibrant.models.labeler import Labeler
from calibrant.models.labeler.agreement import agreement
from calibrant.models.labeler.folder import read_record
from calibrant.models.text.batches import normalise
from calibrant.shards.job import Work
from calibrant.shards.run import Stream, compute
from calibrant.shards.text_jobs import Hardware, limit_kernel_caches, read_batches, read_rows

_CLASSES = [(name, pa.int8()) for name in CONDITIONS]
SAMPLES = pa.schema([("study_id", pa.string()), ("sample", pa.int32()), *_CLASSES])
REFERENCES = pa.schema([("study_id", pa.string()), *_CLASSES])

References = Literal["auto", "table", "labeler"]


@dataclass(frozen=True)
class LabelJob:
    """A text's result is a byte for each condition's class, and then 1 if it was cut."""

    folder: Path
    checkpoint: Path | None
    hardware: Hardware

    @property
    def device(self) -> str:
        return self.hardware.device

    def identity(self) -> str:
        models = ["labeler", "labeler_network", "labeler_sentences"]
        code = [*(f"models/{name}.py" for name in models), "shards/labelling.py"]
        return self.hardware.identity(hash_model(self.folder), code)

    def load(self) -> Work:
        limit_kernel_caches()
        labeler = Labeler.load(self.folder, self.checkpoint, self.device, self.hardware.precision)
        return lambda texts: [row.tobytes() for row in np.column_stack(labeler.label(texts))]


def label_cohort(
    job: LabelJob,
    samples: Path,
    studies: Path,
    store: Path,
    out: Path,
    references: References = "auto",
) -> dict[str, Any]:
    """Write samples.parquet and references.parquet in `out`, and return the labeler's metrics.

    `studies` holds the held-out studies, of which those with samples get a reference's row.
    `references` says when that row is the cohort's own, and not the labeler's.
    """
    table = read_label_table(studies, "study_id")
    in_part = (table["labelled"] & (table["labelled_section"] != "")).to_numpy()
    sections = table["labelled_section"][in_part]
    results = compute(
        job,
        Stream(_texts(samples, studies, sections)),
        map(content_key, _texts(samples, studies, sections)),
        store,
        job.hardware.shard_size,
        job.hardware.ray,
    )
    with closing(results):
        whole, cut_references = _take(results, len(table))
        compared = whole.copy()  # the labeler's reading of the text that the table describes
        compared[in_part], _ = _take(results, len(sections))
        sampled, cut_samples = _write_samples(results, samples, out / "samples.parquet")
    truth, labelled = table[list(CONDITIONS)].to_numpy(np.int8), table["labelled"].to_numpy()
    kept, by_people = table["study_id"].isin(sampled).to_numpy(), _by_people(table, references)
    classes = np.where(by_people[:, None], truth, whole)
    columns = [table["study_id"][kept].tolist(), *classes[kept].T]
    write_parquet(pa.table(columns, schema=REFERENCES), out / "references.parquet")

    record = read_record(job.folder)
    return {
        "weights": record.weights,
        "references": int(kept.sum()),
        "references_by_people": int(by_people[kept].sum()),
        "cut_texts": cut_references + cut_samples,
        **agreement(compared[labelled], truth[labelled], record.unlearned),
    }


def _by_people(table: pd.DataFrame, references: References) -> np.ndarray:
    """Which studies are judged by the cohort's own labels."""
    trusted = {"auto": table["by_people"], "table": True, "labeler": False}[references]
    return (table["labelled"] & trusted).to_numpy()


def _write_samples(results: Iterator[bytes], samples: Path, out: Path) -> tuple[set[str], int]:
    """Write the samples' classes, and return their studies and how many were cut."""
    sampled: set[str] = set()
    cut_samples = 0
    with parquet_writer(out, SAMPLES) as writer:
        for batch in read_batches(samples, "study_id", "sample"):
            classes, cut = _take(results, len(batch))
            writer.write_table(pa.table([*batch.columns, *classes.T], schema=SAMPLES))
            sampled.update(batch["study_id"].unique().to_pylist())
            cut_samples += cut
    return sampled, cut_samples


def _texts(samples: Path, studies: Path, sections: pd.Series) -> Iterator[str]:
    yield from (normalise(text) for (text,) in read_rows(studies, "report"))
    yield from map(normalise, sections)
    yield from (normalise(text) for (text,) in read_rows(samples, "text"))


def _take(results: Iterator[bytes], count: int) -> tuple[np.ndarray, int]:
    """The classes of the next `count` texts, and how many of them were cut."""
    packed = np.frombuffer(b"".join(islice(results, count)), np.int8)
    rows = packed.reshape(count, len(CONDITIONS) + 1)
    return rows[:, :-1], int(rows[:, -1].sum())
