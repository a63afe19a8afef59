"""What every reader makes of its files: studies that are kept, and the rest with their reasons."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import pandas as pd

from calibrant.cohorts.images import dicom
from calibrant.cohorts.images.faults import DamagedImage, OversizedImage, UnsupportedImage
from calibrant.cohorts.images.views import NOT_CHEST, RAW, UNKNOWN, UNSTATED, best_first
from calibrant.cohorts.labels import ORIGIN, with_origin
from calibrant.conditions import CONDITIONS
from calibrant.errors import InputError
from calibrant.prompts import FIELD

COLUMNS = ["study_id", "patient_id", "date", "image", "report", "labelled", *CONDITIONS]
CONTENT = "content"  # In a cohort of questions: what a question shares with its repeats.
NAME_THE_VIEWS = "give the manifest a `view` column, or Open-i its indiana_projections.csv"


class Exclusion(StrEnum):
    """Why a study is left out. One with several faults counts under the first."""

    NO_PATIENT = "no patient id"
    NO_STUDY = "no study id"
    NOT_DOWNLOADED = "neither report nor image downloaded"
    NO_REPORT = "no report"
    DAMAGED_REPORT = "damaged report"
    CONFLICT = "rows with different reports"
    NO_TEXT = "no findings or impression"
    NO_IMAGE = "no image listed"
    IMAGE_MISSING = "image file not found"
    NOT_CHEST = dicom.NOT_CHEST
    RAW = dicom.RAW
    NO_FRONTAL = "no frontal image"
    UNKNOWN_VIEW = "view unknown"
    DAMAGED_IMAGE = DamagedImage.reason
    OVERSIZED = OversizedImage.reason
    UNSUPPORTED = UnsupportedImage.reason
    COPY = "same image as another patient's"
    NO_QUESTION = "no question"
    NO_REFERENCE = "no reference"
    REPEATED_QUESTION = "same question as another user's"


@dataclass(frozen=True)
class Cohort:
    studies: pd.DataFrame  # COLUMNS, ORIGIN and a prompt's columns, by date and then study
    left_out: pd.DataFrame  # study_id, reason
    notes: dict[str, int] = field(default_factory=dict)  # counts of what else a user should know
    askers: dict[str, str] = field(default_factory=dict)  # by a question's key, its one patient

    def reasons(self) -> dict[str, int]:
        counts = self.left_out["reason"].value_counts()
        return {reason.value: int(counts[reason]) for reason in Exclusion if reason in counts}

    def without(self, faults: Mapping[str, Exclusion]) -> "Cohort":
        """Less these studies, by id."""
        dropped = self.studies["study_id"].isin(faults.keys())
        more = self.studies.loc[dropped, ["study_id"]]
        more["reason"] = pd.array([faults[study].value for study in more["study_id"]], "str")
        left_out = pd.concat([self.left_out, more], ignore_index=True)
        return Cohort(self.studies[~dropped].reset_index(drop=True), left_out, self.notes)

    def __post_init__(self) -> None:
        if self.studies.empty:
            counts = "; ".join(f"{reason}: {count:,}" for reason, count in self.reasons().items())
            advice = f": {NAME_THE_VIEWS}" if Exclusion.UNKNOWN_VIEW in self.reasons() else ""
            raise InputError(
                f"the cohort has no usable study ({counts or 'it lists none'}){advice}"
            )


def assemble(
    studies: pd.DataFrame,
    images: pd.DataFrame | None,
    labels: pd.DataFrame | None,
    needs_text: bool = True,
) -> Cohort:
    """Give each study its best frontal image and its labels, or its reason for being left out.

    studies: study_id, patient_id, date, report, and reason ("" where none is known yet); and
        `labelled_section` if the labels describe only part of a report; and a prompt's columns.
    images: study_id, rank, image ("" where the file is absent), in order of preference; None
        for a cohort of reports alone.
    labels: `labelled`, the conditions and perhaps `by_people`, indexed by study id.
    """
    studies = studies.set_index("study_id")
    faults = {Exclusion.NO_TEXT: studies["report"] == ""} if needs_text else {}
    notes = {}
    if images is None:
        studies["image"] = pd.Series(None, studies.index, "str")
    else:
        images = best_first(images, images["image"] != "")
        chosen = images[images["usable"]].drop_duplicates("study_id")
        studies["image"] = chosen.set_index("study_id")["image"].astype("str")
        faults |= _image_faults(studies, images)
        notes = {
            "images taken for frontal, with no view given": int((chosen["rank"] == UNSTATED).sum()),
            "images of unknown view": int((images["rank"] == UNKNOWN).sum()),
        }
    reason = studies["reason"].astype("str")
    for fault, found in faults.items():
        reason = reason.mask((reason == "") & found, fault.value)
    if labels is None:
        labels = pd.DataFrame(columns=["labelled", *CONDITIONS], dtype="int8")
    labels = labels.reindex(studies.index, fill_value=0)
    kept = with_origin(pd.concat([studies, labels], axis=1)[reason == ""]).reset_index()
    kept = kept[[*COLUMNS, *ORIGIN, *kept.filter([CONTENT]), *field_columns(kept)]]
    kept = kept.astype({"labelled": bool, "by_people": bool})
    kept = kept.astype({"date": "datetime64[s]", "patient_id": "str", "report": "str"})
    left_out = reason[reason != ""].sort_index().reset_index()
    notes = {note: count for note, count in notes.items() if count}
    return Cohort(kept.sort_values(["date", "study_id"], ignore_index=True), left_out, notes)


def field_columns(studies: pd.DataFrame) -> list[str]:
    return [column for column in studies.columns if column.startswith(FIELD)]


def _image_faults(studies: pd.DataFrame, images: pd.DataFrame) -> dict[Exclusion, pd.Series]:
    best = images.groupby("study_id")["rank"].min().reindex(studies.index)
    lacking = studies["image"].isna()

    def has(rank: int) -> pd.Series:
        return lacking & studies.index.isin(images.loc[images["rank"] == rank, "study_id"])

    return {
        Exclusion.NO_IMAGE: best.isna(),
        Exclusion.IMAGE_MISSING: lacking & (best <= UNSTATED),
        Exclusion.NOT_CHEST: has(NOT_CHEST),
        Exclusion.RAW: has(RAW),
        Exclusion.UNKNOWN_VIEW: has(UNKNOWN),
        Exclusion.NO_FRONTAL: lacking,
    }
