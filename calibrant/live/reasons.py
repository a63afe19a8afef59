"""Why a study passes, or goes to review, beside the reasons that a `Selector` gives."""

from enum import StrEnum

from calibrant.limits import IMAGE_PIXELS


class Reason(StrEnum):
    """A study with several reasons for review is given the first."""

    REUSED_ID = "its id was used before, for another patient"
    NO_PATIENT = "no patient id"
    UNLISTED = "not in any manifest"
    MISSING = "image file not found"
    DAMAGED = "damaged image"
    OVERSIZED = f"image over the limit of {IMAGE_PIXELS:,} pixels"
    UNSUPPORTED = "image in an unsupported compression"
    NOT_CHEST = "not a chest"
    RAW = "not for presentation"
    PREPARED = "DICOM, but calibrated on equalised images"
    NO_FRONTAL = "no frontal image"
    UNKNOWN_VIEW = "view unknown"
    FEW_SAMPLES = "too few samples"
    UNFAMILIAR = "image unlike the calibration images"
    BARRED = "the draft is"  # followed by the gate: empty, looping, word salad or cut off
    SUSPENDED = "passing is suspended by the audit"
    SHIFTED = "recent scores have shifted"
    NOT_SELECTED = "not selected by Benjamini-Hochberg"
    SELECTED = "selected by Benjamini-Hochberg"
