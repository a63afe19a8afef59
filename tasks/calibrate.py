"""Fit one run's prediction sets on its calibration rows."""

from pathlib import Path

from calibrant.classification.stored import LOGITS, read_sample
from calibrant.conformal.sets.estimator import PredictionSets
from calibrant.tasks.settings import Params


def run(params: Params, name: str) -> None:
    sample = read_sample(Path("data/logits", name, LOGITS))
    calibration, _ = sample.split(params.sets.calibration_share, params.seed)
    sets = PredictionSets(
        alpha=params.sets.alpha,
        score=params.sets.score,
        scaling=params.sets.scaling,
        allow_empty=params.sets.allow_empty,
        class_conditional=params.sets.class_conditional,
        random_state=params.seed,
    )
    calibration.fit(sets).save(f"data/calibrate/{name}.json")
