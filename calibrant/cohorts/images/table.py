"""A table with a row for each image: whose it is, and where its file lies."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from calibrant.cohorts.patients import PATIENT
from calibrant.errors import InputError
from calibrant.io.tables.columns import find_column, given_texts, refuse_cells, table_name, texts
from calibrant.io.tables.dates import dates

STUDY = ("study_id", "study", "accession_number", "accession", "study_instance_uid")
IMAGE = (
    *("image", "image_path", "image_file", "path_to_image"),
    *("path", "file", "file_name", "file_path"),
)
DATE = ("date", "study_date", "exam_date", "study_date_dicom")


def read_ids(table: pd.DataFrame) -> pd.DataFrame:
    """Each row's study_id and patient_id, "" where it gives none."""
    return pd.DataFrame({names[0]: read_id_column(table, names) for names in (PATIENT, STUDY)})


def read_id_column(table: pd.DataFrame, names: Sequence[str]) -> pd.Series:
    if column := find_column(table, *names):
        # A spreadsheet saves a long number as 1.23457E+15, which makes different ids equal.
        rounded = texts(table, column).str.fullmatch(r"[0-9][.,][0-9]+[eE]\+[0-9]+")
        fault = "a spreadsheet rounded this id; export the column again as text"
        refuse_cells(table, column, rounded, fault)
    return given_texts(table, *names)


def read_dates(table: pd.DataFrame) -> pd.Series:
    column = find_column(table, *DATE)
    return dates(table, column) if column else pd.Series(pd.NaT, table.index, "datetime64[s]")


def file_names(table: pd.DataFrame, columns: Sequence[str] = IMAGE) -> pd.Series:
    return given_texts(table, *columns).str.replace("\\", "/")


def image_folders(*homes: Path) -> list[Path]:
    """Where the files of a table in one of these folders may lie, in order of preference."""
    return [folder for home in homes for folder in (home, home / "images") if folder.is_dir()]


def locate(
    names: pd.Series,
    folders: Sequence[Path],
    spellings: Callable[[str], list[str]] = lambda name: [name],
) -> pd.Series:
    """The path of each named file, "" where there is none."""

    def first(name: str) -> str:
        places = (
            spelling if spelling[:1] == "/" else f"{folder}/{spelling}"
            for spelling in spellings(name)
            for folder in folders
        )
        return next(filter(os.path.isfile, places), "")

    return names.map({name: name and first(name) for name in names.unique()}).astype("str")


def refuse_no_files(table: pd.DataFrame, paths: pd.Series, advice: str = "") -> None:
    if (paths == "").all():
        raise InputError(
            f"none of the files in column {find_column(table, *IMAGE)!r} of {table_name(table)} "
            f"exists: give paths relative to the manifest{advice}"
        )
