"""Embed the training patients' labelled images, from which the image score learns."""

from pathlib import Path

from calibrant.cohorts.store import open_images
from calibrant.io.artifacts import read_parquet, write_json
from calibrant.io.hashes import content_key
from calibrant.shards.run import compute
from calibrant.tasks.settings import Params

TRAINING = Path("data/holdout/training")
FOLDER = Path("data/embed")
# With fewer, the predictor's own training split teaches the score better. More add little.
FEWEST_STUDIES, MOST_STUDIES = 300, 20_000
SHARD_STUDIES = 256


def run(params: Params) -> None:
    studies = read_parquet(TRAINING / "studies.parquet", ["study_id", "labelled"])
    study_ids = studies.loc[studies["labelled"], "study_id"].tolist()
    needed = "image" in params.fit.features and not params.generate.samples
    if needed and len(study_ids) >= FEWEST_STUDIES:
        _embed(params, study_ids[:: -(-len(study_ids) // MOST_STUDIES)])
    else:
        write_json({"embeddings": "none: not needed, or too few labels"}, FOLDER / "skipped.json")


def _embed(params: Params, study_ids: list[str]) -> None:
    from calibrant.models.sampling.job import SamplingJob, unpack
    from calibrant.models.sampling.settings import Sampling
    from calibrant.sample_tables import write_embeddings

    # By the very code that embeds the held-out images, with the least sampling that it takes.
    least = Sampling(n_samples=1, max_tokens=1)
    job = SamplingJob.of("data/finetune", least, params.compute.device, params.compute.precision)
    with open_images(TRAINING, study_ids) as images:
        keys = (content_key(image.tobytes()) for image in images)
        store = Path("data/.store/embed")
        results = compute(job, images, keys, store, SHARD_STUDIES, params.compute.ray)
        write_embeddings(study_ids, map(unpack, results), FOLDER)
