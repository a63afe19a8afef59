"""A calibrated rule: all that it takes to turn new logits into sets."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from calibrant.conformal.sets.blocks import Block, Reading, Rows
from calibrant.conformal.sets.scores import Score


@dataclass(frozen=True)
class Rule:
    reading: Reading
    score: Score
    threshold: float | np.ndarray  # one for all classes, or (classes,)

    def sets(self, matrix: np.ndarray) -> np.ndarray:
        sets = np.empty(matrix.shape, dtype=bool)

        def fill(block: Block) -> None:
            scores = self.score.on(block)
            if isinstance(self.threshold, float):
                sets[block.rows] = scores.sets(self.threshold)
            else:
                sets[block.rows] = scores.of_all() <= self.threshold

        Rows(matrix, self.reading).map(fill)
        return sets

    def to_json(self) -> dict[str, Any]:
        reading = {key: np.asarray(value).tolist() for key, value in asdict(self.reading).items()}
        # As text, since JSON has no infinity.
        threshold = np.asarray(self.threshold).astype(str).tolist()
        return {"reading": reading, "score": asdict(self.score), "threshold": threshold}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Rule":
        reading: dict[str, Any] = {
            key: np.array(value) if isinstance(value, list) else value
            for key, value in content["reading"].items()
        }
        threshold = np.array(content["threshold"], dtype=np.float64)
        return cls(
            Reading(**reading),
            Score(**content["score"]),
            threshold if threshold.ndim else float(threshold),
        )


def label_scores(score: Score, rows: Rows, labels: np.ndarray) -> np.ndarray:
    """The score of each row's true class."""
    return np.concatenate(rows.map(lambda block: score.on(block).of_labels(labels[block.rows])))
