"""Selection from two of a user's tables: labelled rows, and candidates."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from calibrant.alignment.forms import LARGEST_FEATURE, Kind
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
from calibrant.io.tables.lists import lists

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
    kind: Kind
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
        samples: Sequence[str] | None = None,
    ) -> "Roles":
        """Roles come from names alone: those given, or else the usual ones."""
        if labelled.empty:
            raise InputError(f"{table_name(labelled)} has no rows")
        patient = require_column(labelled, patient) if patient else find_column(labelled, *PATIENT)
        stratum = stratum or find_column(labelled, *STRATUM) or find_column(candidates, *STRATUM)
        if features:
            if require_column(labelled, "aligned") in (find_column(labelled, f) for f in features):
                raise InputError("'aligned' can't be a feature")
            return cls(features, "features", patient, stratum)
        if samples:
            return cls(samples, "samples", patient, stratum)
        if find_column(labelled, "score") or find_column(candidates, "score"):
            return cls(["score"], "scores", patient, stratum)
        raise InputError(
            f"{table_name(labelled)} has no 'score' column. To fit a score, name the columns to "
            "learn from with --features, or those of sampled texts with --samples."
        )

    @classmethod
    def of_saved(
        cls,
        selector: Selector,
        candidates: pd.DataFrame,
        features: Sequence[str] | None = None,
        patient: str | None = None,
        stratum: str | None = None,
        samples: Sequence[str] | None = None,
    ) -> "Roles":
        form = selector.form_
        patient = patient and require_column(candidates, patient)
        if (stratum := stratum or find_column(candidates, *STRATUM)) and selector.strata_ is None:
            raise InputError(f"the selector has no strata, but the column {stratum!r} names some")
        if selector.strata_ is not None and not stratum:
            raise InputError("the selector has strata: name their column with --strata")
        given = {"features": features, "samples": samples}
        inputs = given.pop(form.kind, ["score"]) or form.names
        if not inputs:
            raise InputError(f"the selector takes {form}: name their columns with --{form.kind}")
        if other := [option for option, columns in given.items() if columns]:
            raise InputError(f"the selector takes {form}, so --{other[0]} doesn't apply")
        return cls(inputs, form.kind, patient, stratum)

    def values(self, table: pd.DataFrame) -> np.ndarray | pd.DataFrame | list[list[str]]:
        """Evidence, as a `Selector` takes it."""
        columns = [require_column(table, name) for name in self.inputs]
        if self.kind == "samples":
            return _samples(table, columns)
        values = numbers(table, columns)
        if self.kind == "scores":
            return values[:, 0]
        for column, cells in zip(columns, values.T, strict=True):
            refuse_cells(
                table, column, np.abs(cells) > LARGEST_FEATURE, "the feature is infinite or huge"
            )
        return pd.DataFrame(values, columns=list(self.inputs))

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
        names = _stratum_keys(texts(table, column))
        refuse_cells(table, column, names == "", "the stratum is missing")
        return names.to_numpy()


def _samples(table: pd.DataFrame, columns: Sequence[str]) -> list[list[str]]:
    """The texts of all these columns. An empty cell is an empty text, so no draft shifts place."""
    cells = zip(*(lists(table, column) for column in columns), strict=True)
    return [[text for cell in row for text in cell or [""]] for row in cells]


def _stratum_keys(names: pd.Series) -> pd.Series:
    return names.str.normalize("NFKC").str.strip().str.lower().str.removesuffix(".0")


def fit_rows(labelled: pd.DataFrame, columns: Roles, selector: Selector) -> None:
    aligned = flags(labelled, require_column(labelled, "aligned"))
    patients, training = columns.patients(labelled), _training_rows(labelled)
    strata = columns.strata(labelled)
    selector.fit(columns.values(labelled), aligned, patients, strata=strata, training=training)


def select_rows(
    candidates: pd.DataFrame, columns: Roles, selector: Selector, by_threshold: bool
) -> tuple[pd.DataFrame, list[str]]:
    """The candidates with `score`, `p_value` and `selected`, and sentences on what was done."""
    if taken := find_column(candidates, *RESULTS):
        raise InputError(f"{table_name(candidates)} already has a column {taken!r}: rename it")
    new, groups = columns.values(candidates), columns.patients(candidates)
    if (strata := columns.strata(candidates)) is not None:  # as the selector spells them
        known = pd.Series(list(selector.thresholds_), dtype=object)
        spelled = dict(zip(_stratum_keys(known.astype("str")), known, strict=True))
        strata = np.array([spelled.get(name, name) for name in strata], object)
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
        notes += shortfalls(
            selection, selector.n_calibration_ / (selector.n_calibration_ + selector.n_training_)
        )
    headline = f"{passed.sum():,} of {len(passed):,} passed at alpha {selector.alpha:g}."
    if columns.kind != "scores":  # A table's own `score` may be one of its features.
        name = "score"
        while find_column(candidates, name):
            name = f"fitted_{name}"
        candidates = candidates.assign(**{name: selector.score_samples(new)})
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
    who = f"of {patients:,} patients" if patients < rows else "each taken as its own patient"
    apart = ", with each stratum controlled apart" if columns.stratum else ""
    yield f"Calibrated on {rows:,} rows, {who}{apart}."
    predictor, taught = selector.predictor_, selector.n_training_
    if predictor and predictor.name == "constant":
        rest = "are all aligned or all misaligned: all scores are equal"
        yield f"The {taught:,} training rows {rest}."
    elif predictor:
        inputs = ", ".join(columns.inputs)
        yield f"Fitted {predictor.name} on {taught:,} other rows, with: {inputs}."
    elif columns.kind == "samples":
        yield "The score is the samples' agreement, which takes no rows to learn."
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
    return f"Threshold{'' if stratum is None else f' for {stratum!r}'}: {found}"
