"""From lists of sampled texts to numbers, each list's the same in any batch."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from calibrant.alignment.features import equal_sized
from calibrant.alignment.gates import MAX_REPETITION, gate
from calibrant.alignment.uncertainty import (
    LENGTH_WEIGHT,
    agreement,
    entailment,
    lexical_features,
    nli_features,
)
from calibrant.errors import InputError
from calibrant.io.hashes import content_key, hash_model
from calibrant.lexical import Words, rouge_l, words

Studies = Sequence[Sequence[str]]
LOTS = 2**16  # few enough that a stored lot gives no text away
_NLI_LOCK = threading.Lock()  # a tokenizer can't serve two threads at once


@dataclass(frozen=True)
class Nli:
    """An NLI model as it was at calibration. It is loaded once, on first use."""

    name: str
    digest: str
    precision: str

    @classmethod
    def of(cls, name: str) -> "Nli":
        from calibrant.models.hub import locate
        from calibrant.models.runtime import pick_device, pick_dtype

        precision = str(pick_dtype(pick_device("auto"))).removeprefix("torch.")
        return cls(name, hash_model(locate(name)), precision)

    def logits(self, studies: Studies) -> np.ndarray:
        """(n, M, M, 3). Each list is a batch of its own, since padding changes rounding."""
        with _NLI_LOCK:
            return np.array([self._model.compare(texts) for texts in studies])

    @cached_property
    def _model(self) -> Any:
        from calibrant.models.hub import locate
        from calibrant.models.nli import NliModel
        from calibrant.models.runtime import limit_kernel_caches

        folder = locate(self.name)
        if hash_model(folder) != self.digest:
            raise InputError(f"{self.name} is not the NLI model that was calibrated: fit again.")
        limit_kernel_caches()
        return NliModel.load(folder, "auto", self.precision)


def describe(studies: Studies, nli: Nli | None, learned: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each list's features, (n, k), or its unlearned score, (n,); and which drafts are barred."""
    parts, places, barred = [], [], np.zeros(len(studies), bool)
    for rows in equal_sized(studies):
        some = [studies[row] for row in rows]
        tokens = [[words(text) for text in texts] for texts in some]
        logits = nli.logits(some) if nli else None
        parts.append((_features if learned else unlearned_scores)(tokens, logits))
        places.append(rows)
        barred[rows] = [
            bool(gate(texts[0], split[0], MAX_REPETITION))
            for texts, split in zip(some, tokens, strict=True)
        ]
    return np.concatenate(parts)[np.concatenate(places).argsort()], barred


def text_lots(studies: Studies, seed: int) -> np.ndarray:
    """A number below LOTS for each list, to order equal scores.

    It follows from the texts alone, so it is part of a valid score. Identical lists stay tied.
    """
    joined = ("\0".join(texts).encode(errors="replace") for texts in studies)
    return np.array([int.from_bytes(content_key(str(seed), one)) % LOTS for one in joined], int)


def unlearned_scores(tokens: Sequence[Sequence[Words]], logits: np.ndarray | None) -> np.ndarray:
    similarity = rouge_l(tokens)
    if logits is not None:
        similarity = (similarity + entailment(logits)) / 2
    score = agreement(similarity, np.zeros(len(tokens), np.intp))
    return (score + LENGTH_WEIGHT * _length(tokens)).round(9)


def _features(tokens: Sequence[Sequence[Words]], logits: np.ndarray | None) -> np.ndarray:
    draft = np.zeros(len(tokens), np.intp)
    columns = lexical_features(tokens, draft, [0.9])
    if logits is not None:
        columns |= nli_features(logits, np.full(logits.shape[:2], np.nan), draft, [1.0], [0.9])
    # Rounded, or a feature that is 0 would be noise, which scaling then blows up.
    return np.column_stack([*columns.values(), _length(tokens)]).round(7)


def _length(tokens: Sequence[Sequence[Words]]) -> np.ndarray:
    return np.log1p([len(texts[0]) for texts in tokens])
