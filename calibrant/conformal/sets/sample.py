"""Labelled logits, and their random division into calibration and test rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from calibrant.errors import InputError


@dataclass(frozen=True)
class Sample:
    logits: np.ndarray
    labels: np.ndarray  # (rows,) columns from 0; or (rows, classes) bool, for several labels a row
    groups: np.ndarray | None = None  # codes, from 0
    classes: list[str] | None = None

    @property
    def multilabel(self) -> bool:
        return self.labels.ndim == 2

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray) -> "Sample":
        groups = None if self.groups is None else self.groups[rows]
        return replace(self, logits=self.logits[rows], labels=self.labels[rows], groups=groups)

    def split(self, share: float, seed: int, trial: int = 0) -> tuple["Sample", "Sample"]:
        """Calibration rows, and test rows. A patient is on one side only."""
        rng = np.random.default_rng([seed, 2, trial])
        calibrates = np.zeros(len(self), dtype=bool)
        calibrates[draw_rows(len(self), round(len(self) * share), self.groups, rng)] = True
        if calibrates.all() or not calibrates.any():
            raise InputError(f"{len(self)} rows, or their patients, are too few to divide in two.")
        return self[calibrates], self[~calibrates]

    def for_fit(self) -> tuple[Any, ...]:
        """`PredictionSets.fit`'s arguments. Labels go by name, since a class may be called "1"."""
        labels = self.labels
        if self.classes is not None and not self.multilabel:
            labels = np.array(self.classes)[labels]
        return self.logits, labels, self.groups, self.classes


def draw_rows(
    n_rows: int, wanted: int, groups: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """About `wanted` random rows, in order; whole groups, if there are groups (coded from 0)."""
    if groups is None:
        return np.sort(rng.choice(n_rows, wanted, replace=False))
    n_groups = int(groups.max()) + 1
    chosen = np.zeros(n_groups, dtype=bool)
    chosen[rng.choice(n_groups, round(n_groups * wanted / n_rows), replace=False)] = True
    return np.flatnonzero(chosen[groups])
