"""From each study's samples to its draft, the gate that may bar it, and its features."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import pandas as pd

from calibrant.alignment.criterion import Criterion, Reading, abnormal, missed
from calibrant.alignment.gates import gate
from calibrant.alignment.lexical import Words, ascii_words, words
from calibrant.alignment.phrasing import Phrasing
from calibrant.alignment.uncertainty import (
    UNCERTAINTY_FEATURES,
    Columns,
    lexical_features,
    nli_features,
)
from calibrant.conditions import CONDITIONS, POSITIVE, UNCERTAIN, reported

FAMILIES = {
    "uncertainty": UNCERTAINTY_FEATURES,
    "likelihood": ("Likelihood", "Likelihood per token", "Likelihood of all samples", "Length"),
    "labels": (
        "Aligned with samples",
        "Label disagreement",
        "Findings only in other samples",
        "Findings",
        "Hedged findings",
        "Abnormal",
    ),
}
VOTES = tuple(f"Votes|{condition}" for condition in CONDITIONS)
# What de-identifying leaves in MIMIC-CXR and Open-i, and a generator then learns to write.
REDACTION = re.compile("___|XXXX")
PLAIN_CONSENSUS = "plain consensus"  # what scorers stored in format 1 were calibrated with
DRAFT_COLUMNS = ("sample", "draft", "gate", *CONDITIONS)


@dataclass(frozen=True)
class Samples:
    """M samples for each of n studies. Nothing here comes from a reference."""

    texts: Sequence[Sequence[str]]
    log_likelihoods: np.ndarray  # (n, M), NaN where unknown
    n_tokens: np.ndarray  # (n, M)
    finished: np.ndarray  # (n, M) bool
    labels: np.ndarray  # (n, M, 14) class codes
    nli_logits: np.ndarray | None  # (n, M, M, 3)


@dataclass(frozen=True)
class Drafting:
    choice: str  # "first", "consensus" or PLAIN_CONSENSUS
    max_repetition: float
    criterion: Criterion
    phrasing: Phrasing = field(default_factory=Phrasing)
    a_to_z: bool = False  # the words that scorers stored in format 1 were calibrated with

    def describe(self, samples: Samples) -> pd.DataFrame:
        """A row for each study: DRAFT_COLUMNS, then features. `gate` is "" unless it is barred."""
        split = ascii_words if self.a_to_z else words
        tokens = [[split(text) for text in texts] for texts in samples.texts]
        gates = self._gates(samples, tokens)
        per_token = np.nan_to_num(samples.log_likelihoods) / np.maximum(samples.n_tokens, 1)
        read = Reading.of(chain.from_iterable(samples.texts), samples.labels)
        # [study, sample as the draft, sample as its reference]
        agrees = self.criterion.aligned(read[:, :, None], read[:, None])
        draft = np.zeros(len(tokens), np.intp)
        if self.choice != "first":
            merits = _agreement(samples.labels, agrees)
            if self.choice == PLAIN_CONSENSUS:
                merits = [*merits, per_token]
            else:
                merits = [_in_majority(samples.labels), *merits, *_fluency(samples)]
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
            **_label_features(samples.labels[chosen], samples.labels),
        }
        return pd.DataFrame(
            {
                "sample": draft,
                "draft": np.array(samples.texts, dtype=object)[chosen],
                "gate": gates[chosen],
                **dict(zip(CONDITIONS, samples.labels[chosen].T, strict=True)),
                # Rounded, or a feature that is 0 would be noise, which scaling then blows up.
                **{name: values.round(7).astype(np.float32) for name, values in features.items()},
            }
        )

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


def _in_majority(labels: np.ndarray) -> np.ndarray:
    """Whether at least half of the samples are, like this one, normal or abnormal.

    Normal samples agree with each other and abnormal ones seldom do, so by agreement alone a few
    normal ones would outvote the rest.
    """
    ill = abnormal(labels)
    return (ill[:, :, None] == ill[:, None]).mean(axis=2) >= 0.5


def _agreement(labels: np.ndarray, agrees: np.ndarray) -> list[np.ndarray]:
    """How many samples each is aligned with, and how close to them it is in labels."""
    called = reported(labels)
    return [agrees.sum(axis=2), -(called[:, :, None] != called[:, None]).sum(axis=(2, 3))]


def _fluency(samples: Samples) -> list[np.ndarray]:
    """Whether each sample is free of redaction marks, and how likely it is."""
    whole = [[not REDACTION.search(text) for text in texts] for texts in samples.texts]
    return [np.array(whole), np.nan_to_num(samples.log_likelihoods)]


def _label_features(draft: np.ndarray, labels: np.ndarray) -> Columns:
    votes = reported(labels).mean(axis=1)
    return {
        "Label disagreement": np.abs(votes - reported(draft)).sum(axis=1),
        "Findings only in other samples": missed(draft[:, None], labels)[..., :-1]
        .sum(axis=2)
        .mean(axis=1),
        "Findings": (draft[:, :-1] == POSITIVE).sum(axis=1),
        "Hedged findings": (draft == UNCERTAIN).sum(axis=1),
        "Abnormal": abnormal(draft).astype(np.float32),
        **dict(zip(VOTES, votes.T, strict=True)),
    }
