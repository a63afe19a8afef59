"""How a release knows a study that its models trained on."""

import pandas as pd

from calibrant.cohorts.patients import patient_keys, study_keys
from calibrant.io.hashes import content_key


def patient_marks(patient_ids: pd.Series) -> pd.Series:
    return "patient " + patient_keys(patient_ids)


def study_marks(study_ids: pd.Series) -> pd.Series:
    return "study " + study_keys(study_ids)


def image_mark(pixels: bytes) -> str:
    return f"image {content_key(pixels).hex()}"


def were_trained_on(studies: pd.DataFrame, marks: set[str]) -> pd.Series:
    """By patient or by picture; by study id too, where the patient is not given."""
    same_image = [bool(pixels) and image_mark(pixels) in marks for pixels in studies["pixels"]]
    known = patient_marks(studies["patient_id"]).where(
        studies["patient_id"] != "", study_marks(studies["study_id"])
    )
    return known.map(marks.__contains__).astype(bool) | pd.Series(same_image, studies.index, bool)
