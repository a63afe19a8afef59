"""A table's samples from the team's own generator, which must be like those of calibration."""

from typing import Any

import pandas as pd

from calibrant.cohorts.formats.questions import QUESTION
from calibrant.errors import InputError
from calibrant.generators.table import STUDY, read_samples
from calibrant.io.tables.columns import refuse_cells, require_column, table_name
from calibrant.live.release import Release

_INPUTS = {
    "texts": "text",
    "log_likelihoods": "log_likelihood",
    "n_tokens": "n_tokens",
    "finished": "finished",
}


def given_samples(table: pd.DataFrame, release: Release) -> tuple[pd.Series, dict[Any, dict]]:
    """Each row's study, and the samples of each study that has all of them."""
    samples = read_samples(table)
    _refuse_other_kind(table, samples, release)
    values = {name: samples[column].to_numpy() for name, column in _INPUTS.items()}
    whole = {
        study: {name: column[rows].tolist() for name, column in values.items()}
        for study, rows in samples.groupby("study_id").indices.items()
        if len(rows) == release.settings.n_samples
    }
    return samples.loc[~samples.index.duplicated(), "study_id"].reindex(table.index), whole


def _refuse_other_kind(table: pd.DataFrame, samples: pd.DataFrame, release: Release) -> None:
    """Features depend on the number of samples, and on having their likelihoods."""
    n_samples, has_likelihoods = release.settings.n_samples, release.settings.has_likelihoods
    counts = samples["study_id"].value_counts()
    wanted = release.worded(f"the release was calibrated on {n_samples} samples a study")
    extra = table.index.isin(samples.index[samples["sample"] >= n_samples])
    column = require_column(table, *STUDY, *QUESTION)
    refuse_cells(table, column, extra, f"{wanted}, and this is one more")
    if len(counts) > 1 and counts.max() < n_samples:
        raise InputError(f"{table_name(table)} has too few samples: {wanted}")
    if len(samples) and samples["log_likelihood"].notna().any() != has_likelihoods:
        has = "with" if has_likelihoods else "without"
        raise InputError(
            f"the release was calibrated {has} likelihoods, so {table_name(table)} must come "
            f"{has} them too"
        )
