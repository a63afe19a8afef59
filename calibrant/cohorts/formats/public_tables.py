"""The tables of CheXpert Plus, PadChest and ReXGradient, under a manifest's column names."""

import json
from itertools import zip_longest
from pathlib import Path

import pandas as pd

from calibrant.cohorts.patients import PATIENT
from calibrant.errors import InputError
from calibrant.io.tables.columns import find_column, texts

REXGRADIENT_JSON = "_metadata_view_position.json"
_REXGRADIENT_FIELDS = ("PatientID", "AccessionNumber", "StudyDate", "Findings", "Impression")


def as_manifest(table: pd.DataFrame) -> pd.DataFrame:
    """Any other table comes back as it is."""
    if {"path_to_image", "deid_patient_id", "section_impression"} <= set(table.columns):
        # CheXpert Plus names the study in the path alone. Its `report` ends in boilerplate.
        studies = texts(table, "path_to_image").str.extract(r"(patient\d+/study\d+)")[0]
        sections = {"section_findings": "findings", "section_impression": "impression"}
        table = table.drop(columns="report", errors="ignore").rename(columns=sections)
        return table.assign(study_id=studies)
    if {"ImageID", "ImageDir"} <= set(table.columns):  # PadChest
        return table.assign(image=texts(table, "ImageDir") + "/" + texts(table, "ImageID"))
    if {"id", "StudyInstanceUid"} <= set(table.columns) and not find_column(table, *PATIENT):
        # ReXGradient's id is pPATIENT_aACCESSION_sSTUDY.
        return table.assign(patient_id=texts(table, "id").str.extract(r"^p(.+?)_a.+_s")[0])
    return table


def image_names(cell: str, columns: pd.Index) -> list[str]:
    """Where the file that a cell names may lie, in order of preference."""
    if "path_to_image" in columns and cell.endswith(".jpg"):  # CheXpert Plus has no JPEGs
        return [cell, cell[:-3] + "png", cell[:-3] + "dcm"]
    if "ImageDir" in columns:  # PadChest's archives are often unpacked into one folder
        return [cell, cell.rpartition("/")[2]]
    return [cell]


def read_rexgradient(path: Path) -> pd.DataFrame:
    """A row for each image, from the JSON file that lists each study's images and views."""
    try:
        rows = [
            [*map(study.get, _REXGRADIENT_FIELDS), image, view]
            for study in json.loads(path.read_bytes()).values()
            for image, view in zip_longest(
                study.get("ImagePath") or [""], study.get("ImageViewPosition") or ()
            )
        ]
    except (ValueError, AttributeError, TypeError, RecursionError):
        raise InputError(f"{path.name} is cut off, or is not ReXGradient's metadata") from None
    return pd.DataFrame(rows, columns=[*_REXGRADIENT_FIELDS, "image", "view"])
