"""Studies' labels, in the classes of `calibrant.conditions`, and who made them."""

from pathlib import Path

import numpy as np
import pandas as pd

from calibrant.conditions import CONDITIONS, NEGATIVE, NOT_MENTIONED, POSITIVE, UNCERTAIN
from calibrant.io.artifacts import open_parquet, read_parquet
from calibrant.io.tables.columns import MISSING, NO, YES, find_column, refuse_cells, texts

# Columns of a study folder, with their values where it lacks them.
ORIGIN = {
    "by_people": False,  # the labels are known to be people's
    "labelled_section": "",  # the part of the report that they describe; "" for all of it
}
UNLABELLED = {"labelled": False, **dict.fromkeys(CONDITIONS, np.int8(NOT_MENTIONED))}
_ALIASES = {"Pleural Effusion": ("Effusion",), "Lung Opacity": ("Airspace Opacity",)}
_CLASSES = {
    **dict.fromkeys(MISSING, NOT_MENTIONED),
    **dict.fromkeys((*YES, "positive", "present"), POSITIVE),
    **dict.fromkeys((*NO, "negative", "absent"), NEGATIVE),
    **dict.fromkeys(("-1", "\u22121", "(1)", "uncertain"), UNCERTAIN),
}


def read_labels(table: pd.DataFrame, study_ids: pd.Series, complete: bool) -> pd.DataFrame:
    """`labelled` and the 14 conditions, by study, from whichever of them the table has.

    In a `complete` table, a row of empty cells is a report that mentions nothing. Elsewhere it
    is a study that nobody labelled.
    """
    classes = np.zeros((len(table), len(CONDITIONS)), np.int8)
    for at, condition in enumerate(CONDITIONS):
        if column := find_column(table, condition, *_ALIASES.get(condition, ())):
            codes, spellings = pd.factorize(texts(table, column))
            found = (
                spellings.str.lower()
                .str.replace(r"[.,]0+(e\+?0+)?\b", "", regex=True)
                .map(_CLASSES)
            )
            refuse_cells(table, column, found.isna()[codes], "expected 1, 0, -1 or an empty cell")
            classes[:, at] = found.to_numpy()[codes]
    labels = pd.DataFrame(classes, index=pd.Index(study_ids), columns=list(CONDITIONS))
    labels.insert(0, "labelled", np.int8(1))
    labels = labels[complete | classes.any(axis=1)]
    return labels[~labels.index.duplicated()]


def with_origin(studies: pd.DataFrame) -> pd.DataFrame:
    return studies.assign(**{name: value for name, value in ORIGIN.items() if name not in studies})


def read_label_table(path: Path, *more: str) -> pd.DataFrame:
    """A studies table's `labelled`, conditions and origin, and any more columns."""
    with open_parquet(path) as file:
        origin = [name for name in ORIGIN if name in file.schema_arrow.names]
    return with_origin(read_parquet(path, [*more, "labelled", *CONDITIONS, *origin]))
