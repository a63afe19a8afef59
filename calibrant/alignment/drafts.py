"""From each study's samples to its draft, the gate that may bar it, and its features."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from calibrant import kinds
from calibrant.alignment.evidence import Samples
from calibrant.alignment.gates import Phrasing, gate
from calibrant.alignment.uncertainty import UNCERTAINTY_FEATURES, lexical_features, nli_features
from calibrant.annotators import ANNOTATORS, LABEL_FEATURES, Annotator
from calibrant.criteria import Criterion, Texts
from calibrant.lexical import Words, ascii_words, words

FAMILIES = {
    "uncertainty": UNCERTAINTY_FEATURES,
    "likelihood": ("Likelihood", "Likelihood per token", "Likelihood of all samples", "Length"),
    "labels": ("Aligned with samples", *LABEL_FEATURES),
}
# What de-identifying leaves in MIMIC-CXR and Open-i, and a generator then learns to write.
REDACTION = re.compile("___|XXXX")
PLAIN_CONSENSUS = "plain consensus"  # what scorers stored in format 1 were calibrated with


@dataclass(frozen=True)
class Drafting:
    choice: str  # "first", "consensus" or PLAIN_CONSENSUS
    max_repetition: float
    criterion: Criterion  # by which samples agree with each other
    phrasing: Phrasing = field(default_factory=Phrasing)
    a_to_z: bool = False  # the words that scorers stored in format 1 were calibrated with
    annotator: Annotator = field(kw_only=True)

    def describe(self, samples: Samples) -> pd.DataFrame:
        """A row for each study: DRAFT_COLUMNS, labels, then features. `gate` is "" or a reason."""
        split = ascii_words if self.a_to_z else words
        tokens = [[split(text) for text in texts] for texts in samples.texts]
        gates, agrees = self._gates(samples, tokens), self._agreement(samples)
        per_token = np.nan_to_num(samples.log_likelihoods) / np.maximum(samples.n_tokens, 1)
        draft = np.zeros(len(tokens), np.intp)
        if self.choice != "first":
            merits = self.annotator.merits(samples.labels, agrees.sum(axis=2))
            plain = self.choice == PLAIN_CONSENSUS
            merits = [*merits[1:], per_token] if plain else [*merits, *_fluency(samples)]
            draft = np.lexsort(-np.array([gates == "", *merits], float)[::-1])[:, 0]
        chosen = np.arange(len(draft)), draft

        features = lexical_features(tokens, draft)
        if samples.nli_logits is not None:
            features |= nli_features(samples.nli_logits, samples.log_likelihoods, draft)
        features |= {
            "Likelihood": np.nan_to_num(samples.log_likelihoods[chosen]),
            "Likelihood per token": per_token[chosen],
            "Likelihood of all samples": per_token.mean(axis=1),
            "Length": np.log1p(samples.n_tokens[chosen]),
            "Aligned with samples": agrees[chosen].mean(axis=1),
            **self.annotator.features(samples.labels[chosen], samples.labels),
        }
        return pd.DataFrame(
            {
                "sample": draft,
                "draft": np.array(samples.texts, dtype=object)[chosen],
                "gate": gates[chosen],
                **dict(zip(self.annotator.columns, samples.labels[chosen].T, strict=True)),
                # Rounded, or a feature that is 0 would be noise, which scaling then blows up.
                **{name: values.round(7).astype(np.float32) for name, values in features.items()},
            }
        )

    def to_json(self) -> dict[str, Any]:
        parts = {"criterion": kinds.spec_of(self.criterion), "phrasing": self.phrasing.to_json()}
        return vars(self) | parts | {"annotator": self.annotator.name}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Drafting":
        parts = {
            "criterion": kinds.build("calibrant.criteria", stored["criterion"]),
            "phrasing": Phrasing.from_json(stored["phrasing"]),
            "annotator": ANNOTATORS[stored["annotator"]],
        }
        return cls(**stored | parts)

    def _agreement(self, samples: Samples) -> np.ndarray:
        """(study, sample as the draft, sample as its reference)."""
        n, size, k = samples.labels.shape
        flat = Texts.of(chain.from_iterable(samples.texts), samples.labels.reshape(n * size, k))
        study, draft, reference = np.indices((n, size, size)).reshape(3, -1)
        pairs = flat[study * size + draft], flat[study * size + reference]
        return self.criterion.aligned(*pairs).reshape(n, size, size)

    def _gates(self, samples: Samples, tokens: Sequence[Sequence[Words]]) -> np.ndarray:
        """Why each sample can't be passed, (n, M)."""
        return np.array(
            [
                gate(text, sample, self.max_repetition, finished)
                or "word salad" * self.phrasing.is_salad(text)
                for study in zip(samples.texts, tokens, samples.finished, strict=True)
                for text, sample, finished in zip(*study, strict=True)
            ]
        ).reshape(samples.finished.shape)


def _fluency(samples: Samples) -> list[np.ndarray]:
    """Whether each sample is free of redaction marks, and how likely it is."""
    whole = [[not REDACTION.search(text) for text in texts] for texts in samples.texts]
    return [np.array(whole), np.nan_to_num(samples.log_likelihoods)]
