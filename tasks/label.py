"""Label every sample and reference, with a labeler that has passed its check."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from calibrant.annotators import Labelling, take_labels
from calibrant.cohorts.labels import read_label_table
from calibrant.conditions import CONDITIONS
from calibrant.io.artifacts import (
    parquet_writer,
    read_batches,
    read_parquet,
    read_rows,
    write_metrics,
    write_parquet,
)
from calibrant.progress import log
from calibrant.tasks.networks import hardware, text_runner
from calibrant.tasks.settings import Params

SAMPLES, REST = Path("data/generate/samples.parquet"), Path("data/holdout/rest.parquet")
FOLDER = Path("data/label")
_CLASSES = dict.fromkeys(CONDITIONS, pa.int8())


def run(params: Params) -> None:
    metrics = _write_no_labels() if params.answers else _label(params)
    write_metrics(metrics, Path("data/metrics/label.json"))


def _write_no_labels() -> dict[str, Any]:
    """The same two tables, without a column of labels."""
    samples = read_parquet(SAMPLES, ["study_id", "sample"])
    studies = samples[["study_id"]].drop_duplicates()
    write_parquet(samples, FOLDER / "samples.parquet")
    write_parquet(studies, FOLDER / "references.parquet")
    return {"references": len(studies)}


def _label(params: Params) -> dict[str, Any]:
    from calibrant.models.labeler import Labeler
    from calibrant.models.labeler.agreement import agreement
    from calibrant.models.labeler.folder import read_record

    given = params.labeler.checkpoint
    checkpoint = Path(given).expanduser().absolute() if given else None
    job = Labelling(Path("data/labeler").absolute(), checkpoint, *hardware(params))
    # A team's own verdicts replace the criterion, and then no guarantee rests on the labeler.
    if not SAMPLES.with_name("verdicts.parquet").exists():
        Labeler.load(job.folder, job.checkpoint, "cpu", job.precision).check()

    table = read_label_table(REST, "study_id")
    in_part = (table["labelled"] & (table["labelled_section"] != "")).to_numpy()
    sections = table["labelled_section"][in_part]
    results = job.labels(lambda: _texts(sections), text_runner(params, "label"))
    whole, cut_references = take_labels(results, len(table))
    compared = whole.copy()  # the labeler's reading of the text that the table describes
    compared[in_part], _ = take_labels(results, len(sections))
    sampled, cut_samples = _write_samples(results)

    truth, labelled = table[list(CONDITIONS)].to_numpy(np.int8), table["labelled"].to_numpy()
    trusted = {"auto": table["by_people"], "table": True, "labeler": False}
    by_people = (table["labelled"] & trusted[params.labeler.references]).to_numpy()
    kept = table["study_id"].isin(sampled).to_numpy()
    columns = [
        table["study_id"][kept].tolist(),
        *np.where(by_people[:, None], truth, whole)[kept].T,
    ]
    schema = pa.schema({"study_id": pa.string(), **_CLASSES})
    write_parquet(pa.table(columns, schema=schema), FOLDER / "references.parquet")

    record = read_record(job.folder)
    metrics = {
        "weights": record.weights,
        "references": kept.sum(),
        "references_by_people": by_people[kept].sum(),
        "cut_texts": cut_references + cut_samples,
        **agreement(compared[labelled], truth[labelled], record.unlearned),
        "precision": job.precision,
    }
    if metrics["undetected"]:
        log.warning("The labeler can't detect: %s", ", ".join(metrics["undetected"]))
    return metrics


def _texts(sections: pd.Series) -> Iterator[str]:
    yield from (text for (text,) in read_rows(REST, "report"))
    yield from sections
    yield from (text for (text,) in read_rows(SAMPLES, "text"))


def _write_samples(results: Iterator[bytes]) -> tuple[set[str], int]:
    """Write the samples' classes, and return their studies and how many were cut."""
    sampled, cut_samples = set[str](), 0
    schema = pa.schema({"study_id": pa.string(), "sample": pa.int32(), **_CLASSES})
    with parquet_writer(FOLDER / "samples.parquet", schema) as writer:
        for batch in read_batches(SAMPLES, columns=["study_id", "sample"]):
            classes, cut = take_labels(results, len(batch))
            writer.write_table(pa.table([*batch.columns, *classes.T], schema=schema))
            sampled.update(batch["study_id"].unique().to_pylist())
            cut_samples += cut
    return sampled, cut_samples
