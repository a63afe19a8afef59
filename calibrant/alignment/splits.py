"""Which patients tune, train, calibrate and test."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from calibrant.conformal.selection.bh import Batch
from calibrant.errors import InputError
from calibrant.io.lots import lots

SPLITS = ("tuning", "training", "calibration", "test")
# With fewer labelled studies, learning a score gains less than calibration loses by those rows.
LEARN_FROM = 800
LEARN_BESIDE_SAMPLE = 300  # Fewer will do where calibration loses no row to them.
UNUSED = "unused"  # a role beside those of SPLITS


@dataclass(frozen=True)
class Shares:
    """`test` is a share of all patients. The other two are shares of those left, the labelled
    ones, and what they leave calibrates."""

    tuning: float
    training: float
    test: float

    @property
    def calibration(self) -> float:
        return 1 - self.tuning - self.training


def assign(patient_ids: Iterable[object], shares: Shares, seed: int) -> np.ndarray:
    """Each study's split. It depends on its patient and the seed alone, so it never changes."""
    draws = lots("split", patient_ids, seed)
    # From the top, so that trading training for calibration leaves the test patients alone.
    edges = (1 - shares.test) * np.array([shares.tuning, shares.tuning + shares.training, 1])
    return np.array(SPLITS)[np.searchsorted(edges, draws, side="right")]


def roles(splits: np.ndarray, learn_from: int) -> np.ndarray:
    """What each study is used for: its split, or with few labelled studies, calibration.

    Only their number counts. Were it to depend on verdicts, calibration would be biased.
    """
    labelled = splits != "test"
    return splits if labelled.sum() >= learn_from else np.where(labelled, "calibration", splits)


def roles_beside_sample(
    splits: np.ndarray,
    patients: np.ndarray,
    sampled: np.ndarray,
    judged: np.ndarray,
    learn_from: int,
) -> np.ndarray:
    """All of a random sample calibrates, and the other patients outside the test split train.

    judged: whether anything has judged the study. If nothing but the sample has been, the test
    studies are decided all the same.
    """
    used = np.where(splits == "calibration", "training", splits).astype(object)
    if (judged & ~sampled).any():
        used[~judged] = UNUSED
    else:
        used[used != "test"] = UNUSED
    used[np.isin(patients, patients[sampled])] = UNUSED
    used[sampled] = "calibration"
    teaches = np.isin(used, ["tuning", "training"])
    if teaches.sum() < min(learn_from, LEARN_BESIDE_SAMPLE):
        used[teaches] = UNUSED
    return used


def half_of_patients(patients: np.ndarray, seed: int) -> np.ndarray:
    """Which rows train, for a user's labelled rows. Patients are numbered from 0."""
    count = patients.max(initial=-1) + 1
    if count < 2:
        raise InputError("it takes at least two labelled patients: to train, and to calibrate")
    return (np.random.default_rng(seed).permutation(count) < count // 2)[patients]


def refuse_shared_patients(patients: np.ndarray, calibrates: np.ndarray) -> None:
    shared = set(patients[calibrates].tolist()) & set(patients[~calibrates].tolist())
    if shared:
        raise InputError(
            f"patients in both calibration and training: {len(shared):,}. That voids the "
            "guarantee: put all of a patient's rows on one side."
        )


def out_of_reach(
    patient_ids: Iterable[object], shares: Shares, seed: int, alpha: float, learn_from: int = 0
) -> str | None:
    """Why not even flawless drafts could pass at alpha, from the held-out studies' patients alone.

    None if they could.
    """
    ids = np.array([str(patient) for patient in patient_ids])
    used = roles(assign(ids, shares, seed), learn_from)
    patients = np.unique(ids[used == "calibration"], return_inverse=True)[1]
    flawless = Batch.of(np.zeros(len(patients)), np.ones(len(patients), bool), patients, np.ones(1))
    if flawless.selected(alpha).any():
        return None
    share = 1 if (used != "test").sum() < learn_from else shares.calibration
    more = (flawless.rows_short(alpha) or 1) / (share * (1 - shares.test))
    return (
        f"{len(patients):,} calibration studies can pass nothing at an alpha below "
        f"{flawless.smallest_alpha():.3g}; alpha {alpha:g} takes at least {math.ceil(more):,} "
        "more held-out studies."
    )
