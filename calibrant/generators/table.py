"""A table of the samples that a team's own model has drawn elsewhere."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import ClassVar, Literal, cast

import numpy as np
import pandas as pd

from calibrant.cohorts.formats.questions import QUESTION, question_ids
from calibrant.errors import InputError
from calibrant.generators import Draw, Sampler
from calibrant.io.artifacts import write_parquet
from calibrant.io.tables.columns import (
    find_column,
    flags,
    numbers,
    refuse_cells,
    require_column,
    table_name,
    texts,
)
from calibrant.io.tables.lists import lists
from calibrant.io.tables.read import read_table
from calibrant.models.sampling.settings import Sampling
from calibrant.progress import log

STUDY = ("study", "study_id", "question_id", "qid", "id")
TEXT = ("text", "sample_text", "draft")  # Never "report": that is the reference.
# Of a table with a row for each study:
SAMPLES, GREEDY = "samples", ("greedy", "draft", "response", "prediction")
LOG_LIKELIHOOD = ("log_likelihood", "logprob", "log_probability")
MAX_SAMPLES = 100  # NLI grows with its square


@dataclass(frozen=True)
class Table:
    takes: ClassVar[Literal["images", "samples"]] = "samples"
    weights: ClassVar[None] = None

    def identity(self) -> str:
        return "a table"

    def load(self, sampling: Sampling, device: str, precision: str) -> Sampler:
        return lambda inputs: [cast(Draw, one.samples) for one in inputs]


KIND = Table


def refuse_copied_references(samples: pd.DataFrame, studies: pd.DataFrame) -> None:
    """Stock normal reports can match by chance. Reports that occur once in the cohort can't."""
    references = _letters(studies.set_index("study_id")["report"]).drop_duplicates(keep=False)
    drafts = samples[(samples["sample"] == 0) & samples["study_id"].isin(references.index)]
    copied = _letters(drafts["text"]).to_numpy() == references[drafts["study_id"]].to_numpy()
    if len(copied) >= 10 and copied.mean() > 0.9:
        raise InputError(
            f"{copied.sum():,} of {len(copied):,} drafts in generate.samples are their study's own "
            "reference, word for word. Its column `text` must hold what the model wrote."
        )


def _letters(reports: pd.Series) -> pd.Series:
    return reports.str.lower().str.replace(r"\W+", "", regex=True)


def import_samples(
    table_path: str | os.PathLike[str], study_ids: Iterable[str], out_folder: Path
) -> dict[str, int]:
    """Write the table's samples of the held-out `study_ids`, and its verdicts if it has any."""
    table = read_table(table_path, expect=(*STUDY, *TEXT, SAMPLES))
    samples = read_samples(table)
    held_out = pd.Index(list(study_ids))
    place = held_out.get_indexer(samples["study_id"])
    kept = samples[place >= 0].iloc[np.argsort(place[place >= 0], kind="stable")]
    if kept.empty:
        raise InputError(
            f"{table_name(table)} names none of the {len(held_out):,} held-out studies: spell "
            "its study ids as the cohort does, and check the holdout settings."
        )
    _refuse_uneven(kept, table)
    write_parquet(kept, out_folder / "samples.parquet")
    if (column := find_column(table, "aligned")) and (texts(table, column) != "").any():
        write_parquet(_verdicts(table, column, kept), out_folder / "verdicts.parquet")
    studies = kept["study_id"].nunique()
    counts = {
        "studies": studies,
        "studies_not_held_out": samples["study_id"].nunique() - studies,
        "held_out_without_samples": len(held_out) - studies,
    }
    log.info(
        "own samples: %d studies; left out %d that are unknown or of training patients, and %d "
        "held-out ones without samples",
        *counts.values(),
    )
    return counts


def read_samples(table: pd.DataFrame) -> pd.DataFrame:
    """The generator's columns, indexed by row number. Samples keep the table's order, or that of
    its `sample` column. A row with a list of `samples` gives them all, under its one number."""
    if _has_lists(table):
        table = _unfolded(table)
    study, text = require_column(table, *STUDY), require_column(table, *TEXT)
    samples = pd.DataFrame({"study_id": texts(table, study), "text": texts(table, text)})
    refuse_cells(table, study, samples["study_id"] == "", "the study is missing")
    samples["log_likelihood"] = _log_likelihoods(table)
    samples["n_tokens"] = samples["text"].str.count(r"\S+").astype(np.int32)
    finished = find_column(table, "finished")
    samples["finished"] = flags(table, finished) if finished else True
    if order := find_column(table, "sample"):
        samples = samples.iloc[np.argsort(numbers(table, [order])[:, 0], kind="stable")]
    samples.insert(1, "sample", samples.groupby("study_id").cumcount())
    return samples


