"""Selection from two of a user's tables: labelled rows, and candidates."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from calibrant.alignment.selector import Selector
from calibrant.cohorts.patients import PATIENT as COHORT_PATIENT
from calibrant.cohorts.patients import patient_keys
from calibrant.conformal.selection.bh import Selection
from calibrant.conformal.selection.summary import shortfalls
from calibrant.errors import InputError
from calibrant.io.tables.columns import (
    MISSING,
    find_column,
    flags,
    numbers,
    refuse_cells,
    require_column,
    table_name,
    texts,
)

TRAINING = ("training", "train", "tuning", "tune")
CALIBRATION = ("calibration", "calibrate")
UNLIMITED = (
    "The candidates have no patient column, so the guarantee fails if a few patients have very "
    "many of them. Add the column."
)
PATIENT = (*COHORT_PATIENT, "group", "group_id")
STRATUM = ("stratum", "strata")
RESULTS = ("p_value", "selected")


@dataclass(frozen=True)
class Roles:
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
    ) -> "Roles":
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
        """Scores, (n,), or features, (n, k)."""
        columns = [require_column(table, name) for name in self.inputs]
        values = numbers(table, columns)
        if self.is_score:
            return values[:, 0]
        for column, cells in zip(columns, values.T, strict=True):
            refuse_cells(table, column, np.abs(cells) > 1e38, "the feature is infinite or huge")
        return values

    def patients(self, table: pd.DataFrame) -> np.ndarray | None:
        column = find_column(table, *filter(None, [self.patient]), *PATIENT)
        if not column:
            return None
        keys = patient_keys(texts(table, column))
        refuse_cells(table, column, keys.isin(MISSING), "the patient is missing")
        return keys.to_numpy()

    def strata(self, table: pd.DataFrame) -> np.ndarray | None:
        if self.stratum is None:
            return None
        column = require_column(table, self.stratum)
        names = texts(table, column).str.normalize("NFKC").str.lower().str.removesuffix(".0")
        refuse_cells(table, column, names == "", "the stratum is missing")
        return names.to_numpy()


def select_rows(
    labelled: pd.DataFrame,
    candidates: pd.DataFrame,
    columns: Roles,
    selector: Selector,
    by_threshold: bool,
) -> tuple[pd.DataFrame, list[str]]:
    """The candidates with `p_value` and `selected`, and sentences on what was done."""
    if taken := find_column(candidates, *RESULTS):
        raise InputError(f"{table_name(candidates)} already has a column {taken!r}: rename it")
    aligned = flags(labelled, require_column(labelled, "aligned"))
    patients, training = columns.patients(labelled), _training_rows(labelled)
    known, new = columns.values(labelled), columns.values(candidates)
    selector.fit(known, aligned, patients, strata=columns.strata(labelled), training=training)

    groups, strata = columns.patients(candidates), columns.strata(candidates)
    selection = selector.select(new, groups, strata=strata)
    notes = list(_notes(selector, columns, selection, groups))
    if by_threshold:
        passed = selector.decide(new, groups, strata=strata)["passed"].to_numpy()
        thresholds = selector.unlimited_thresholds_ if groups is None else selector.thresholds_
        notes += [
            _threshold_note(name, thresholds.get(name, math.inf)) for name in selection.batches
        ]
    else:
        passed = selection.selected
        notes += shortfalls(selection, 1 - selector.training_.mean())
    headline = f"{passed.sum():,} of {len(passed):,} passed at alpha {selector.alpha:g}."
    decided = candidates.assign(p_value=selection.p_values, selected=passed.astype(np.int8))
    return decided, [headline, *notes]


def _training_rows(labelled: pd.DataFrame) -> np.ndarray | None:
    """By the table's own `split` column, if that names any."""
    if (column := find_column(labelled, "split")) is None:
        return None
    splits = texts(labelled, column).str.lower()
    fault = (
        f"expected one of {', '.join(TRAINING + CALIBRATION)}. Only the last two calibrate; "
        "rename the column if it isn't this split"
    )
    refuse_cells(labelled, column, ~splits.isin(TRAINING + CALIBRATION), fault)
    trains = splits.isin(TRAINING).to_numpy(bool)
    if trains.all():
        raise InputError(f"{table_name(labelled)}, column {column!r}: no row calibrates")
    return trains if trains.any() else None


def _notes(
    selector: Selector, columns: Roles, selection: Selection, groups: np.ndarray | None
) -> Iterator[str]:
    rows, patients = len(selector.patients_), len(np.unique(selector.patients_))
    who = f"of {patients:,} patients" if columns.patient else "each taken as its own patient"
    apart = ", with each stratum controlled apart" if columns.stratum else ""
    yield f"Calibrated on {rows:,} rows, {who}{apart}."
    predictor, taught = selector.predictor_, selector.training_.sum()
    if predictor and predictor.name == "constant":
        rest = "are all aligned or all misaligned: all scores are equal"
        yield f"The {taught:,} training rows {rest}."
    elif predictor:
        inputs = ", ".join(columns.inputs)
        yield f"Fitted {predictor.name} on {taught:,} other rows, with: {inputs}."
    if trained := selector.were_trained(groups, len(selection.selected)).sum():
        yield f"Candidates not passed because their patient trained: {trained:,}."
    if groups is not None:
        yield (
            f"Each patient's first rows count, up to {selection.most_studies:,}, in both tables. "
            f"Candidates over that limit, and not passed: {selection.over_limit.sum():,}."
        )
    elif patients < rows:
        yield UNLIMITED


def _threshold_note(stratum: Hashable, threshold: float) -> str:
    found = repr(threshold) if threshold < math.inf else "none; too few rows, or too many errors"
    return f"Certified threshold{'' if stratum is None else f' for {stratum!r}'}: {found}"
