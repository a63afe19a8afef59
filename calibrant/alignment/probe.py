"""The chance that the reference reports each condition, from the samples' votes and the image.

A study gives one verdict on its draft, but many reference labels. Learning from those takes far
fewer studies.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from calibrant.alignment.evidence import Evidence, Labelled
from calibrant.alignment.image_score import ImageScore, Sight
from calibrant.alignment.predictors import Logistic
from calibrant.alignment.uncertainty import Columns
from calibrant.conditions import reported

MATCH, NORMAL_IMAGE = "Chance that the findings match", "Normal draft on a normal image"
COUNTS = ("Chance of a missed finding", "Expected wrong labels", "Expected false findings")


@dataclass(frozen=True)
class Probe:
    image: ImageScore
    prevalence: np.ndarray  # (k,)
    pooled: Logistic  # one model for all conditions

    @classmethod
    def fit(cls, studies: Labelled, sight: Sight) -> tuple["Probe", Columns]:
        """Also returns these studies' own features."""
        wanted = studies.evidence.annotator.targets(studies.references)
        prevalence = (wanted.sum(axis=0) + 0.5) / (len(wanted) + 1)
        clues = _clues(studies.evidence, sight.seen, prevalence)
        probe = cls(sight.image, prevalence, Logistic.fit(clues, wanted.ravel(), 1))
        return probe, probe._summarise(studies.evidence, sight.seen, clues)

    @classmethod
    def unlearned(cls, image: ImageScore) -> "Probe":
        """One that has seen no study's reference. Before the image counts, a condition's chance
        runs from 5%, if no sample reports it, to 50%, if all do."""
        prevalence = np.full(image.weights.shape[1], 0.1)
        return cls(image, prevalence, Logistic(np.array([3.0, 0.0, 0.0, 2.5]), -3.0))

    def features(self, evidence: Evidence) -> Columns:
        seen = self.image.seen(evidence.embeddings)
        return self._summarise(evidence, seen, _clues(evidence, seen, self.prevalence))

    def chances(self, evidence: Evidence) -> np.ndarray:
        """(n, k): that the reference reports each condition."""
        clues = _clues(evidence, self.image.seen(evidence.embeddings), self.prevalence)
        return self.pooled.predict(clues).reshape(evidence.labels.shape)

    def to_json(self) -> dict[str, Any]:
        own = {"prevalence": self.prevalence.tolist(), "pooled": self.pooled.to_json()}
        return self.image.to_json() | own

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Probe":
        pooled = Logistic.from_json(stored["pooled"])
        prevalence = np.array(stored["prevalence"])
        return cls(ImageScore.from_json(stored, len(prevalence)), prevalence, pooled)

    def _summarise(self, evidence: Evidence, seen: np.ndarray, clues: np.ndarray) -> Columns:
        called, ill = reported(evidence.labels), slice(evidence.annotator.n_pathologies)
        chances = self.pooled.predict(clues).reshape(called.shape).clip(1e-6, 1 - 1e-6)
        wrong = np.where(called, 1 - chances, chances)
        unmissed = np.where(called, 1, 1 - chances)[:, ill].prod(axis=1)
        counts = -_log_odds(unmissed), wrong.sum(axis=1), (wrong * called).sum(axis=1)
        return {
            MATCH: _log_odds((1 - wrong)[:, ill].prod(axis=1)),
            NORMAL_IMAGE: np.where(evidence.abnormal, 0, seen[:, -1].round(9)),
            **dict(zip(COUNTS, counts, strict=True)),
        }


def _log_odds(chances: np.ndarray) -> np.ndarray:
    return np.log((chances + 1e-3) / (1 + 1e-3 - chances))


def _clues(evidence: Evidence, seen: np.ndarray, prevalence: np.ndarray) -> np.ndarray:
    """A row for each study and condition."""
    votes = evidence.features(evidence.annotator.votes)
    prior = np.broadcast_to(np.log(prevalence / (1 - prevalence)), votes.shape)
    seen = seen.round(9) / np.sqrt(prevalence * (1 - prevalence))
    return np.stack([votes, votes > 0, prior, seen], axis=2).reshape(-1, 4)
