"""New studies as tables of samples from the team's own generator."""

from collections.abc import Iterator
from typing import Any, cast

import pandas as pd

from calibrant.cohorts.patients import study_keys
from calibrant.errors import InputError
from calibrant.generators.table import STUDY, TEXT, read_samples
from calibrant.io.tables.columns import refuse_cells, require_column, table_name
from calibrant.live.intake.arrivals import Arrival, Intake, keys_of
from calibrant.live.intake.inbox import Entry, Inbox
from calibrant.live.intake.listing import about_studies
from calibrant.live.reasons import Reason

_INPUTS = {
    "texts": "text",
    "log_likelihoods": "log_likelihood",
    "n_tokens": "n_tokens",
    "finished": "finished",
}


def sample_arrivals(
    inbox: Inbox, intake: Intake, n_samples: int, has_likelihoods: bool
) -> Iterator[Arrival]:
    """The new studies, which must have samples like those that the release was calibrated on."""
    tables = [entry for entry in inbox.new if entry.is_table]
    intake.ignored = len(inbox.new) - len(tables)
    if intake.ignored and not any(entry.is_table for entry in inbox.entries):
        raise InputError(
            "this release was calibrated on samples from your own generator, so it takes a table "
            "of them, not images."
        )
    found: dict[tuple[str, str], Arrival] = {}
    for entry in tables:
        if inbox.is_changing(entry.path):
            intake.waiting += 1
            continue
        arrivals = list(_of_table(entry, inbox, intake, n_samples, has_likelihoods))
        short = any(arrival.fault == Reason.FEW_SAMPLES for arrival in arrivals)
        if short and not inbox.is_overdue(entry.path):
            intake.waiting += len(arrivals)  # A copy that stops short may have cut a text too.
            inbox.remember([entry.path], done=False)
            continue
        intake.tables.append(entry.path)
        for arrival in arrivals:
            found.setdefault((arrival.sent_as, arrival.patient), arrival)
    yield from sorted(found.values(), key=lambda arrival: arrival.turn)


def _of_table(
    entry: Entry, inbox: Inbox, intake: Intake, n_samples: int, has_likelihoods: bool
) -> Iterator[Arrival]:
    """In the table's order."""
    table = inbox.read_table(entry, (*STUDY, *TEXT))
    samples = read_samples(table)
    _refuse_other_kind(table, samples, n_samples, has_likelihoods)
    about = about_studies(table).assign(study_id=samples["study_id"])
    about = about.mask(about == "").groupby("study_id", sort=False).first().fillna("")
    values = {name: samples[column].to_numpy() for name, column in _INPUTS.items()}
    places = samples.groupby("study_id").indices
    about["patient"], about["key"] = (
        keys_of(about["patient_id"]),
        study_keys(about.index.to_series()),
    )
    for study_id, row in about.to_dict("index").items():
        if intake.is_repeat(f"study:{study_id}", row["patient"], row.pop("key")):
            continue
        row["fault"] = "" if row["patient"] else row["fault"]
        arrival = Arrival(f"study:{study_id}", str(study_id), **cast(dict[str, Any], row))
        rows = places[study_id]
        if len(rows) == n_samples:
            arrival.inputs = {name: column[rows].tolist() for name, column in values.items()}
        else:
            arrival.fault = Reason.FEW_SAMPLES
        yield arrival


def _refuse_other_kind(
    table: pd.DataFrame, samples: pd.DataFrame, n_samples: int, has_likelihoods: bool
) -> None:
    """Features depend on the number of samples, and on having their likelihoods."""
    counts = samples["study_id"].value_counts()
    wanted = f"the release was calibrated on {n_samples} samples a study"
    extra = table.index.isin(samples.index[samples["sample"] >= n_samples])
    refuse_cells(table, require_column(table, *STUDY), extra, f"{wanted}, and this is one more")
    if len(counts) > 1 and counts.max() < n_samples:
        raise InputError(f"{table_name(table)} has too few samples: {wanted}")
    if len(samples) and samples["log_likelihood"].notna().any() != has_likelihoods:
        has = "with" if has_likelihoods else "without"
        raise InputError(
            f"the release was calibrated {has} likelihoods, so {table_name(table)} must come "
            f"{has} them too"
        )
