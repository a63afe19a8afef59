"""Which way images were taken, by tables, DICOM headers and file names; and which is best."""

import re
from collections.abc import Mapping

import pandas as pd

from calibrant.cohorts.images import dicom
from calibrant.io.tables.columns import given_texts
from calibrant.progress import progress

# The lower, the better for drafting. Other views are never used.
PA, AP, UNSTATED, OTHER, UNKNOWN, NOT_CHEST, RAW = range(7)
VIEW = (
    *("frontal_lateral", "view", "view_position", "projection", "ap_pa", "image_view_position"),
    *("view_type", "image_view", "view_code", "view_code_sequence_code_meaning"),
)
VIEW_TAGS = ("ViewPosition", "ViewCodeSequence", "SeriesDescription", "PatientOrientation")
PICTURES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".jp2", ".pgm")
_PA = {"pa", "posteroanterior", "posterioranterior"}
_FRONTAL = _PA | {"ap", "anteroposterior", "anteriorposterior", "frontal"}
_POSTURES = {"erect", "upright", "semi", "supine", "horizontal", "standing", "sitting", "portable"}
_NO_VIEW = {"nan", "na", "n", "a", "null", "none", "unk", "unknown"}
_LATERAL_NAME = re.compile(r"(?i)(?<![a-z])lat(eral)?(?![a-z])[^/]*$")


def best_first(images: pd.DataFrame, fit: pd.Series) -> pd.DataFrame:
    """Sort rows of study_id, image and rank, and mark as `usable` the frontal ones that are `fit`.

    A study's only image is taken for frontal. Of several with no view, any may be lateral.
    """
    unstated = images["rank"] == UNSTATED
    files = images[unstated].groupby("study_id")["image"].nunique()
    several = unstated & images["study_id"].isin(files.index[files > 1])
    ranks = images["rank"].mask(several, UNKNOWN)
    ranked = images.assign(rank=ranks, usable=fit & (ranks <= UNSTATED))
    return ranked.sort_values(["usable", "rank"], ascending=[False, True], kind="stable")


def view_ranks(position: pd.Series, code: pd.Series | None = None) -> pd.Series:
    """Rank each image by its view position or, where that is empty, by its view code."""
    views = position if code is None else position.where(position != "", code)
    return views.map({view: _view_rank(view) for view in views.unique()}).astype(int)


def _view_rank(view: str) -> int:
    words = re.findall(
        "[a-z]+", re.sub("(?:(?<=tero)|(?<=terior))[ _-](?=ant|post)", "", view.lower())
    )
    named = set(words) - _POSTURES - {"chest", "thorax", "view"}
    if named and named <= _FRONTAL:
        return PA if named & _PA else AP
    return OTHER if named - _NO_VIEW else UNKNOWN


def image_ranks(table: pd.DataFrame, paths: pd.Series) -> pd.Series:
    """Each row's rank, by all the view columns and by its file. A path may be empty."""
    columns = (given_texts(table, name) for name in VIEW)
    given = [view_ranks(column) for column in columns if (column != "").any()]
    stated, files = _agreed(given) if given else pd.Series(UNSTATED, table.index), paths.unique()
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
    is_picture = path.lower().endswith(PICTURES)
    tags = None if is_picture else dicom.read_tags(path, [*VIEW_TAGS, *dicom.FITNESS_TAGS])
    if tags is None:
        return UNSTATED
    if unfit := dicom.unfit_header(tags):
        return RAW if unfit == dicom.RAW else NOT_CHEST
    return header_rank(tags)


def header_rank(tags: Mapping[str, str]) -> int:
    """By a DICOM header's VIEW_TAGS."""
    position, code, series, orientation = (tags[tag] for tag in VIEW_TAGS)
    stated = _view_rank(position), _view_rank(code)
    if min(stated) != UNKNOWN:
        return OTHER if OTHER in stated else min(stated)
    # A description is free text, so only one that is plainly a view counts.
    if _view_rank(series) <= AP:
        return _view_rank(series)
    # The rows of a lateral run towards the patient's front or back.
    return OTHER if re.match(r"\W*[AP]", orientation) else UNKNOWN
