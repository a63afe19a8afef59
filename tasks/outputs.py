"""Read the stages' outputs into the shapes that the library works on."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from calibrant.alignment.drafts import Drafting
from calibrant.alignment.evidence import SAMPLE_COLUMNS, Evidence, Labelled, Samples
from calibrant.alignment.image_score import ImageScore
from calibrant.annotators import Annotator
from calibrant.criteria import Texts
from calibrant.errors import InputError
from calibrant.io.artifacts import read_batches, read_json, read_parquet
from calibrant.progress import progress

DATA = Path("data")
TRAINING, REST = DATA / "holdout/training/studies.parquet", DATA / "holdout/rest.parquet"
SAMPLES, EMBEDDINGS = DATA / "generate/samples.parquet", DATA / "generate/embeddings.parquet"
GIVEN_VERDICTS = DATA / "generate/verdicts.parquet"
LABELS, REFERENCES = DATA / "label/samples.parquet", DATA / "label/references.parquet"
LOGITS = DATA / "nli/logits.parquet"
FEATURES, DRAFTING = DATA / "features/features.parquet", DATA / "features/drafting.json"
VERDICTS = DATA / "judge/verdicts.parquet"
BY_VERDICT, BY_CRITERION = "verdict", "criterion"  # in `judged_by`, which is "" for neither
SAMPLE = DATA / "judge/sample.json"  # only where verdicts on a random sample calibrate
BATCH_PAIRS = 100_000
BATCH_EMBEDDINGS = 4096


def sample_batches(annotator: Annotator) -> Iterator[tuple[list[str], Samples]]:
    """All studies' ids and samples, a bounded number at a time."""
    numbers = read_parquet(SAMPLES, ["sample"])["sample"]
    if numbers.empty:
        raise InputError("there are no held-out studies to select from: see the holdout settings.")
    size = int(numbers.max()) + 1
    studies = max(BATCH_PAIRS // max(size, 5) ** 2, 1)
    batches = [read_batches(path, studies * size) for path in (SAMPLES, LABELS)]
    batches += [read_batches(LOGITS, studies)] if LOGITS.exists() else []
    total = -(-len(numbers) // (studies * size))
    for samples, labels, *logits in progress(zip(*batches, strict=True), "batches", total):
        ids, texts = samples["study_id"].to_pylist()[::size], samples["text"].to_pylist()
        others = [labels["study_id"].to_pylist()[::size], *(t[0].to_pylist() for t in logits)]
        if any(other != ids for other in others):
            raise InputError("samples, labels and NLI logits are of different runs: run again.")
        classes = labels.to_pandas()[list(annotator.columns)].to_numpy(np.int8)
        yield (
            ids,
            Samples(
                [texts[at : at + size] for at in range(0, len(texts), size)],
                samples["log_likelihood"].to_numpy().astype(np.float64).reshape(-1, size),
                samples["n_tokens"].to_numpy().reshape(-1, size),
                samples["finished"].to_numpy().reshape(-1, size),
                classes.reshape(len(ids), size, len(annotator.columns)),
                _matrix(logits[0]["logits"]).reshape(-1, size, size, 3) if logits else None,
            ),
        )


def read_samples(ids: pd.Series, annotator: Annotator) -> pd.DataFrame:
    """What the networks made of a few studies, in a row for each, as triage has it."""

    def rows(path: Path) -> pd.DataFrame:
        table = pq.read_table(path, filters=[("study_id", "in", ids.tolist())])
        return table.to_pandas().set_index("study_id").loc[ids]

    samples = rows(SAMPLES)[["text", "log_likelihood", "n_tokens", "finished"]]
    labels = rows(LABELS)[list(annotator.columns)].to_numpy(np.int8)
    lists = samples.groupby("study_id", sort=False).agg(list).set_axis(SAMPLE_COLUMNS, axis=1)
    return lists.reset_index().assign(
        labels=list(labels.reshape(len(ids), -1)),
        logits=rows(LOGITS)["logits"].tolist() if LOGITS.exists() else None,
        embedding=list(read_embeddings(ids)),
    )


def read_drafting() -> Drafting:
    return Drafting.from_json(read_json(DRAFTING))


def read_drafts(annotator: Annotator) -> tuple[pd.Series, Texts]:
    drafts = read_parquet(FEATURES, ["study_id", "draft", *annotator.columns])
    return drafts["study_id"], Texts.of(drafts["draft"], drafts.iloc[:, 2:].to_numpy(np.int8))


def read_references(ids: pd.Series, annotator: Annotator) -> Texts:
    """With a table's verdicts, if it has one for every study."""
    given = GIVEN_VERDICTS.exists() and len(read_parquet(GIVEN_VERDICTS, ["study_id"])) >= len(ids)
    return Texts(
        by_study(REST, ids, "report")["report"].to_numpy(object),
        by_study(REFERENCES, ids, *annotator.columns).to_numpy(np.int8),
        by_study(GIVEN_VERDICTS, ids, "aligned")["aligned"].to_numpy(bool) if given else None,
    )


def read_sample() -> dict[str, Any]:
    """`most_studies` and `share_of_delta`; empty unless a random sample's verdicts calibrate."""
    return read_json(SAMPLE) if SAMPLE.exists() else {}


def read_labelled(annotator: Annotator) -> Labelled:
    """The studies of the `features` stage, in its order."""
    drafts, judged = read_parquet(FEATURES), read_parquet(VERDICTS)
    ids = drafts.pop("study_id")
    return Labelled(
        Evidence.of(drafts, annotator, read_embeddings(ids)),
        judged[list(annotator.columns)].to_numpy(np.int8),
        judged["aligned"].to_numpy(bool),
        judged["normal_aligned"].to_numpy(bool),
        pd.factorize(judged["patient_id"])[0],
    )


def read_judged_alike(annotator: Annotator) -> Labelled:
    """The studies that one judge has judged: the criterion beside a sample, if it can."""
    studies = read_labelled(annotator)
    if not SAMPLE.exists():
        return studies
    judged = read_parquet(VERDICTS, ["judged_by", "by_criterion", "has_reference"])
    rows = (judged["judged_by"] == BY_VERDICT).to_numpy()
    if (judged["judged_by"] == BY_CRITERION).any():
        studies = replace(studies, aligned=judged["by_criterion"].to_numpy(bool))
        rows = judged["has_reference"].to_numpy(bool)
    return replace(studies.take(rows), patients=pd.factorize(studies.patients[rows])[0])


def read_image_score(annotator: Annotator) -> ImageScore | None:
    """The one that the training patients' labels have taught, if there were enough of them."""
    path = DATA / "embed/image_score.json"
    return ImageScore.from_json(read_json(path), len(annotator.columns)) if path.exists() else None


def by_study(path: Path, ids: pd.Series, *columns: str) -> pd.DataFrame:
    """Columns of a table with one row for each study, in the order of `ids`."""
    table = read_parquet(path, ["study_id", *columns])
    return table.iloc[_places(table["study_id"], ids, path), 1:].reset_index(drop=True)


def read_embeddings(ids: pd.Series) -> np.ndarray:
    """For each study, its vectors side by side."""
    if not EMBEDDINGS.exists():
        return np.zeros((len(ids), 0), np.float32)
    places = _places(read_parquet(EMBEDDINGS, ["study_id"])["study_id"], ids, EMBEDDINGS)

    def joined(batch: pa.Table) -> np.ndarray:
        return np.hstack([_matrix(column) for column in batch.drop_columns("study_id").columns])

    embeddings = np.empty((len(ids), joined(next(read_batches(EMBEDDINGS, 1))).size), np.float32)
    for at, batch in enumerate(read_batches(EMBEDDINGS, BATCH_EMBEDDINGS)):
        here = places // BATCH_EMBEDDINGS == at
        embeddings[here] = joined(batch)[places[here] % BATCH_EMBEDDINGS]
    return embeddings


def _places(stored: pd.Series, ids: pd.Series, path: Path) -> np.ndarray:
    places = pd.Index(stored).get_indexer(ids)
    if (places < 0).any():
        raise InputError(f"{path} lacks {(places < 0).sum():,} studies: run its stage again.")
    return places


def _matrix(lists: pa.ChunkedArray) -> np.ndarray:
    return lists.combine_chunks().flatten().to_numpy().reshape(len(lists), -1)
