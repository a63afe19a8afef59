"""New studies as the rows of tables: questions, a prompt's columns, or the team's own samples."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import pandas as pd

from calibrant.cohorts.formats import questions
from calibrant.cohorts.images.table import IMAGE, read_id_column
from calibrant.cohorts.images.table import STUDY as STUDY_IDS
from calibrant.cohorts.patients import study_keys
from calibrant.errors import InputError
from calibrant.generators.table import SAMPLES, STUDY, TEXT
from calibrant.io.tables.columns import find_column, refuse_cells, require_column, table_name
from calibrant.live.intake.arrivals import Arrival, Intake, keys_of
from calibrant.live.intake.inbox import Entry, Inbox
from calibrant.live.intake.listing import (
    ImageFile,
    about_studies,
    by_study,
    files_of,
    image_rows,
    report_fields,
)
from calibrant.live.intake.questions import about_questions, mark_repeats, question_fields
from calibrant.live.intake.samples import given_samples
from calibrant.live.reasons import Reason
from calibrant.live.release import Release

Listed = tuple[Arrival, list[ImageFile]]


def table_arrivals(
    inbox: Inbox, intake: Intake, release: Release
) -> tuple[list[Arrival], list[ImageFile]]:
    """The new studies that can be decided as they are, and the image files of the others."""
    tables = [entry for entry in inbox.new if entry.is_table]
    others = {entry.path for entry in inbox.new if not entry.is_table}
    if others and not any(entry.is_table for entry in inbox.entries):
        what = "your own generator's samples" if release.takes_samples else "studies"
        raise InputError(
            release.worded(
                f"this release takes a table of {what}, in CSV, JSON Lines, xlsx or Parquet."
            )
        )
    found: dict[tuple[str, str], Listed] = {}
    for entry in tables:
        if inbox.is_changing(entry.path):
            intake.waiting += 1
            continue
        studies = list(_of_table(entry, inbox, intake, release))
        others -= {file.path for _, files in studies for file in files}
        short = any(arrival.fault == Reason.FEW_SAMPLES for arrival, _ in studies)
        if short and not inbox.is_overdue(entry.path):
            intake.waiting += len(studies)  # A copy that stops short may have cut a text too.
            inbox.remember([entry.path], done=False)
            continue
        intake.tables.append(entry.path)
        for arrival, files in studies:
            found.setdefault((arrival.sent_as, arrival.patient), (arrival, files))
    intake.ignored = len(others)
    whole = [arrival for arrival, files in found.values() if not files]
    listed = [file for _, files in found.values() for file in files]
    whole.sort(key=lambda arrival: arrival.turn)
    if release.takes_questions:
        mark_repeats(whole, intake.index)
    return whole, listed


def _of_table(entry: Entry, inbox: Inbox, intake: Intake, release: Release) -> Iterator[Listed]:
    """Its new studies, in its order."""
    expected = questions.EXPECTED if release.takes_questions else ()
    table = inbox.read_table(entry, (*STUDY, *TEXT, SAMPLES, *expected, *release.settings.fields))
    ids, samples = (
        given_samples(table, release) if release.takes_samples else (_ids(table, release), {})
    )
    about, fields = _describe(table, ids, release)
    files = _image_files(table, ids, entry, inbox) if release.takes_images else {}
    for (study_id, row), cells in zip(about.to_dict("index").items(), fields, strict=True):
        key, sent_as = row.pop("key"), f"study:{study_id}"
        if row.get("content"):  # Ids often start again in each file of questions.
            key, sent_as = "", f"question:{study_id}:{row['content']}"
        if intake.is_repeat(sent_as, row["patient"], key):
            continue
        arrival = Arrival(sent_as, str(study_id), **cast(dict[str, Any], row))
        arrival.inputs = cells | samples.get(study_id, {})
        if release.takes_samples and study_id not in samples:
            arrival.fault = Reason.FEW_SAMPLES
        elif study_id in files:
            yield arrival, [replace(file, inputs=arrival.inputs) for file in files[study_id]]
            continue
        elif release.takes_images:
            arrival.fault = Reason.NO_IMAGE
        yield arrival, []


def _ids(table: pd.DataFrame, release: Release) -> pd.Series:
    if release.takes_questions:
        require_column(table, *questions.QUESTION)
        return questions.question_ids(table)
    column, ids = require_column(table, *STUDY_IDS), read_id_column(table, STUDY_IDS)
    refuse_cells(table, column, ids == "", "the study is missing")
    return ids


def _describe(
    table: pd.DataFrame, ids: pd.Series, release: Release
) -> tuple[pd.DataFrame, list[dict[str, str]]]:
    """For each study, what `Arrival` holds of it, with its id's `key`; and its fields."""
    names = release.settings.fields
    if release.takes_questions:
        rows, fields = about_questions(table, ids), question_fields(table, names)
    else:
        rows, fields = about_studies(table).drop(columns="study_id"), report_fields(table, names)
    about = by_study(rows, ids)
    about["patient"], about["key"] = (
        keys_of(about["patient_id"]),
        study_keys(about.index.to_series()),
    )
    if release.takes_questions:  # As in the cohort, a question without a user is its own.
        about["patient"] = about["patient"].where(about["patient"] != "", about["content"])
        blank = (about["content"] == "") & bool(find_column(table, *questions.QUESTION))
        about["fault"] = blank.map({True: Reason.NO_QUESTION.value, False: ""})
    else:
        about["fault"] = about["fault"].where(about["patient"] == "", "")
    cells = by_study(fields, ids).to_numpy(object)
    return about, [dict(zip(fields.columns, row, strict=True)) for row in cells]


def _image_files(
    table: pd.DataFrame, ids: pd.Series, entry: Entry, inbox: Inbox
) -> dict[str, list[ImageFile]]:
    """Of the studies that name any."""
    if not find_column(table, *IMAGE):
        raise InputError(
            f"this release looks at each study's image, so {table_name(table)} needs a column "
            "`image`. For one that doesn't, take `image` out of fit.features, run, and release."
        )
    rows = image_rows(table, entry, inbox).assign(study_id=ids)
    shared = ["patient_id", "day", "accession"]
    rows[shared] = by_study(rows[shared], ids).loc[ids].to_numpy()
    rows["fault"] = rows["fault"].where(rows["patient_id"] == "", "")
    files: dict[str, list[ImageFile]] = {}
    for file in files_of(rows[rows["name"] != ""].drop_duplicates()):
        files.setdefault(file.study_id, []).append(file)
    return files
