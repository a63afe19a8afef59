"""Labelled logits, and their random division into calibration and test rows."""

from dataclasses import dataclass, replace

import numpy as np

from calibrant.conformal.sets.estimator import PredictionSets
from calibrant.conformal.sets.partition import draw_rows
from calibrant.errors import InputError


@dataclass(frozen=True)
class Sample:
    logits: np.ndarray
    labels: np.ndarray  # columns, from 0
    groups: np.ndarray | None = None  # codes, from 0
    classes: list[str] | None = None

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

    def fit(self, sets: PredictionSets) -> PredictionSets:
        # By name, since a class may be called "1" and stand in another column.
        labels = self.labels if self.classes is None else np.array(self.classes)[self.labels]
        return sets.fit(self.logits, labels, self.groups, self.classes)

    def over_limit(self, sets: PredictionSets) -> np.ndarray:
        return np.zeros(len(self), bool) if self.groups is None else sets.over_limit(self.groups)

    def predict(self, sets: PredictionSets) -> np.ndarray:
        """As `sets.predict` with the patients, but with no warning for each trial."""
        found = sets.predict(self.logits)
        found[self.over_limit(sets)] = True
        return found
