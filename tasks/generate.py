"""Draw samples for each held-out study from its image alone, or take the team's own."""

from collections.abc import Mapping
from pathlib import Path

from calibrant.alignment.own_samples import import_samples, refuse_copied_references
from calibrant.cohorts.store import open_images
from calibrant.io.artifacts import read_parquet, write_metrics
from calibrant.io.hashes import content_key
from calibrant.models.sampling.settings import Sampling
from calibrant.shards.run import compute
from calibrant.tasks.settings import Params

REST = Path("data/holdout/rest.parquet")
FOLDER = Path("data/generate")
SHARD_STUDIES = 256


def run(params: Params) -> None:
    study_ids = read_parquet(REST, ["study_id"])["study_id"].tolist()
    metrics: Mapping[str, int | str]
    if params.generate.samples:
        metrics = import_samples(params.generate.samples, study_ids, FOLDER)
        refuse_copied_references(
            read_parquet(FOLDER / "samples.parquet", ["study_id", "sample", "text"]),
            read_parquet(REST, ["study_id", "report"]),
        )
    else:
        metrics = _sample(params, study_ids)
    write_metrics(metrics, Path("data/metrics/generate.json"))


def _sample(params: Params, study_ids: list[str]) -> dict[str, int | str]:
    from calibrant.models.sampling.job import SamplingJob, unpack
    from calibrant.sample_tables import write_tables

    sampling = Sampling(**params.generate.model_dump(exclude={"samples"}), seed=params.seed)
    job = SamplingJob.of("data/finetune", sampling, params.compute.device, params.compute.precision)
    with open_images(Path("data/ingest"), study_ids) as images:
        keys = (content_key(image.tobytes()) for image in images)
        store = Path("data/.store/generate")
        results = compute(job, images, keys, store, SHARD_STUDIES, params.compute.ray)
        counts = write_tables(zip(study_ids, map(unpack, results), strict=True), FOLDER)
    return {**counts, "precision": job.precision}
