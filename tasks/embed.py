"""Embed the training patients' labelled images, and teach the image score on them."""

from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from calibrant.alignment.image_score import ImageScore
from calibrant.annotators import CHEST
from calibrant.cohorts.store import has_images
from calibrant.io.artifacts import read_parquet, write_json, write_parquet
from calibrant.models.sampling.settings import Sampling
from calibrant.tasks.generate import Vectors, drawing, encode, open_inputs, vector_table
from calibrant.tasks.networks import study_runner
from calibrant.tasks.settings import Params

TRAINING = Path("data/holdout/training")
FOLDER = Path("data/embed")
# With fewer, the predictor's own training split teaches the score better. More add little.
FEWEST_STUDIES, MOST_STUDIES = 300, 20_000


def run(params: Params) -> None:
    columns = ["study_id", "patient_id", "labelled", *CHEST.columns]
    studies = read_parquet(TRAINING / "studies.parquet", columns).query("labelled")
    sees, vectors = params.image_encoder or not params.generate.samples, {}
    if sees and "image" in params.fit.features and len(studies) >= FEWEST_STUDIES:
        studies = studies[:: -(-len(studies) // MOST_STUDIES)]
        vectors = _embed(params, studies["study_id"].tolist()) if has_images(TRAINING) else {}
    if not any(vectors.values()):  # a generator needn't give any
        write_json({"embeddings": "none: not needed, or too few labels"}, FOLDER / "skipped.json")
        return
    write_parquet(vector_table(vectors), FOLDER / "embeddings.parquet")
    with threadpool_limits(1):  # rounding would otherwise depend on the number of threads
        score, _ = ImageScore.fit(
            np.stack([np.hstack(list(parts.values())) for parts in vectors.values()]),
            CHEST.targets(studies[list(CHEST.columns)].to_numpy()),
            pd.factorize(studies["patient_id"])[0],
            params.seed,
        )
    write_json(score.to_json(), FOLDER / "image_score.json")


def _embed(params: Params, study_ids: list[str]) -> dict[str, Vectors]:
    """By the very code that embeds the held-out images, with the least sampling that it takes."""
    if params.image_encoder:
        return dict(encode(params, TRAINING, study_ids))
    job = drawing(params, Sampling(n_samples=1, max_tokens=1))
    if not getattr(job.generator, "gives_vectors", True):
        return {}
    table = TRAINING / ("fields.parquet" if params.prompt_columns else "studies.parquet")
    with open_inputs(params, job, table, TRAINING, study_ids) as inputs:
        draws = job.draws(inputs, study_runner(params, "embed"))
        return {study: draw.vectors for study, draw in zip(study_ids, draws, strict=True)}
