"""The image files of an inbox, with what manifests, folder names and DICOM headers say of them."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from calibrant.cohorts.fields import copies_report, stored_fields
from calibrant.cohorts.formats.manifest import read_reports
from calibrant.cohorts.formats.mimic import Mimic
from calibrant.cohorts.images import dicom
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
from calibrant.cohorts.images.views import (
    OTHER,
    PICTURES,
    UNKNOWN,
    UNSTATED,
    VIEW,
    VIEW_TAGS,
    header_rank,
    image_ranks,
)
from calibrant.cohorts.patients import PATIENT
from calibrant.errors import InputError
from calibrant.io.fingerprint import digest_file
from calibrant.io.tables.columns import find_column, given_texts, require_column
from calibrant.live.intake.inbox import Entry, Inbox
from calibrant.live.reasons import Reason

_DICOM = (".dcm", ".dicom")
_NOT_IMAGES = ("SR", "PR", "KO", "DOC")  # modalities: reports, annotations and documents
_TAGS = [
    *("StudyInstanceUID", "PatientID", "AccessionNumber", "StudyDate"),
    *(*VIEW_TAGS, *dicom.FITNESS_TAGS),
]
_MIMIC_PATH = re.compile(r"(?:.*/)?p(\d+)/s(\d+)/[^/]+")


@dataclass(frozen=True)
class ImageFile:
    name: str
    path: str
    study_id: str = ""
    patient_id: str = ""
    day: str = ""  # as 2025-03-31
    rank: int = UNSTATED
    accession: str = ""
    fault: str = ""
    content: str = ""  # a hash, once the file has been opened
    unfit: str = ""  # why its header rules it out, whatever its view
    is_usable: bool = False  # known once it is ranked among its study's files
    # What its table gives of its study: fields or samples. None until a table that must has come.
    inputs: dict[str, Any] | None = field(default_factory=dict)

    @property
    def sent_as(self) -> str:
        return f"study:{self.study_id}" if self.study_id else self.content or f"path:{self.name}"

    @property
    def is_picture(self) -> bool:
        return self.path.lower().endswith(PICTURES)


def list_images(inbox: Inbox, fields: Sequence[str] = ()) -> tuple[list[ImageFile], list[str]]:
    """The files that may be new, none of them opened yet, and the tables that named them."""
    mimic = Mimic.recognise((entry.name, entry.path) for entry in inbox.entries)
    if inbox.is_folder and mimic and not fields and "metadata" in mimic.files:
        return _of_mimic(mimic, inbox), []
    listed: list[ImageFile] = []
    tables = []
    for entry in inbox.new:
        if entry.is_table and inbox.is_changing(entry.path):
            return [], []  # Its images would be taken for studies of unknown patients.
        if entry.is_table and (rows := _of_manifest(entry, inbox, fields)) is not None:
            listed += rows
            tables.append(entry.path)
    has_manifest = tables or any(e.is_table and inbox.is_done(e.path) for e in inbox.entries)
    named = {file.path for file in listed}
    others = (entry for entry in inbox.new if not entry.is_table and entry.path not in named)
    unlisted = [_of_path(entry, bool(has_manifest)) for entry in others]
    if fields and unlisted and not has_manifest:
        raise InputError(
            "this release's prompt needs a manifest beside the images, with the columns "
            f"{', '.join(['image', *fields])}."
        )
    return listed + [replace(file, inputs=None) if fields else file for file in unlisted], tables


def opened(file: ImageFile, bars_dicom: bool) -> ImageFile | None:
    """With its content's hash and its header's say. None if it is no image and never will be."""
    suffix = Path(file.path).suffix.lower()
    try:
        with Path(file.path).open("rb") as stream:
            head = stream.read(132)
        if not (dicom.is_dicom(head) or file.study_id or suffix in PICTURES + _DICOM):
            return None
        file = replace(file, content=f"file:{digest_file(file.path)}")
    except (OSError, ValueError):
        return file
    if not dicom.is_dicom(head):
        return file
    tags = dicom.read_tags(file.path, _TAGS) or dict.fromkeys(_TAGS, "")
    if tags["Modality"] in _NOT_IMAGES or Path(file.path).name.upper() == "DICOMDIR":
        return None
    day = re.fullmatch(r"(\d{4})\.?(0[1-9]|1[0-2])\.?([0-3]\d)", tags["StudyDate"].strip())
    view = header_rank(tags)
    patient_id = file.patient_id or tags["PatientID"].strip()
    return replace(
        file,
        study_id=file.study_id or tags["StudyInstanceUID"].strip(),
        patient_id=patient_id,
        accession=file.accession or tags["AccessionNumber"].strip(),
        day=file.day or ("-".join(day.groups()) if day else ""),
        rank=view if view == OTHER or file.rank in (UNSTATED, UNKNOWN) else file.rank,
        fault="" if patient_id else file.fault,
        unfit=dicom.unfit_header(tags) or (Reason.PREPARED if bars_dicom else ""),
    )


def about_studies(table: pd.DataFrame) -> pd.DataFrame:
    """Each row's study_id, patient_id, day, accession and fault, as far as the table gives them."""
    ids = read_ids(table)
    lacking = (ids["patient_id"] == "") & (find_column(table, *PATIENT) is not None)
    return ids.assign(
        day=days(read_dates(table)),
        accession=given_texts(table, "accession_number", "accession"),
        fault=lacking.map({True: Reason.NO_PATIENT.value, False: ""}),
    )


