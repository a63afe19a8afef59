"""All that a score may depend on. Nothing here but `Labelled` comes from a reference."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from calibrant.annotators import Annotator

# In a table with a row for each study, each of these holds a list of M values.
SAMPLE_COLUMNS = ["texts", "log_likelihoods", "n_tokens", "finished"]
DRAFT_COLUMNS = ["sample", "draft", "gate"]


@dataclass(frozen=True)
class Samples:
    """What the networks made of n studies, with M samples each."""

    texts: Sequence[Sequence[str]]
    log_likelihoods: np.ndarray  # (n, M), NaN where unknown
    n_tokens: np.ndarray  # (n, M)
    finished: np.ndarray  # (n, M) bool
    labels: np.ndarray  # (n, M, k) class codes
    nli_logits: np.ndarray | None  # (n, M, M, 3)

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Samples":
        """From SAMPLE_COLUMNS, `labels` and `logits`, the last two flat."""
        texts = [list(texts) for texts in table["texts"]]
        shape = len(texts), len(texts[0])
        logits = stacked(table, "logits")
        return cls(
            texts,
            stacked(table, "log_likelihoods").astype(np.float64),
            stacked(table, "n_tokens"),
            stacked(table, "finished"),
            stacked(table, "labels").reshape(*shape, len(table["labels"].iloc[0]) // shape[1]),
            logits.reshape(*shape, shape[1], 3) if logits.size else None,
        )


def stacked(table: pd.DataFrame, column: str) -> np.ndarray:
    """A column of equal lists as a matrix; of None, as one without columns."""
    if table[column].iloc[0] is None:
        return np.zeros((len(table), 0), np.float32)
    return np.stack(table[column].tolist())


@dataclass(frozen=True)
class Evidence:
    """Each study's draft, reduced to numbers."""

    annotator: Annotator
    columns: dict[str, int]  # a feature column's place in `values`
    values: np.ndarray  # (n, features)
    labels: np.ndarray  # (n, k) the draft's class codes
    barred: np.ndarray  # (n,) bool
    embeddings: np.ndarray  # (n, d) of the image; d is 0 where there is none

    @classmethod
    def of(cls, drafts: pd.DataFrame, annotator: Annotator, embeddings: np.ndarray) -> "Evidence":
        """From the table that `Drafting.describe` returns."""
        features = drafts.drop(columns=[*DRAFT_COLUMNS, *annotator.columns])
        return cls(
            annotator,
            {name: at for at, name in enumerate(features.columns)},
            np.ascontiguousarray(features, np.float32),
            drafts[list(annotator.columns)].to_numpy(np.int8),
            (drafts["gate"] != "").to_numpy(bool),
            embeddings,
        )

    @property
    def abnormal(self) -> np.ndarray:
        return self.annotator.abnormal(self.labels)

    def features(self, names: Sequence[str]) -> np.ndarray:
        return self.values[:, [self.columns[name] for name in names]].astype(np.float64)

    def gated(self, scores: np.ndarray) -> np.ndarray:
        """Gates act on scores, before the p-values and alike on both sides."""
        return np.where(self.barred, -np.inf, scores)

    def take(self, rows: np.ndarray) -> "Evidence":
        arrays = ("values", "labels", "barred", "embeddings")
        return replace(self, **{name: getattr(self, name)[rows] for name in arrays})


@dataclass(frozen=True)
class Labelled:
    evidence: Evidence
    references: np.ndarray  # (n, k) class codes
    aligned: np.ndarray  # (n,) bool
    normal_aligned: np.ndarray  # (n,) bool: whether a fixed normal draft would be
    patients: np.ndarray  # (n,) int

    def __len__(self) -> int:
        return len(self.aligned)

    def take(self, rows: np.ndarray) -> "Labelled":
        arrays = self.references, self.aligned, self.normal_aligned, self.patients
        return Labelled(self.evidence.take(rows), *(array[rows] for array in arrays))

    def unbarred(self) -> "Labelled":
        return self.take(~self.evidence.barred)
