"""Who made a study's labels, and which of its text they describe."""

from pathlib import Path

import pandas as pd

from calibrant.conditions import CONDITIONS
from calibrant.io.artifacts import open_parquet, read_parquet

# Columns of a study folder, with their values where it lacks them.
ORIGIN = {
    "by_people": False,  # the labels are known to be people's
    "labelled_section": "",  # the part of the report that they describe; "" for all of it
}


def with_origin(studies: pd.DataFrame) -> pd.DataFrame:
    return studies.assign(**{name: value for name, value in ORIGIN.items() if name not in studies})


def read_label_table(path: Path, *more: str) -> pd.DataFrame:
    """A studies table's `labelled`, conditions and origin, and any more columns."""
    with open_parquet(path) as file:
        origin = [name for name in ORIGIN if name in file.schema_arrow.names]
    return with_origin(read_parquet(path, [*more, "labelled", *CONDITIONS, *origin]))
