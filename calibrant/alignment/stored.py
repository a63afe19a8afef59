"""Read the earlier stages' outputs into the shapes that selection works on."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from calibrant.alignment.criterion import NORMAL_REPORT, Criterion, Reading
from calibrant.alignment.drafts import Drafting, Samples
from calibrant.alignment.evidence import Evidence, Labelled
from calibrant.alignment.image_score import ImageScore
from calibrant.alignment.phrasing import Phrasing
from calibrant.conditions import CONDITIONS
from calibrant.errors import InputError
from calibrant.io.artifacts import open_parquet, read_parquet
from calibrant.progress import progress

TRAINING, LOGITS = "holdout/training/studies.parquet", "nli/logits.parquet"
BATCH_PAIRS = 100_000
BATCH_EMBEDDINGS = 4096


def described_batches(data: Path, drafting: Drafting) -> Iterator[pd.DataFrame]:
    """`Drafting.describe` for all studies, with their ids, a bounded number at a time."""
    total = -(-_rows(data / "generate/samples.parquet") // math.prod(_batch_shape(data)))
    for ids, samples in progress(sample_batches(data), "batches of features", total):
        yield pd.concat([pd.Series(ids, name="study_id"), drafting.describe(samples)], axis=1)


def drafting_of(
    data: Path, criterion: Criterion, draft: str, max_repetition: float, bar_word_salad: bool
) -> Drafting:
    """A team's own verdicts are about the first sample, and don't rest on the labeler's reading."""
    if has_verdicts(data):
        return Drafting("first", max_repetition, criterion)
    reports = read_parquet(data / TRAINING, ["report"])["report"].tolist() if bar_word_salad else []
    return Drafting(draft, max_repetition, criterion, Phrasing.fit(reports))


def sample_batches(data: Path) -> Iterator[tuple[list[str], Samples]]:
    paths = [data / "generate/samples.parquet", data / "label/samples.parquet"]
    studies, size = _batch_shape(data)
    batches = [_batches(path, studies * size) for path in paths]
    if (data / LOGITS).exists():
        batches.append(_batches(data / LOGITS, studies))
    for samples, labels, *logits in zip(*batches, strict=True):
        ids, texts = samples["study_id"].to_pylist()[::size], samples["text"].to_pylist()
        others = (
            labels["study_id"].to_pylist()[::size],
            *(t["study_id"].to_pylist() for t in logits),
        )
        if any(other != ids for other in others):
            raise InputError("samples, labels and NLI logits are of different runs: run again.")
        yield (
            ids,
            Samples(
                [texts[at : at + size] for at in range(0, len(texts), size)],
                samples["log_likelihood"].to_numpy().astype(np.float64).reshape(-1, size),
                samples["n_tokens"].to_numpy().reshape(-1, size),
                samples["finished"].to_numpy().reshape(-1, size),
                np.stack([labels[name] for name in CONDITIONS], axis=1).reshape(len(ids), size, -1),
                _matrix(logits[0]["logits"]).reshape(-1, size, size, 3) if logits else None,
            ),
        )


def has_verdicts(data: Path) -> bool:
    return (data / "generate/verdicts.parquet").exists()


def read_labelled(data: Path, criterion: Criterion) -> Labelled:
    """The studies of the `features` stage, in its order."""
    return label_drafts(read_parquet(data / "features/features.parquet"), data, criterion)


def label_drafts(described: pd.DataFrame, data: Path, criterion: Criterion) -> Labelled:
    """Join described drafts, which have a `study_id`, to their patients and references."""
    ids = described["study_id"]
    embeddings = read_embeddings(data / "generate/embeddings.parquet", ids)
    evidence = Evidence.of(described.drop(columns="study_id"), embeddings)
    references = read_references(data, ids)
    if has_verdicts(data):
        aligned = by_study(data / "generate/verdicts.parquet", ids, "aligned").to_numpy(bool)[:, 0]
    else:
        aligned = criterion.aligned(Reading.of(described["draft"], evidence.labels), references)
    normal = criterion.aligned(NORMAL_REPORT, references)
    patients = by_study(data / "holdout/rest.parquet", ids, "patient_id")["patient_id"]
    return Labelled(evidence, references.labels, aligned, normal, pd.factorize(patients)[0])


def read_references(data: Path, ids: pd.Series) -> Reading:
    labels = by_study(data / "label/references.parquet", ids, *CONDITIONS).to_numpy(np.int8)
    return Reading.of(by_study(data / "holdout/rest.parquet", ids, "report")["report"], labels)


def taught_image_score(data: Path, seed: int) -> ImageScore | None:
    """The image score that the training patients' labels teach, if `embed` found enough."""
    path = data / "embed/embeddings.parquet"
    if not path.exists():
        return None
    ids = read_parquet(path, ["study_id"])["study_id"]
    studies = by_study(data / TRAINING, ids, "patient_id", *CONDITIONS)
    labels, patients = studies[list(CONDITIONS)].to_numpy(), pd.factorize(studies["patient_id"])[0]
    return ImageScore.fit(read_embeddings(path, ids), labels, patients, seed)[0]


def by_study(path: Path, ids: pd.Series, *columns: str) -> pd.DataFrame:
    """Columns of a table with one row for each study, in the order of `ids`."""
    table = read_parquet(path, ["study_id", *columns])
    return table.iloc[_places(table["study_id"], ids, path), 1:].reset_index(drop=True)


def read_embeddings(path: Path, ids: pd.Series) -> np.ndarray:
    """For each study, the table's vectors side by side."""
    if not path.exists():
        return np.zeros((len(ids), 0), np.float32)
    places = _places(read_parquet(path, ["study_id"])["study_id"], ids, path)

    def joined(batch: pa.Table) -> np.ndarray:
        return np.hstack([_matrix(column) for column in batch.drop_columns("study_id").columns])

    embeddings = np.empty((len(ids), joined(next(_batches(path, 1))).size), np.float32)
    for at, batch in enumerate(_batches(path, BATCH_EMBEDDINGS)):
        here = places // BATCH_EMBEDDINGS == at
        embeddings[here] = joined(batch)[places[here] % BATCH_EMBEDDINGS]
    return embeddings


def _places(stored: pd.Series, ids: pd.Series, path: Path) -> np.ndarray:
    places = pd.Index(stored).get_indexer(ids)
    if (places < 0).any():
        raise InputError(f"{path} lacks {(places < 0).sum():,} studies: run its stage again.")
    return places


def _batch_shape(data: Path) -> tuple[int, int]:
    """Studies in a batch, and samples in a study."""
    numbers = read_parquet(data / "generate/samples.parquet", ["sample"])["sample"]
    if numbers.empty:
        raise InputError("there are no held-out studies to select from: see the holdout settings.")
    size = int(numbers.max()) + 1
    return max(BATCH_PAIRS // max(size, 5) ** 2, 1), size


def _rows(path: Path) -> int:
    with open_parquet(path) as file:
        return file.metadata.num_rows


def _batches(path: Path, rows: int) -> Iterator[pa.Table]:
    """Exactly `rows` at a time, but for the last: Arrow may cut a batch short at a row group."""
    with open_parquet(path) as file:
        held = file.schema_arrow.empty_table()
        for batch in file.iter_batches(rows):
            held = pa.concat_tables([held, pa.Table.from_batches([batch])])
            if len(held) >= rows:
                yield held[:rows]
                held = held[rows:]
        if len(held):
            yield held


def _matrix(lists: pa.ChunkedArray) -> np.ndarray:
    return lists.combine_chunks().flatten().to_numpy().reshape(len(lists), -1)
