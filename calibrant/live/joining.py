"""Audited studies as a study folder, which `ingest` adds to the cohort."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from calibrant.cohorts.labels import UNLABELLED
from calibrant.cohorts.store import write_images
from calibrant.errors import InputError
from calibrant.io.artifacts import write_parquet
from calibrant.io.atomic import publish, staging
from calibrant.live import ledger
from calibrant.live.index import UNKNOWN_PATIENT, Index

LEAST_REPORTED = 0.9  # of a month's studies; a hand-picked few would bias the calibration


def write_audited(index: Index, folder: Path) -> int:
    """Write the reported studies of known patients, in the months that have their reports."""
    columns = "study_id, patient, substr(day, 1, 7) AS month, batch, report_batch"
    studies = index.studies(columns, "eligible ORDER BY rowid")
    reported = studies["report_batch"].notna()
    complete = reported.groupby(studies["month"]).transform("mean") >= LEAST_REPORTED
    studies = studies[reported & complete & ~studies["patient"].str.startswith(UNKNOWN_PATIENT)]
    if studies.empty:
        raise InputError(
            f"no study can join the cohort: it takes a patient id, a report, and a month in which "
            f"{LEAST_REPORTED:.0%} of the studies have one."
        )
    studies = studies.join(index.stored(ledger.DECISIONS, studies)[["patient_id", "day"]])
    studies = studies.join(index.stored(ledger.OUTCOMES, studies, "report_batch")["report"])
    table = studies[["study_id", "patient_id"]].assign(
        date=pd.to_datetime(studies["day"], errors="coerce").astype("datetime64[s]"),
        report=studies["report"],
        **UNLABELLED,
    )
    with staging(folder.parent / ".store") as partial:
        write_images(partial, _images(index, studies))
        write_parquet(table, partial / "studies.parquet")
        shutil.rmtree(folder, ignore_errors=True)
        publish(partial, folder)
    return len(table)


def _images(index: Index, studies: pd.DataFrame) -> Iterator[tuple[str, bytes]]:
    for _, some in studies.groupby("batch", sort=False):
        inputs = index.stored(ledger.INPUTS, some)
        if inputs["pixels"].isna().any():
            raise InputError(
                "studies from your own generator join the cohort through your own tables: add "
                "them to the manifest and to generate.samples."
            )
        yield from zip(inputs["study_id"], inputs["pixels"], strict=True)
