"""Tell when two ids name one patient, or one study."""

import re
import unicodedata

import pandas as pd

PATIENT = ("patient_id", "patient", "subject_id", "subject", "mrn", "deid_patient_id")
_NUMBER = r"^'?p?0*([0-9]+)(?:\.0+)?$"


def patient_keys(ids: pd.Series) -> pd.Series:
    """Ids without what exports and spreadsheets change: case, leading zeros, a trailing `.0`.

    MIMIC-CXR's folder `p10000032` is its tables' patient 10000032. Taking two patients for one
    costs a little power; taking one for two would void the guarantee.
    """
    keys = ids.astype("str").str.normalize("NFKC").str.strip().str.lower()
    return keys.str.replace(_NUMBER, r"\1", regex=True)


def patient_key(patient: object) -> str:
    """One of `patient_keys`, without the milliseconds that pandas takes."""
    return re.sub(_NUMBER, r"\1", unicodedata.normalize("NFKC", str(patient)).strip().lower())


def one_spelling(ids: pd.Series) -> pd.Series:
    """Each id as its patient was first spelled."""
    return ids.groupby(patient_keys(ids)).transform("first")


def study_keys(study_ids: pd.Series) -> pd.Series:
    """Ids without what exports change. MIMIC-CXR's folder s5001 is its tables' study 5001."""
    return patient_keys(study_ids.astype("str").str.replace(r"^[sS]([0-9]+)$", r"\1", regex=True))
