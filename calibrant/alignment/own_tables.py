"""Selection from two of a user's tables: labelled rows, and candidates."""

import math
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from calibrant.alignment.own_columns import RESULTS, Columns
from calibrant.alignment.splits import half_of_patients, refuse_shared_patients
from calibrant.conformal.selection.bh import Selection, select
from calibrant.conformal.selection.certify import certify_threshold
from calibrant.conformal.selection.summary import shortfalls
from calibrant.errors import InputError
from calibrant.io.tables.columns import (
    find_column,
    flags,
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


@dataclass(frozen=True)
class Options:
    alpha: float
    delta: float | None = None  # decide by a certified threshold, instead of by BH
    predictor: str = "logistic"
    break_ties: bool = False
    seed: int = 0


def select_rows(
    labelled: pd.DataFrame, candidates: pd.DataFrame, columns: Columns, options: Options
) -> tuple[pd.DataFrame, list[str]]:
    """The candidates with `p_value` and `selected`, and sentences on what was done."""
    if taken := find_column(candidates, *RESULTS):
        raise InputError(f"{table_name(candidates)} already has a column {taken!r}: rename it")
    aligned = flags(labelled, require_column(labelled, "aligned"))
    names = columns.patients(labelled)
    patients = np.arange(len(labelled)) if names is None else pd.factorize(names)[0]
    trains = _training_rows(labelled, columns, patients, options.seed)
    known, new = columns.values(labelled), columns.values(candidates)
    notes = [_calibration_note(columns, patients[~trains])]
    if columns.is_score:
        known, new = known[~trains, 0], new[:, 0]
    else:
        from calibrant.alignment.predictors import fit_predictor

        training = known[trains], aligned[trains], patients[trains]
        predictor = fit_predictor(options.predictor, *training, options.seed)
        known, new = predictor.predict(known[~trains]), predictor.predict(new)
        notes.append(_training_note(predictor.name, columns, int(trains.sum())))

    # The score has seen these patients' labels, so they aren't like the calibration patients.
    fresh = np.ones(len(candidates), bool)
    theirs = columns.patients(candidates)
    if names is not None and theirs is not None:
        fresh = ~theirs.isin(names[trains]).to_numpy()
    if not fresh.all():
        notes.append(f"Candidates not passed because their patient trained: {(~fresh).sum():,}.")
    if theirs is None and patients.max() + 1 < len(patients):
        notes.append(UNLIMITED)

    known_strata, new_strata = columns.strata(labelled), columns.strata(candidates)
    calibration = _Rows(known, _among(known_strata, ~trains), patients[~trains])
    batch = _Rows(new[fresh], _among(new_strata, fresh), _among(theirs, fresh))
    p_values, selected = np.ones(len(candidates)), np.zeros(len(candidates), np.int8)
    p_values[fresh], selected[fresh], reasons = _decide(
        calibration, aligned[~trains], batch, options, 1 - trains.mean()
    )
    headline = f"{selected.sum():,} of {len(selected):,} passed at alpha {options.alpha:g}."
    return candidates.assign(p_value=p_values, selected=selected), [headline, *notes, *reasons]


@dataclass(frozen=True)
class _Rows:
    scores: np.ndarray
    strata: np.ndarray | None
    patients: np.ndarray | None


def _among(values: np.ndarray | pd.Series | None, rows: np.ndarray) -> np.ndarray | None:
    return None if values is None else np.asarray(values)[rows]


def _decide(
    calibration: _Rows,
    aligned: np.ndarray,
    batch: _Rows,
    options: Options,
    calibration_share: float,
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    selection = select(
        calibration.scores,
        aligned,
        batch.scores,
        options.alpha,
        calibration.patients,
        candidate_groups=batch.patients,
        calibration_strata=calibration.strata,
        strata=batch.strata,
        break_ties=options.seed if options.break_ties else None,
    )
    notes = _limit_note(selection)
    if options.delta is None:
        notes += shortfalls(selection, calibration_share)
        return selection.p_values, selection.selected, notes
    evidence = calibration.scores, aligned, options.alpha, options.delta, calibration.patients
    limit = selection.most_studies
    thresholds: dict[Hashable, float] = (
        {None: certify_threshold(*evidence, most_studies=limit)}
        if calibration.strata is None
        else certify_threshold(*evidence, strata=calibration.strata, most_studies=limit)
    )
    passes = np.zeros(len(batch.scores), bool)
    for stratum, (_, places) in selection.batches.items():
        threshold = thresholds.get(stratum, math.inf)
        passes[places] = (batch.scores[places] >= threshold) & (threshold < math.inf)
        found = (
            repr(threshold) if threshold < math.inf else "none; too few rows, or too many errors"
        )
        notes.append(
            f"Certified threshold{'' if stratum is None else f' for {stratum!r}'}: {found}"
        )
    return selection.p_values, passes & ~selection.over_limit, notes


def _limit_note(selection: Selection) -> list[str]:
    if selection.most_studies is None:
        return []
    return [
        f"Each patient's first rows count, up to {selection.most_studies:,}, in both tables. "
        f"Candidates over that limit, and not passed: {selection.over_limit.sum():,}."
    ]


def _training_rows(
    labelled: pd.DataFrame, columns: Columns, patients: np.ndarray, seed: int
) -> np.ndarray:
    """By the table's own `split` column if it has one; else none for a score, half for features."""
    column = find_column(labelled, "split")
    if column is not None:
        splits = texts(labelled, column).str.lower()
        fault = (
            f"expected one of {', '.join(TRAINING + CALIBRATION)}. Only the last two calibrate; "
            "rename the column if it isn't this split"
        )
        refuse_cells(labelled, column, ~splits.isin(TRAINING + CALIBRATION), fault)
        trains = splits.isin(TRAINING).to_numpy(bool)
        if trains.all():
            raise InputError(f"{table_name(labelled)}, column {column!r}: no row calibrates")
        if trains.any():
            refuse_shared_patients(patients, ~trains)
            return trains
    return np.zeros(len(labelled), bool) if columns.is_score else half_of_patients(patients, seed)


def _calibration_note(columns: Columns, patients: np.ndarray) -> str:
    who = "each taken as its own patient"
    if columns.patient:
        who = f"of {np.count_nonzero(np.bincount(patients)):,} patients"
    apart = ", with each stratum controlled apart" if columns.stratum else ""
    return f"Calibrated on {len(patients):,} rows, {who}{apart}."


def _training_note(predictor: str, columns: Columns, rows: int) -> str:
    if predictor == "constant":
        return (
            f"The {rows:,} training rows are all aligned or all misaligned: all scores are equal."
        )
    return f"Fitted {predictor} on {rows:,} other rows, with: {', '.join(columns.inputs)}."
