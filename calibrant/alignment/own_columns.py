"""What the columns of a user's two tables hold: scores or features, patients and strata."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from calibrant.cohorts.patients import PATIENT as COHORT_PATIENT
from calibrant.cohorts.patients import patient_keys
from calibrant.errors import InputError
from calibrant.io.tables.columns import (
    MISSING,
    find_column,
    numbers,
    refuse_cells,
    require_column,
    table_name,
    texts,
)

PATIENT = (*COHORT_PATIENT, "group", "group_id")
STRATUM = ("stratum", "strata")
RESULTS = ("p_value", "selected")


@dataclass(frozen=True)
class Columns:
    inputs: Sequence[str]
    is_score: bool  # or else `inputs` are features
    patient: str | None
    stratum: str | None

    @classmethod
    def find(
        cls,
        labelled: pd.DataFrame,
        candidates: pd.DataFrame,
        features: Sequence[str] | None = None,
        patient: str | None = None,
        stratum: str | None = None,
    ) -> "Columns":
        """Roles come from names alone: those given, or else the usual ones."""
        if labelled.empty:
            raise InputError(f"{table_name(labelled)} has no rows")
        patient = require_column(labelled, patient) if patient else find_column(labelled, *PATIENT)
        stratum = stratum or find_column(labelled, *STRATUM) or find_column(candidates, *STRATUM)
        if features:
            if require_column(labelled, "aligned") in (find_column(labelled, f) for f in features):
                raise InputError("'aligned' can't be a feature")
            return cls(features, False, patient, stratum)
        if find_column(labelled, "score") or find_column(candidates, "score"):
            return cls(["score"], True, patient, stratum)
        raise InputError(
            f"{table_name(labelled)} has no 'score' column. To fit a score, name the columns to "
            "learn from with --features."
        )

    def values(self, table: pd.DataFrame) -> np.ndarray:
        """Scores, (n, 1), or features, (n, k)."""
        columns = [require_column(table, name) for name in self.inputs]
        values = numbers(table, columns)
        if not self.is_score:
            for column, cells in zip(columns, values.T, strict=True):
                refuse_cells(table, column, np.abs(cells) > 1e38, "the feature is infinite or huge")
        return values

    def patients(self, table: pd.DataFrame) -> pd.Series | None:
        column = find_column(table, *filter(None, [self.patient]), *PATIENT)
        if not column:
            return None
        keys = patient_keys(texts(table, column))
        refuse_cells(table, column, keys.isin(MISSING), "the patient is missing")
        return keys

    def strata(self, table: pd.DataFrame) -> np.ndarray | None:
        if self.stratum is None:
            return None
        column = require_column(table, self.stratum)
        names = texts(table, column).str.normalize("NFKC").str.lower().str.removesuffix(".0")
        refuse_cells(table, column, names == "", "the stratum is missing")
        return names.to_numpy()
