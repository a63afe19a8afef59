"""Assign the held-out patients to tuning, training, calibration and test."""

from pathlib import Path

from calibrant.alignment.splits import Shares, assign
from calibrant.cohorts.patients import patient_keys
from calibrant.io.artifacts import read_parquet, write_parquet
from calibrant.tasks.settings import Params


def run(params: Params) -> None:
    studies = read_parquet(Path("data/holdout/rest.parquet"), ["study_id", "patient_id"])
    splits = assign(
        patient_keys(studies["patient_id"]), Shares(**params.split.model_dump()), params.seed
    )
    write_parquet(studies.assign(split=splits), Path("data/split/splits.parquet"))
