"""From a text to its labels, and from those to features and strata."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from calibrant.conditions import CONDITIONS, PATHOLOGIES, POSITIVE, UNCERTAIN, reported
from calibrant.io.hashes import content_key, hash_model
from calibrant.shards.job import Runner, Work, job_identity

LABEL_FEATURES = (
    "Label disagreement",
    "Findings only in other samples",
    "Findings",
    "Hedged findings",
    "Abnormal",
)


@dataclass(frozen=True)
class Annotator:
    """Labels are class codes of shape (..., k), for k columns. The last says "nothing found"."""

    name: str
    columns: tuple[str, ...]
    n_pathologies: int  # the first so many columns make a text abnormal

    @property
    def votes(self) -> list[str]:
        return [f"Votes|{column}" for column in self.columns]

    @property
    def normal(self) -> np.ndarray:
        """The labels of a text that finds nothing."""
        last = np.arange(len(self.columns)) == len(self.columns) - 1
        return (POSITIVE * last).astype(np.int8)

    def abnormal(self, labels: np.ndarray) -> np.ndarray:
        return np.asarray(reported(labels)[..., : self.n_pathologies].any(axis=-1))

    def strata(self, labels: np.ndarray) -> np.ndarray:
        return np.where(self.abnormal(labels), "abnormal", "normal")

    def targets(self, references: np.ndarray) -> np.ndarray:
        """What a score can learn to see: each finding, and last, that there is no pathology."""
        wanted = reported(references)
        wanted[:, -1:] = ~self.abnormal(references)[:, None]
        return wanted

    def merits(self, labels: np.ndarray, agreement: np.ndarray) -> list[np.ndarray]:
        """What makes each of M samples a good draft, each (n, M), the weightiest first.

        Normal samples agree with each other and abnormal ones seldom do, so by agreement alone a
        few normal ones would outvote the rest. Being on the majority's side comes before it.
        """
        ill, called = self.abnormal(labels), reported(labels)
        in_majority = (ill[:, :, None] == ill[:, None]).mean(axis=2) >= 0.5
        return [in_majority, agreement, -(called[:, :, None] != called[:, None]).sum(axis=(2, 3))]

    def features(self, draft: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
        """From the draft's labels, (n, k), and all samples', (n, M, k)."""
        if not self.columns:
            return {}
        votes = reported(labels).mean(axis=1)
        values = (
            np.abs(votes - reported(draft)).sum(axis=1),
            (reported(labels) & ~reported(draft)[:, None])[..., :-1].sum(axis=2).mean(axis=1),
            (draft[:, :-1] == POSITIVE).sum(axis=1),
            (draft == UNCERTAIN).sum(axis=1),
            self.abnormal(draft).astype(np.float32),
        )
        return dict(zip((*LABEL_FEATURES, *self.votes), (*values, *votes.T), strict=True))


CHEST = Annotator("conditions", CONDITIONS, len(PATHOLOGIES))
ANNOTATORS = {annotator.name: annotator for annotator in (CHEST, Annotator("none", (), 0))}


@dataclass(frozen=True)
class Labelling:
    """A labeler at work, as a job. A text's result is a byte a class, and 1 if it was cut."""

    folder: Path
    checkpoint: Path | None
    device: str
    precision: str

    def labels(self, texts: Callable[[], Iterable[str]], run: Runner) -> Iterator[bytes]:
        from calibrant.models.text.batches import normalise

        return run(self, lambda: map(normalise, texts()), content_key)

    def identity(self) -> str:
        settings = {"model": hash_model(self.folder), "precision": self.precision}
        return job_identity(settings, __name__, "torch", "transformers", "tokenizers")

    def load(self) -> Work:
        from calibrant.models.labeler import Labeler
        from calibrant.models.runtime import limit_kernel_caches

        limit_kernel_caches()
        labeler = Labeler.load(self.folder, self.checkpoint, self.device, self.precision)
        return lambda texts: [row.tobytes() for row in np.column_stack(labeler.label(texts))]


def take_labels(results: Iterator[bytes], count: int) -> tuple[np.ndarray, int]:
    """The classes of the next `count` texts, and how many of those were cut."""
    packed = np.frombuffer(b"".join(islice(results, count)), np.int8)
    rows = packed.reshape(count, len(CONDITIONS) + 1)
    return rows[:, :-1], int(rows[:, -1].sum())
