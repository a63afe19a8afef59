"""A manifest: a table with a row for each image, which gives its report and its patient."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from calibrant.cohorts.formats import public_tables
from calibrant.cohorts.images.views import VIEW, image_ranks
from calibrant.cohorts.labels import read_labels
from calibrant.cohorts.patients import PATIENT, one_spelling
from calibrant.cohorts.reports.sections import dropped_sections, join_sections, target_text
from calibrant.cohorts.studies import UNKNOWN, UNSTATED, Cohort, Reason, assemble
from calibrant.errors import InputError
from calibrant.io.tables.columns import MISSING, find_column, refuse_cells, require_column, texts
from calibrant.io.tables.dates import dates
from calibrant.io.tables.read import read_table

STUDY = ("study_id", "study", "accession_number", "accession", "study_instance_uid")
IMAGE = (
    *("image", "image_path", "image_file", "path_to_image"),
    *("path", "file", "file_name", "file_path"),
)
REPORT = ("report", "report_text", "reference", "text")
SECTIONS = ("findings", "impression")
DATE = ("date", "study_date", "exam_date", "study_date_dicom")
_EXPECTED = (*PATIENT, *STUDY, *IMAGE, *REPORT, *SECTIONS, *DATE, *VIEW)


class Manifest:
    """`files` has the paths of the table and of each image that exists, by the image's cell."""

    def __init__(self, path: Path, folders: Sequence[Path] = ()) -> None:
        if path.name.endswith(public_tables.REXGRADIENT_JSON):
            self.table = public_tables.read_rexgradient(path)
        else:
            self.table = public_tables.as_manifest(read_table(path, _EXPECTED))
        self._image_column = find_column(self.table, *IMAGE)
        self.images = cells(self.table, IMAGE).str.replace("\\", "/")
        # A link to the table may stand anywhere, so the folder of the file itself comes first.
        homes = [*folders, path.resolve().parent, path.parent]
        bases = [base.resolve() for home in homes for base in (home, home / "images")]
        self._bases = [str(base) for base in dict.fromkeys(bases) if base.is_dir()]
        found = {cell: self._locate(cell) for cell in self.images.unique() if cell}
        self.files = {cell: image for cell, image in found.items() if image}
        self.files[""] = str(path.resolve())

    def _locate(self, cell: str) -> str:
        names = public_tables.image_names(cell, self.table.columns)
        places = (
            name if name[:1] == "/" else f"{base}/{name}" for name in names for base in self._bases
        )
        return next(filter(os.path.isfile, places), "")

    def read(self) -> Cohort:
        rows = self._rows()
        labels = read_labels(self.table, rows["study_id"], complete=False)
        written = rows[rows["report"] != ""].drop_duplicates(["study_id", "report"])
        conflicts = written.loc[written["study_id"].duplicated(), "study_id"]
        # A study's later rows often leave blank what its first row gave.
        studies = rows.mask(rows == "").groupby("study_id", as_index=False).first()
        studies.loc[studies["study_id"].isin(conflicts), "reason"] = Reason.CONFLICT.value
        studies.loc[studies["patient_id"].isna(), "reason"] = Reason.NO_PATIENT.value
        studies = studies.fillna({"report": "", "reason": ""})
        cohort = assemble(studies, self._listed_images(rows), labels)
        return replace(cohort, notes=cohort.notes | _dropped(self.table, rows["study_id"]))

    def _rows(self) -> pd.DataFrame:
        """Each row's study_id, patient_id, date, report and reason."""
        table = self.table
        patient_column = require_column(table, *PATIENT)
        if self._image_column is None and find_column(table, *STUDY) is None:
            require_column(table, *IMAGE, STUDY[0])
        refuse_rounded_ids(table)
        patients, studies = cells(table, PATIENT), cells(table, STUDY)
        patients = one_spelling(patients)
        studies = studies.where(studies != "", self.images)
        nameless = studies == ""
        studies = studies.mask(nameless, "row " + table.index.astype("str").to_series(table.index))
        first = patients.mask(patients == "").groupby(studies).transform("first")
        fault = "its study, or its image, is listed above under another patient"
        refuse_cells(table, patient_column, (patients != "") & (patients != first), fault)
        date = find_column(table, *DATE)
        rows = {
            "study_id": studies,
            "patient_id": patients,
            "date": dates(table, date) if date else pd.NaT,
            "report": report_texts(table),
            "reason": nameless.map({True: Reason.NO_STUDY.value, False: ""}).astype("str"),
        }
        return pd.DataFrame(rows)

    def _listed_images(self, rows: pd.DataFrame) -> pd.DataFrame | None:
        named = self.images != ""
        if not named.any():
            return None
        if len(self.files) == 1:
            raise InputError(
                f"none of the files in column {self._image_column!r} exists: give paths "
                "relative to the manifest, or list the images' folder after it"
            )
        paths = self.images.map(self.files).fillna("").where(named, "")
        ranks = image_ranks(self.table, paths)
        # Without study ids, a patient's images of one day and one report may be one study's views.
        loose = rows[(ranks == UNSTATED) & (rows["study_id"] == self.images)]
        views = loose.groupby(["patient_id", "date", "report"])["study_id"].transform("nunique")
        ranks = ranks.mask(views.reindex(rows.index) > 1, UNKNOWN)
        images = {"study_id": rows["study_id"], "rank": ranks, "image": paths}
        return pd.DataFrame(images)[named].drop_duplicates()


def cells(table: pd.DataFrame, names: Sequence[str]) -> pd.Series:
    """The first of these columns, "" where a cell is missing or there is no such column."""
    column = find_column(table, *names)
    if column is None:
        return pd.Series("", table.index, "str")
    typed = texts(table, column)
    return typed.mask(typed.str.lower().isin(MISSING), "")


def report_texts(table: pd.DataFrame) -> pd.Series:
    """Each row's findings and impression, from a report column or from a column for each."""
    targets = [
        column.map({cell: target_text(cell, bare=True) for cell in column.unique()})
        for column in _report_columns(table)
    ]
    reports = [join_sections(*parts) for parts in zip(*targets, strict=True)]
    return pd.Series(reports, table.index, "str")


def _report_columns(table: pd.DataFrame) -> list[pd.Series]:
    if find_column(table, *SECTIONS) and not find_column(table, *REPORT):
        return [cells(table, [name]) for name in SECTIONS]
    require_column(table, *REPORT, *SECTIONS)
    return [cells(table, REPORT)]


def _dropped(table: pd.DataFrame, study_ids: pd.Series) -> Counter[str]:
    """How many studies' references omit each kind of text."""
    columns = _report_columns(table)
    notes = {cell: dropped_sections(cell) for column in columns for cell in column.unique()}
    found = {
        (note, study)
        for column in columns
        for study, cell in zip(study_ids, column, strict=True)
        for note in notes[cell]
    }
    return Counter(sorted(note for note, _ in found))


def refuse_rounded_ids(table: pd.DataFrame) -> None:
    """A spreadsheet saves a long number as 1.23457E+15, which makes different ids equal."""
    for names in (PATIENT, STUDY):
        if column := find_column(table, *names):
            rounded = texts(table, column).str.fullmatch(r"[0-9][.,][0-9]+[eE]\+[0-9]+")
            fault = "a spreadsheet rounded this id; export the column again as text"
            refuse_cells(table, column, rounded, fault)
