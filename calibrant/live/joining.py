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
from calibrant.live.release import Release

LEAST_REPORTED = 0.9  # of a month's studies; a hand-picked few would bias the calibration


def write_audited(index: Index, release: Release, folder: Path) -> int:
    """Write the reported studies of known patients, in the months that have their reports."""
    if release.takes_samples:
        raise InputError(
            release.worded(
                "studies from your own generator join the cohort through your own tables: add "
                "them to the cohort's, and to generate.samples."
            )
        )
    columns = "study_id, patient, substr(day, 1, 7) AS month, batch, report_batch"
    studies = index.studies(columns, "eligible ORDER BY rowid")
    reported = studies["report_batch"].notna()
    complete = reported.groupby(studies["month"]).transform("mean") >= LEAST_REPORTED
    studies = studies[reported & complete & ~studies["patient"].str.startswith(UNKNOWN_PATIENT)]
    studies = _with_inputs(index, release, studies)
    if studies.empty:
        who = "" if release.takes_questions else "a patient id, "
        raise InputError(
            release.worded(
                f"no study can join the cohort: it takes {who}a report, and a month in which "
                f"{LEAST_REPORTED:.0%} of the studies have one."
            )
        )
    decided = index.stored(ledger.DECISIONS, studies)
    table = studies[["study_id", *release.field_columns]].assign(
        patient_id=decided["patient_id"].where(decided["patient_id"] != "", studies["patient"]),
        date=pd.to_datetime(decided["day"], errors="coerce").astype("datetime64[s]"),
        report=index.stored(ledger.OUTCOMES, studies, "report_batch")["report"],
        **UNLABELLED,
    )
    if release.takes_questions:  # The cohort may well have the same id for another question.
        table["study_id"] += "~" + decided["content"]
    with staging(folder.parent / ".store") as partial:
        if release.takes_images:
            write_images(partial, _images(index, studies))
        write_parquet(table, partial / "studies.parquet")
        shutil.rmtree(folder, ignore_errors=True)
        publish(partial, folder)
    return len(table)


def _with_inputs(index: Index, release: Release, studies: pd.DataFrame) -> pd.DataFrame:
    """Less those that an earlier release decided from other inputs; with their fields."""
    kept = [studies[:0]]
    for _, some in studies.groupby("batch", sort=False):
        inputs = index.stored(ledger.INPUTS, some).reindex(columns=release.input_columns)
        kept.append(some.join(inputs[release.field_columns])[release.has_inputs(inputs)])
    return pd.concat(kept)


def _images(index: Index, studies: pd.DataFrame) -> Iterator[tuple[str, bytes]]:
    for _, some in studies.groupby("batch", sort=False):
        inputs = index.stored(ledger.INPUTS, some)
        yield from zip(inputs["study_id"], inputs["pixels"], strict=True)