def holds_samples(table: pd.DataFrame) -> bool:
    """Whether a table of questions also has a model's answers. Its `text` may be a passage."""
    numbered = find_column(table, "sample") and find_column(table, *TEXT)
    return bool(numbered or find_column(table, SAMPLES, *TEXT[1:]))


def _has_lists(table: pd.DataFrame) -> bool:
    """Beside a column of texts, `samples` may be only their number."""
    if (column := find_column(table, SAMPLES)) is None:
        return False
    return not find_column(table, *TEXT) or any(len(some) > 1 for some in lists(table[:9], column))


def _unfolded(table: pd.DataFrame) -> pd.DataFrame:
    """From a row for each study to a row for each sample, with the greedy one first."""
    column, ids = require_column(table, SAMPLES), question_ids(table)
    refuse_cells(table, column, ids.duplicated(), "its id is listed above")
    drawn = lists(table, column)
    if greedy := find_column(table, *GREEDY):
        drawn = [[first, *rest] for first, rest in zip(texts(table, greedy), drawn, strict=True)]
    counts = np.array([len(some) for some in drawn], int)
    refuse_cells(table, column, counts == 0, "there are no samples")
    cells = {"text": drawn}
    for name, plural in (("log_likelihood", "log_likelihoods"), ("finished", "finished")):
        if given := find_column(table, plural):
            cells[name] = lists(table, given)
            uneven = counts != [len(some) for some in cells[name]]
            refuse_cells(table, given, uneven, "expected a value for each sample, the draft first")
    flat = {name: list(chain.from_iterable(rows)) for name, rows in cells.items()}
    flat["study_id"] = ids.repeat(counts).tolist()
    unfolded = pd.DataFrame(flat, table.index.repeat(counts), dtype="str")
    unfolded.attrs = table.attrs
    return unfolded


def _log_likelihoods(table: pd.DataFrame) -> np.ndarray:
    column = find_column(table, *LOG_LIKELIHOOD, "likelihood")
    if column is None:
        return np.full(len(table), np.nan)
    values = numbers(table, [column], allow_empty=True)[:, 0]
    if not np.isnan(values).all():
        refuse_cells(table, column, np.isnan(values), "empty, although other rows have a value")
    if find_column(table, *LOG_LIKELIHOOD) or (values < 0).any():
        refuse_cells(table, column, values > 1e-6, "a log-likelihood can't be above 0")
        refuse_cells(table, column, np.isinf(values), "a log-likelihood must be finite")
        return values
    refuse_cells(table, column, values > 1, "expected a probability, or its logarithm")
    return np.log(np.maximum(values, np.finfo(float).tiny))


def _refuse_uneven(samples: pd.DataFrame, table: pd.DataFrame) -> None:
    counts = samples.groupby("study_id")["sample"].transform("size")
    usual = int(counts[samples["sample"] == 0].mode().max())
    odd = table.index.isin(counts.index[counts != usual])
    fault = f"every study needs the same number of samples; most have {usual}, and this one doesn't"
    refuse_cells(table, require_column(table, *STUDY, *QUESTION), odd, fault)
    if usual > MAX_SAMPLES:
        raise InputError(f"{table_name(table)} has {usual} samples a study; the most is 100")


def _verdicts(table: pd.DataFrame, column: str, samples: pd.DataFrame) -> pd.DataFrame:
    """A verdict is about a study's first sample, and is read from that row."""
    given = (texts(table, column) != "").loc[samples.index].to_numpy()
    first = (samples["sample"] == 0).to_numpy()
    judged = samples["study_id"].isin(samples.loc[given, "study_id"]).to_numpy()
    fault = "the first sample of a study needs a verdict if another of its samples has one"
    refuse_cells(table.loc[samples.index[first]], column, (judged & ~given)[first], fault)
    drafts = samples[first & given]
    if drafts.empty:
        raise InputError(f"{table_name(table)} has verdicts, but none on a held-out study.")
    rows = table.loc[drafts.index]
    return pd.DataFrame({"study_id": drafts["study_id"], "aligned": flags(rows, column)})
