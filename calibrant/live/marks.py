"""The marks by which a release knows what its parts were fitted on."""

import unicodedata

import pandas as pd

from calibrant.cohorts.patients import patient_keys, study_keys
from calibrant.io.hashes import content_key
from calibrant.live.release import Release


def patient_marks(patient_ids: pd.Series) -> pd.Series:
    return "patient " + patient_keys(patient_ids)


def study_marks(study_ids: pd.Series) -> pd.Series:
    return "study " + study_keys(study_ids)


def image_mark(pixels: bytes) -> str:
    return f"image {content_key(pixels).hex()}"


def prompt_marks(studies: pd.DataFrame, release: Release) -> pd.Series:
    """Of what a question gives the prompt, whatever its case and spacing; else ""."""
    if not (release.takes_questions and release.field_columns):
        return pd.Series("", studies.index, "str")
    rows = studies[release.field_columns].fillna("").to_numpy(object)
    marks = [f"prompt {content_key(*map(_plain, row)).hex()}" for row in rows]
    return pd.Series(marks, studies.index, "str")


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def were_trained_on(studies: pd.DataFrame, release: Release) -> pd.Series:
    """By patient, picture or question; by study id too, where there is no patient or question."""
    patients = studies["patient_id"]
    asked = studies["content"] if release.takes_questions else patients.str[:0]
    marks = [
        patient_marks(patients).where(patients != "", ""),
        patient_marks(asked).where(asked != "", ""),  # A question is marked as a patient is.
        prompt_marks(studies, release),
        studies["pixels"].map(image_mark, na_action="ignore"),
        study_marks(studies["study_id"]).where((patients == "") & (asked == ""), ""),
    ]
    return pd.concat(marks, axis=1).map(release.trained.__contains__).astype(bool).any(axis=1)
