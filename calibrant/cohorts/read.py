"""Recognise a cohort's format, and read its studies."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from calibrant.cohorts.formats.manifest import REXGRADIENT_JSON, Manifest
from calibrant.cohorts.formats.mimic import Mimic
from calibrant.cohorts.formats.openi import OpenI
from calibrant.cohorts.formats.questions import EXPECTED, Questions, holds_questions
from calibrant.cohorts.studies import COLUMNS, Cohort
from calibrant.errors import InputError
from calibrant.io.fingerprint import fingerprint_named, walk
from calibrant.io.tables import json_lines
from calibrant.io.tables.read import SUFFIXES, read_table, table_file

Location = str | os.PathLike[str]


def read_cohort(path: Location, *more: Location) -> pd.DataFrame:
    """Read MIMIC-CXR, Open-i or a manifest, from one or more files and folders.

    Returns a row for each usable study, by date: `study_id`, `patient_id`, `date` (may be empty),
    `image` (the frontal image's path; empty throughout if the cohort has no images), `report`
    (findings and impression), `labelled`, and the 14 conditions in CheXbert's classes.
    `attrs["left_out"]` counts the other studies by reason. No image is decoded.
    """
    cohort = index_cohort([path, *more])
    studies = cohort.studies[COLUMNS]
    studies.attrs["left_out"] = cohort.reasons()
    return studies


def index_cohort(
    paths: Iterable[Location], task: str = "reports", columns: Sequence[str] = ()
) -> Cohort:
    """As `read_cohort`, with the labels' origin, a prompt's `columns`, and what was left out."""
    try:
        return find_cohort(paths, task).read(columns)
    except OSError as error:
        raise InputError(f"a file of the cohort can't be read: {error.strerror}") from None


def fingerprint_cohort(paths: Iterable[Location], memo: Path, task: str = "reports") -> str:
    """Hash the files that the cohort is read from, wherever they lie and however they're split."""
    return fingerprint_named(find_cohort(paths, task).files, memo)


def question_table(paths: Sequence[Path]) -> pd.DataFrame | None:
    """The cohort's table, if it is one of questions."""
    if len(paths) != 1 or not paths[0].is_file() or not table_file(paths[0]):
        return None
    try:
        table = read_table(paths[0], EXPECTED)
    except InputError:  # As a manifest it has another header, and may yet be read.
        return None
    return table if holds_questions(table) else None


def find_cohort(
    paths: Iterable[Location], task: str = "reports"
) -> Mimic | OpenI | Manifest | Questions:
    """Recognise the format and list its files, without reading reports."""
    roots = [Path(path).expanduser() for path in paths]
    for root in roots:
        if not root.exists():
            raise InputError(f"the cohort {root} does not exist")
    if task == "answers":
        if len(roots) > 1 or not roots[0].is_file() or not table_file(roots[0]):
            raise InputError(
                "a cohort of questions is one file, in JSON Lines, CSV, Parquet or xlsx: give "
                "it to `calibrant init DIR --cohort`"
            )
        return Questions(roots[0])
    folders = [root for root in roots if root.is_dir()]
    tables = [root for root in roots if root.is_file() and _is_table(root)]
    inside = _tables_in(folders)
    manifests = [table for table in tables if not _in_public_cohort(table)]
    manifests = manifests or [table for table in inside if table.name.lower()[:9] == "manifest."]
    if not manifests:
        found = [file for root in roots for file in walk(root)]
        if public := Mimic.recognise(found) or OpenI.recognise(found):
            return public
        manifests = inside
    if len(manifests) == 1:
        return Manifest(manifests[0], folders)
    where = " and ".join(map(str, roots))
    if manifests:
        raise InputError(f"{where}: {len(manifests)} tables could be the manifest; name one")
    raise InputError(
        f"{where} holds no cohort: expected MIMIC-CXR (files/p10/...), Open-i "
        "(NLMCXR_reports.tgz), or a table in CSV, JSON Lines, Parquet or xlsx"
    )


def _is_table(file: Path) -> bool:
    return file.name.endswith(REXGRADIENT_JSON) or bool(table_file(file))


def _in_public_cohort(table: Path) -> bool:
    return table.resolve().name.startswith(("mimic-cxr-2.", "indiana_"))


def _tables_in(folders: list[Path]) -> list[Path]:
    files = (file for folder in folders for file in folder.iterdir() if file.name[0] not in ".~")
    tables = [file for file in files if file.name.lower().endswith(SUFFIXES) and file.is_file()]
    # Beside another table, JSON Lines is more likely a log than the manifest.
    return [file for file in tables if not file.name.endswith(json_lines.SUFFIXES)] or tables
