"""Which way a manifest's images were taken, from its columns, DICOM headers and file names."""

import re
from collections.abc import Mapping

import pandas as pd

from calibrant.cohorts.images import dicom
from calibrant.cohorts.studies import (
    AP,
    NOT_CHEST,
    OTHER,
    RAW,
    UNKNOWN,
    UNSTATED,
    view_rank,
    view_ranks,
)
from calibrant.io.tables.columns import MISSING, find_column, texts
from calibrant.progress import progress

VIEW = (
    *("frontal_lateral", "view", "view_position", "projection", "ap_pa", "image_view_position"),
    *("view_type", "image_view", "view_code", "view_code_sequence_code_meaning"),
)
VIEW_TAGS = ("ViewPosition", "ViewCodeSequence", "SeriesDescription", "PatientOrientation")
_PICTURES = (".jpg", ".jpeg", ".png", ".tif", ".tiff")
_LATERAL_NAME = re.compile(r"(?i)(?<![a-z])lat(eral)?(?![a-z])[^/]*$")


def stated_ranks(table: pd.DataFrame) -> pd.Series:
    """Each row's rank by all the view columns; UNSTATED throughout if the table gives no view."""
    columns = [texts(table, column) for name in VIEW if (column := find_column(table, name))]
    columns = [column.mask(column.str.lower().isin(MISSING), "") for column in columns]
    ranks = [view_ranks(column) for column in columns if (column != "").any()]
    return _agreed(ranks) if ranks else pd.Series(UNSTATED, table.index)


def image_ranks(table: pd.DataFrame, paths: pd.Series) -> pd.Series:
    """As `stated_ranks`, with what each row's file says of itself. A path may be empty."""
    stated, files = stated_ranks(table), paths.unique()
    own = paths.map({path: _file_rank(path) for path in progress(files, "files seen", len(files))})
    ranks = _agreed([stated, own]).mask(own > UNKNOWN, own)
    ranks = ranks.mask(own == UNSTATED, stated).mask(stated == UNSTATED, own)
    named_lateral = paths.map(lambda path: bool(_LATERAL_NAME.search(path)))
    return ranks.mask((ranks == UNSTATED) & named_lateral, OTHER).astype(int)


def _agreed(ranks: list[pd.Series]) -> pd.Series:
    """The best rank, unless any source names another view."""
    sources = pd.concat(ranks, axis=1)
    return sources.min(axis=1).mask((sources == OTHER).any(axis=1), OTHER)


def _file_rank(path: str) -> int:
    is_picture = path.lower().endswith(_PICTURES)
    tags = None if is_picture else dicom.read_tags(path, [*VIEW_TAGS, *dicom.FITNESS_TAGS])
    if tags is None:
        return UNSTATED
    if unfit := dicom.unfit_header(tags):
        return RAW if unfit == dicom.RAW else NOT_CHEST
    return header_rank(tags)


def header_rank(tags: Mapping[str, str]) -> int:
    """By a DICOM header's VIEW_TAGS."""
    position, code, series, orientation = (tags[tag] for tag in VIEW_TAGS)
    stated = view_rank(position), view_rank(code)
    if min(stated) != UNKNOWN:
        return OTHER if OTHER in stated else min(stated)
    # A description is free text, so only one that is plainly a view counts.
    if view_rank(series) <= AP:
        return view_rank(series)
    # The rows of a lateral run towards the patient's front or back.
    return OTHER if re.match(r"\W*[AP]", orientation) else UNKNOWN
