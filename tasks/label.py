"""Label every sample and reference, with a labeler that has passed its check."""

from pathlib import Path

from calibrant.io.artifacts import write_metrics
from calibrant.models.labeler import Labeler
from calibrant.progress import log
from calibrant.shards.labelling import LabelJob, label_cohort
from calibrant.shards.text_jobs import Hardware
from calibrant.tasks.settings import Params

VERDICTS = Path("data/generate/verdicts.parquet")


def run(params: Params) -> None:
    checkpoint = params.labeler.checkpoint
    job = LabelJob(
        Path("data/labeler").absolute(),
        Path(checkpoint).expanduser().absolute() if checkpoint else None,
        Hardware.pick(params.compute.device, params.compute.precision, params.compute.ray),
    )
    # A team's own verdicts replace the criterion, and then no guarantee rests on the labeler.
    if not VERDICTS.exists():
        Labeler.load(job.folder, job.checkpoint, "cpu", job.hardware.precision).check()
    metrics = label_cohort(
        job,
        samples=Path("data/generate/samples.parquet"),
        studies=Path("data/holdout/rest.parquet"),
        store=Path("data/.store/label"),
        out=Path("data/label"),
        references=params.labeler.references,
    )
    write_metrics(metrics | {"precision": job.hardware.precision}, Path("data/metrics/label.json"))
    if metrics["undetected"]:
        log.warning("The labeler can't detect: %s", ", ".join(metrics["undetected"]))
