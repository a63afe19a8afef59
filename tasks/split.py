"""Assign the held-out patients to tuning, training, calibration and test."""

from pathlib import Path

import pandas as pd

from calibrant.alignment.splits import Shares, assign
from calibrant.cohorts.patients import patient_keys
from calibrant.io.artifacts import read_parquet, write_parquet
from calibrant.tasks.settings import Params


def run(params: Params) -> None:
    write_parquet(split_studies(params), Path("data/split/splits.parquet"))


def split_studies(params: Params) -> pd.DataFrame:
    studies = read_parquet(Path("data/holdout/rest.parquet"), ["study_id", "patient_id"])
    splits = assign(
        patient_keys(studies["patient_id"]), Shares(**params.split.model_dump()), params.seed
    )
    return studies.assign(split=splits)
