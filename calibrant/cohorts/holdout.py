"""Set patients aside to train the models, so that the rest are new to them."""

import datetime
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from calibrant.cohorts.formats.questions import GROUP, QUESTION, read_groups
from calibrant.cohorts.patients import PATIENT, patient_keys
from calibrant.errors import InputError
from calibrant.io.lots import lots
from calibrant.io.tables.columns import find_column, require_column, texts
from calibrant.io.tables.read import read_table


@dataclass(frozen=True)
class Holdout:
    training: pd.DataFrame
    rest: pd.DataFrame
    unused: dict[str, int]  # training patients' other studies, by reason
    listed: int  # how many of `trained_patients` the cohort has


def hold_out(
    studies: pd.DataFrame,
    share: float,
    max_studies: int | None = None,
    cutoff: datetime.date | None = None,
    trained_patients: Iterable[str] = (),
    copies: pd.DataFrame | None = None,
) -> Holdout:
    """Divide studies, which keep their order, by patient.

    A patient's side follows from the id alone, so no other study can ever move it. The cut-off
    and the cap therefore only limit which studies of the training side are used: the earliest,
    so that later ones change nothing. `copies` pairs a study_id with the patient_id of a copy of
    its image, which a model trained elsewhere may have seen.
    """
    keys = patient_keys(studies["patient_id"])
    draws = pd.Series(lots("holdout", keys), studies.index)
    listed = patient_keys(pd.Series(list(trained_patients), dtype="str"))
    trained = keys.isin(listed)
    aside = (draws < share) | trained
    if aside.all():
        raise InputError(
            "every patient is set aside for training: lower holdout.training_share, or add "
            "patients who are not in holdout.trained_patients"
        )
    eligible = aside
    if cutoff is not None:
        if studies["date"].isna().all():
            raise InputError("holdout.cutoff is set, but the cohort has no dates")
        eligible = aside & (studies["date"] < pd.Timestamp(cutoff) + pd.Timedelta(days=1))
        if aside.any() and not eligible.any():
            raise InputError("holdout.cutoff is earlier than every training study")
    queue = studies.assign(draw=draws)[eligible].sort_values(["date", "draw", "study_id"])
    used = studies.index.isin(queue.index[:max_studies])
    unused = {
        "after the cut-off, or undated": int(np.sum(aside & ~eligible)),
        "over the cap": int(np.sum(eligible & ~used)),
    }
    rest = studies[~aside]
    if copies is not None:
        seen = copies.loc[patient_keys(copies["patient_id"]).isin(listed), "study_id"]
        if count := int(rest["study_id"].isin(seen).sum()):
            unused["their image is also filed under a held-out patient"] = count
            rest = rest[~rest["study_id"].isin(seen)]
    return Holdout(studies[used], rest, unused, keys[trained].nunique())


def read_patients(path: str | Path) -> list[str]:
    """The ids in a table's patient column, or else those of its users or questions."""
    table = read_table(Path(path).expanduser(), (*GROUP, *QUESTION))
    if not find_column(table, *PATIENT) and find_column(table, *GROUP, *QUESTION):
        return read_groups(table).unique().tolist()
    return texts(table, require_column(table, *PATIENT)).unique().tolist()
