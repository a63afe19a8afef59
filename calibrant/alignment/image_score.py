"""What the image alone says of the reference: a ridge regression from its embedding."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from calibrant.alignment.evidence import Evidence, Labelled
from calibrant.alignment.predictors import folds

RIDGES = (0.01, 0.1, 0.3, 1.0, 3.0, 10.0)  # per row, on standardised embeddings
NORMAL = slice(-1, None)  # of an annotator's targets, the one for no pathology


@dataclass(frozen=True)
class ImageScore:
    weights: np.ndarray  # (d, k), with d = 0 where there is no image
    center: np.ndarray  # (d,)

    @classmethod
    def fit(
        cls, embeddings: np.ndarray, wanted: np.ndarray, patients: np.ndarray, seed: int
    ) -> tuple["ImageScore", np.ndarray]:
        """Also returns what it sees in these studies, as if each patient had been left out."""
        center = embeddings.sum(axis=0, dtype=np.float64) / max(len(embeddings), 1)
        if len(np.unique(patients)) < 2 or not (embeddings - center).any():
            return cls(np.zeros((len(center), wanted.shape[1])), center), np.zeros(wanted.shape)
        scale = embeddings.std(axis=0, dtype=np.float64)
        scale[scale <= 1e-6 * scale.max()] = np.inf
        weights, held_out = _ridge(
            (embeddings - center) / scale, wanted - wanted.mean(axis=0), folds(patients, seed)
        )
        return cls(weights / scale[:, None], center), held_out

    def seen(self, embeddings: np.ndarray) -> np.ndarray:
        """(n, k): how far each condition's chance lies above its prevalence.

        One of format 1 has learned from the embedding's first part alone.
        """
        return (embeddings[:, : len(self.center)] - self.center) @ self.weights

    def to_json(self) -> dict[str, Any]:
        return {"image": self.weights.tolist(), "center": self.center.tolist()}

    @classmethod
    def from_json(cls, stored: dict[str, Any], k: int) -> "ImageScore":
        center = np.array(stored["center"])
        return cls(np.reshape(stored["image"], (len(center), k)), center)


@dataclass(frozen=True)
class Sight:
    """An image score, and what it sees in the predictor's training studies without bias."""

    image: ImageScore
    seen: np.ndarray  # (n, k)

    @classmethod
    def of(cls, training: Labelled, taught: ImageScore | None, seed: int) -> "Sight":
        """`taught` has learned from other patients. Without it, these studies teach one."""
        embeddings = training.evidence.embeddings
        if taught:
            return cls(taught, taught.seen(embeddings))
        wanted = training.evidence.annotator.targets(training.references)
        return cls(*ImageScore.fit(embeddings, wanted, training.patients, seed))

    def normality(self, evidence: Evidence) -> np.ndarray:
        """The score of a fixed normal draft, (n,)."""
        return self.image.seen(evidence.embeddings)[:, NORMAL].sum(axis=1).round(9)

    def blind(self) -> "Sight":
        return Sight(ImageScore(self.image.weights[:0], self.image.center[:0]), 0 * self.seen)


def _ridge(
    features: np.ndarray, wanted: np.ndarray, fold: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Weights at the penalty that cross-validates best, and its held-out predictions."""
    if len(features) < features.shape[1]:  # The weights lie in the rows' span: solve there.
        basis, reduced = np.linalg.qr(features.T)
        weights, held_out = _ridge(reduced.T, wanted, fold)
        return basis @ weights, held_out
    gram, moments = features.T @ features, features.T @ wanted
    identity = len(features) * np.eye(len(gram))
    held_out = np.zeros((len(RIDGES), *wanted.shape))
    for held in (fold == at for at in np.unique(fold)):
        own = features[held]
        rest = gram - own.T @ own, moments - own.T @ wanted[held]
        held_out[:, held] = [own @ np.linalg.solve(rest[0] + r * identity, rest[1]) for r in RIDGES]
    best = int(((held_out - wanted) ** 2).sum(axis=(1, 2)).argmin())
    return np.linalg.solve(gram + RIDGES[best] * identity, moments), held_out[best]