def report_fields(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """The prompt's columns, none of which may copy a report that the table has too."""
    if not names:
        return table[[]]
    reports = pd.Series([report.reference for report in read_reports(table)], table.index, "str")
    return stored_fields(table, names, reports, copies_report)


def by_study(rows: pd.DataFrame, studies: pd.Series) -> pd.DataFrame:
    """A study's later rows often leave blank what its first row gave."""
    return rows.mask(rows == "").groupby(studies, sort=False).first().fillna("")


def _of_manifest(entry: Entry, inbox: Inbox, fields: Sequence[str]) -> list[ImageFile] | None:
    """None for a table in a folder that names no images."""
    table = inbox.read_table(entry, (*PATIENT, *STUDY, *IMAGE, *DATE, *VIEW))
    if inbox.is_folder and not find_column(table, *IMAGE):
        return None
    rows = image_rows(table, entry, inbox)
    studies = rows["study_id"].where(rows["study_id"] != "", rows["name"])
    if fields:
        rows["inputs"] = (
            by_study(report_fields(table, fields), studies).loc[studies].to_dict("records")
        )
    return files_of(rows[studies != ""])


def image_rows(table: pd.DataFrame, entry: Entry, inbox: Inbox) -> pd.DataFrame:
    """For each row, what `ImageFile` holds of it."""
    require_column(table, *IMAGE)
    names, home = file_names(table), Path(entry.path).parent
    found = locate(names, image_folders(home))
    # An absent file is awaited beside the manifest.
    paths = found.where(found != "", names.replace("", f"{entry.path}/none"))
    # A DICOM header has its say once the file is opened.
    pictures = names.where(names.str.lower().str.endswith(PICTURES), "")
    rows = about_studies(table).assign(
        name=names,
        path=[os.path.normpath(home / path) for path in paths.tolist()],
        rank=image_ranks(table, pictures).mask(names == "", UNKNOWN),
    )
    if ((names != "") | (rows["study_id"] != "")).any() and not inbox.is_folder:
        refuse_no_files(table, found)
    return rows


def _of_mimic(mimic: Mimic, inbox: Inbox) -> list[ImageFile]:
    """The metadata table may list far more studies than were downloaded."""
    images = mimic.images()
    arrived = images["image"].isin([entry.path for entry in inbox.new])
    images = images[images["study_id"].isin(images.loc[arrived, "study_id"])]
    absent = f"{inbox.source}/" + images["name"]
    rows = images[["name", "study_id", "patient_id", "rank"]].assign(
        path=images["image"].where(images["image"] != "", absent), day=days(images["date"])
    )
    return files_of(rows)


def _of_path(entry: Entry, has_manifest: bool) -> ImageFile:
    name = entry.name
    if match := _MIMIC_PATH.fullmatch(entry.path):
        is_picture = name.lower().endswith(PICTURES + _DICOM)
        return ImageFile(name, entry.path, match[2] if is_picture else "", match[1])
    return ImageFile(name, entry.path, fault=Reason.UNLISTED if has_manifest else "")


def files_of(rows: pd.DataFrame) -> list[ImageFile]:
    return [ImageFile(**row) for row in rows.to_dict("records")]


def days(dates: pd.Series) -> pd.Series:
    return pd.to_datetime(dates).dt.strftime("%Y-%m-%d").fillna("")
