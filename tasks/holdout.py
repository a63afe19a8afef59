"""Divide the studies into those that train the models and the rest, by patient."""

from pathlib import Path

from calibrant.cohorts.holdout import hold_out, read_patients
from calibrant.cohorts.store import stream_images, write_images
from calibrant.cohorts.studies import field_columns
from calibrant.io.artifacts import read_parquet, write_metrics, write_parquet
from calibrant.progress import log
from calibrant.tasks.settings import Params

INGESTED = Path("data/ingest")
TRAINING = Path("data/holdout/training")


def run(params: Params) -> None:
    settings, copies = params.holdout, INGESTED / "copies.parquet"
    sides = hold_out(
        read_parquet(INGESTED / "studies.parquet"),
        settings.training_share,
        settings.max_studies,
        settings.cutoff,
        read_patients(settings.trained_patients) if settings.trained_patients else (),
        read_parquet(copies) if copies.exists() else None,
    )
    # A prompt's columns lie apart, or naming another would train the labeler again.
    if fields := field_columns(sides.training):
        write_parquet(sides.training[["study_id", *fields]], TRAINING / "fields.parquet")
    write_parquet(sides.training.drop(columns=fields), TRAINING / "studies.parquet")
    write_images(TRAINING, stream_images(INGESTED, sides.training["study_id"]))
    write_parquet(sides.rest, Path("data/holdout/rest.parquet"))
    metrics = {
        side: {"studies": len(studies), "patients": studies["patient_id"].nunique()}
        for side, studies in {"training": sides.training, "rest": sides.rest}.items()
    }
    metrics["training"]["listed_patients"] = sides.listed
    write_metrics({**metrics, "unused": sides.unused}, Path("data/metrics/holdout.json"))
    if settings.trained_patients and not sides.listed:
        log.warning("No id in holdout.trained_patients is in the cohort. Are they the same kind?")
    log.info("%d studies train the models; %d are held out.", len(sides.training), len(sides.rest))
    for reason, count in sides.unused.items():
        if count:
            log.info("%d more studies of training patients are unused: %s.", count, reason)
