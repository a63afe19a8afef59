"""Why a study passes, or goes to review, beside the reasons that a `Selector` gives."""

from enum import StrEnum

from calibrant.cohorts.studies import Exclusion


class Reason(StrEnum):
    """A study with several reasons for review is given the first."""

    REUSED_ID = "its id was used before, for another patient"
    NO_PATIENT = Exclusion.NO_PATIENT.value
    UNLISTED = "not in any manifest"
    NO_QUESTION = Exclusion.NO_QUESTION.value
    NO_IMAGE = Exclusion.NO_IMAGE.value
    MISSING = Exclusion.IMAGE_MISSING.value
    DAMAGED = Exclusion.DAMAGED_IMAGE.value
    OVERSIZED = Exclusion.OVERSIZED.value
    UNSUPPORTED = Exclusion.UNSUPPORTED.value
    NOT_CHEST = Exclusion.NOT_CHEST.value
    RAW = Exclusion.RAW.value
    PREPARED = "DICOM, but calibrated on equalised images"
    NO_FRONTAL = Exclusion.NO_FRONTAL.value
    UNKNOWN_VIEW = Exclusion.UNKNOWN_VIEW.value
    FEW_SAMPLES = "too few samples"
    EMPTY_FIELD = "a column that the prompt needs is empty"
    UNFAMILIAR = "image unlike the calibration images"
    ASKED_BEFORE = "the same question was asked before"
    BARRED = "the draft is"  # followed by the gate: empty, looping, word salad or cut off
    SUSPENDED = "passing is suspended by the audit"
    SHIFTED = "recent scores have shifted"
    NOT_SELECTED = "not selected by Benjamini-Hochberg"
    SELECTED = "selected by Benjamini-Hochberg"
