"""What is known of each draft without its reference, and with it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from calibrant.alignment.drafts import DRAFT_COLUMNS
from calibrant.conditions import CONDITIONS


@dataclass(frozen=True)
class Evidence:
    """All that a score may depend on."""

    columns: dict[str, int]  # a feature column's place in `values`
    values: np.ndarray  # (n, k)
    labels: np.ndarray  # (n, 14) the draft's class codes
    barred: np.ndarray  # (n,) bool
    embeddings: np.ndarray  # (n, d) of the image; d is 0 where there is none

    @classmethod
    def of(cls, described: pd.DataFrame, embeddings: np.ndarray | None = None) -> "Evidence":
        """From the table that `Drafting.describe` returns."""
        features = described.drop(columns=list(DRAFT_COLUMNS))
        return cls(
            {name: at for at, name in enumerate(features.columns)},
            np.ascontiguousarray(features, np.float32),
            described[list(CONDITIONS)].to_numpy(np.int8),
            (described["gate"] != "").to_numpy(bool),
            np.zeros((len(described), 0), np.float32) if embeddings is None else embeddings,
        )

    def features(self, names: Sequence[str]) -> np.ndarray:
        return self.values[:, [self.columns[name] for name in names]].astype(np.float64)

    def take(self, rows: np.ndarray) -> "Evidence":
        arrays = self.values, self.labels, self.barred, self.embeddings
        return Evidence(self.columns, *(array[rows] for array in arrays))


@dataclass(frozen=True)
class Labelled:
    evidence: Evidence
    references: np.ndarray  # (n, 14) class codes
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
