"""Fit one run's prediction sets on its calibration rows."""

from pathlib import Path

from calibrant.classification.npz import LOGITS, read_sample
from calibrant.conformal.sets.estimator import PredictionSets
from calibrant.tasks.settings import Params


def run(params: Params, name: str) -> None:
    sample = read_sample(Path("data/logits", name, LOGITS))
    calibration, _ = sample.split(params.sets.calibration_share, params.seed)
    options = params.sets.model_dump(
        include={"alpha", "score", "scaling", "allow_empty", "class_conditional"}
    )
    sets = PredictionSets(**options, random_state=params.seed).fit(*calibration.for_fit())
    sets.save(f"data/calibrate/{name}.json")
