"""Embed the training patients' labelled images, and teach the image score on them."""

from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from calibrant.alignment.image_score import ImageScore
from calibrant.annotators import CHEST
from calibrant.cohorts.store import open_images
from calibrant.generators import Draw, Input
from calibrant.io.artifacts import read_parquet, write_json, write_parquet
from calibrant.models.sampling.settings import Sampling
from calibrant.tasks.generate import drawing, vector_table
from calibrant.tasks.networks import study_runner
from calibrant.tasks.settings import Params

TRAINING = Path("data/holdout/training")
FOLDER = Path("data/embed")
# With fewer, the predictor's own training split teaches the score better. More add little.
FEWEST_STUDIES, MOST_STUDIES = 300, 20_000


def run(params: Params) -> None:
    columns = ["study_id", "patient_id", "labelled", *CHEST.columns]
    studies = read_parquet(TRAINING / "studies.parquet", columns).query("labelled")
    needed, draws = "image" in params.fit.features and not params.generate.samples, {}
    if needed and len(studies) >= FEWEST_STUDIES:
        studies = studies[:: -(-len(studies) // MOST_STUDIES)]
        draws = _embed(params, studies["study_id"].tolist())
    if not any(draw.vectors for draw in draws.values()):  # a generator needn't give any
        write_json({"embeddings": "none: not needed, or too few labels"}, FOLDER / "skipped.json")
        return
    write_parquet(vector_table(draws), FOLDER / "embeddings.parquet")
    with threadpool_limits(1):  # rounding would otherwise depend on the number of threads
        score, _ = ImageScore.fit(
            np.stack([draw.embedding for draw in draws.values()]),
            CHEST.targets(studies[list(CHEST.columns)].to_numpy()),
            pd.factorize(studies["patient_id"])[0],
            params.seed,
        )
    write_json(score.to_json(), FOLDER / "image_score.json")


def _embed(params: Params, study_ids: list[str]) -> dict[str, Draw]:
    """By the very code that embeds the held-out images, with the least sampling that it takes."""
    job = drawing(params, Sampling(n_samples=1, max_tokens=1))
    with open_images(TRAINING, study_ids) as images:
        draws = job.draws(lambda: map(Input, images), study_runner(params, "embed"))
        return dict(zip(study_ids, draws, strict=True))
