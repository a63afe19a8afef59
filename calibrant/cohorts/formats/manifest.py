"""A manifest: a table with a row for each image, which gives its report and its patient.

The tables of CheXpert Plus, PadChest and ReXGradient are read as manifests.
"""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

import pandas as pd

from calibrant.cohorts.fields import copies_report, stored_fields
from calibrant.cohorts.images.table import (
    DATE,
    IMAGE,
    STUDY,
    file_names,
    image_folders,
    locate,
    read_dates,
    read_ids,
    refuse_no_files,
)
from calibrant.cohorts.images.views import UNKNOWN, UNSTATED, VIEW, image_ranks
from calibrant.cohorts.labels import read_labels
from calibrant.cohorts.patients import PATIENT, one_spelling
from calibrant.cohorts.reports.sections import Sections, notes_on, read_sections
from calibrant.cohorts.studies import Cohort, Exclusion, assemble
from calibrant.errors import InputError
from calibrant.io.tables.columns import (
    find_column,
    given_texts,
    refuse_cells,
    require_column,
    texts,
)
from calibrant.io.tables.read import read_table

REPORT = ("report", "report_text", "reference", "text")
SECTIONS = ("findings", "impression")
REXGRADIENT_JSON = "_metadata_view_position.json"
_REXGRADIENT_FIELDS = ("PatientID", "AccessionNumber", "StudyDate", "Findings", "Impression")
_EXPECTED = (*PATIENT, *STUDY, *IMAGE, *REPORT, *SECTIONS, *DATE, *VIEW)


class Manifest:
    """`files` has the paths of the table and of each image that exists, by the image's cell."""

    def __init__(self, path: Path, folders: Sequence[Path] = ()) -> None:
        if path.name.endswith(REXGRADIENT_JSON):
            self.table = _read_rexgradient(path)
        else:
            self.table = _as_manifest(read_table(path, _EXPECTED))
        self._names = file_names(self.table)
        # A link to the table may stand anywhere, so the folder of the file itself comes first.
        bases = map(Path.resolve, image_folders(*folders, path.resolve().parent, path.parent))
        self._paths = locate(self._names, list(dict.fromkeys(bases)), self._spellings)
        found = zip(self._names.tolist(), self._paths.tolist(), strict=True)
        self.files = {name: image for name, image in found if image} | {"": str(path.resolve())}

    def _spellings(self, name: str) -> list[str]:
        """What the file that a cell names may be called, in order of preference."""
        if "path_to_image" in self.table and name.endswith(".jpg"):  # CheXpert Plus has no JPEGs
            return [name, name[:-3] + "png", name[:-3] + "dcm"]
        if "ImageDir" in self.table:  # PadChest's archives are often unpacked into one folder
            return [name, name.rpartition("/")[2]]
        return [name]

    def read(self, columns: Sequence[str] = ()) -> Cohort:
        """With the prompt's `columns`."""
        rows = self.rows()
        require_column(self.table, *REPORT, *SECTIONS)
        reports = read_reports(self.table)
        rows["report"] = pd.array([report.reference for report in reports], "str")
        fields = stored_fields(self.table, columns, rows["report"], copies_report)
        labels = read_labels(self.table, rows["study_id"], complete=False)
        written = rows[rows["report"] != ""].drop_duplicates(["study_id", "report"])
        conflicts = written.loc[written["study_id"].duplicated(), "study_id"]
        # A study's later rows often leave blank what its first row gave.
        given = rows.join(fields)
        studies = given.mask(given == "").groupby("study_id", as_index=False).first()
        studies.loc[studies["study_id"].isin(conflicts), "reason"] = Exclusion.CONFLICT.value
        studies.loc[studies["patient_id"].isna(), "reason"] = Exclusion.NO_PATIENT.value
        studies = studies.fillna(dict.fromkeys(["report", "reason", *fields.columns], ""))
        cohort = assemble(studies, self._listed_images(rows), labels)
        kinds = zip(rows["study_id"], (report.dropped for report in reports), strict=True)
        omitted = {(note, study) for study, dropped in kinds for note in notes_on(dropped)}
        return replace(cohort, notes=cohort.notes | Counter(sorted(note for note, _ in omitted)))

    def rows(self) -> pd.DataFrame:
        """Each row's study_id, patient_id, date and reason."""
        table = self.table
        patient_column = require_column(table, *PATIENT)
        if not find_column(table, *STUDY):
            require_column(table, *IMAGE, STUDY[0])
        ids = read_ids(table)
        patients = one_spelling(ids["patient_id"])
        studies = ids["study_id"].where(ids["study_id"] != "", self._names)
        nameless = studies == ""
        studies = studies.mask(nameless, "row " + table.index.astype("str").to_series(table.index))
        first = patients.mask(patients == "").groupby(studies).transform("first")
        fault = "its study, or its image, is listed above under another patient"
        refuse_cells(table, patient_column, (patients != "") & (patients != first), fault)
        reason = nameless.map({True: Exclusion.NO_STUDY.value, False: ""}).astype("str")
        return ids.assign(
            study_id=studies, patient_id=patients, date=read_dates(table), reason=reason
        )

    def _listed_images(self, rows: pd.DataFrame) -> pd.DataFrame | None:
        named = self._names != ""
        if not named.any():
            return None
        refuse_no_files(self.table, self._paths, ", or list the images' folder after it")
        ranks = image_ranks(self.table, self._paths)
        # Without study ids, a patient's images of one day and one report may be one study's views.
        loose = rows[(ranks == UNSTATED) & (rows["study_id"] == self._names)]
        views = loose.groupby(["patient_id", "date", "report"])["study_id"].transform("nunique")
        ranks = ranks.mask(views.reindex(rows.index) > 1, UNKNOWN)
        images = {"study_id": rows["study_id"], "rank": ranks, "image": self._paths}
        return pd.DataFrame(images)[named].drop_duplicates()


def read_reports(table: pd.DataFrame) -> list[Sections]:
    """Each row's report, from a report column or from a column for each section."""
    if find_column(table, *REPORT):
        return _parsed(given_texts(table, *REPORT))
    findings, impressions = (_parsed(given_texts(table, name)) for name in SECTIONS)
    return [
        Sections(first.reference, second.reference, "", first.dropped | second.dropped)
        for first, second in zip(findings, impressions, strict=True)
    ]


def _parsed(cells: pd.Series) -> list[Sections]:
    once = {cell: read_sections(cell) for cell in cells.unique()}
    return [once[cell] for cell in cells.tolist()]


def _as_manifest(table: pd.DataFrame) -> pd.DataFrame:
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


def _read_rexgradient(path: Path) -> pd.DataFrame:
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
