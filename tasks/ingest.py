"""Read the cohort into a study folder, and account for every study that is left out."""

from pathlib import Path

from calibrant.cohorts.images.dicom import mostly_dicom
from calibrant.cohorts.ingest import ingest
from calibrant.cohorts.read import index_cohort
from calibrant.cohorts.studies import NAME_THE_VIEWS, Exclusion
from calibrant.io.artifacts import write_metrics
from calibrant.progress import log
from calibrant.tasks.settings import Params
from calibrant.tasks.settings.cohorts import DIGEST_MEMO


def run(params: Params) -> None:
    additions = params.ingest.additions
    cohort = ingest(
        index_cohort(params.ingest.paths, params.ingest.task, params.prompt_columns),
        Path("data/ingest"),
        params.ingest.image_size,
        store=Path("data/.store/images"),
        memo=DIGEST_MEMO,
        additions=Path(additions).expanduser() if additions else None,
    )
    studies = cohort.studies
    metrics = {
        "studies": len(studies),
        "patients": studies["patient_id"].nunique(),
        "has_images": studies["image"].notna().any(),
        "mostly_dicom": mostly_dicom(studies["image"].dropna().tolist()),
        "with_date": studies["date"].count(),
        "labelled": studies["labelled"].sum(),
        "labelled_by_people": studies["by_people"].sum(),
        "left_out": cohort.reasons(),
        "notes": cohort.notes,
    }
    write_metrics(metrics, Path("data/metrics/ingest.json"))
    kept = "%d questions in %d groups" if params.answers else "%d studies of %d patients"
    log.info(f"Kept {kept}.", metrics["studies"], metrics["patients"])
    for reason, count in cohort.reasons().items():
        log.info("Left out %d: %s.", count, reason)
    if Exclusion.UNKNOWN_VIEW in cohort.reasons():
        log.warning("To use the studies of unknown view, %s.", NAME_THE_VIEWS)
    for note, count in cohort.notes.items():
        log.info("There are %d %s.", count, note)
