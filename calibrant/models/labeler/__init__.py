"""Which of the 14 conditions a report affirms, denies or doubts."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from calibrant.conditions import CONDITIONS
from calibrant.models.dense import FrozenLinear
from calibrant.models.labeler.check import check_reading
from calibrant.models.labeler.folder import load_network, read_record
from calibrant.models.labeler.network import (
    LabelerNetwork,
    by_condition,
    report_logits,
    split_sentences,
)
from calibrant.models.runtime import pick_device, pick_dtype
from calibrant.models.text.batches import MAX_TOKENS, TextRunner, normalise, token_limit
from calibrant.models.text.encoder import TextEncoder


class Labels(NamedTuple):
    classes: np.ndarray  # (reports, conditions) int8, in the codes of calibrant.conditions
    cut: np.ndarray  # (reports,) bool: too long to be read to its end


class Labeler:
    """Runs a network of CheXbert's architecture, whichever weights it has."""

    def __init__(
        self,
        network: LabelerNetwork,
        tokenizer: Any,
        device: torch.device,
        dtype: torch.dtype,
        unlearned: Collection[str] = (),
    ) -> None:
        self._by_sentence, self._unlearned = network.by_sentence, unlearned
        max_tokens = token_limit(network.to(device).bert.config, tokenizer)
        encoder = TextEncoder(network.bert, max_tokens, dtype)
        heads = FrozenLinear(*network.joined_heads(), torch.float32)
        self._run = TextRunner(
            lambda batch: by_condition(heads(encoder(batch))), tokenizer, max_tokens, device
        )

    @classmethod
    def load(
        cls,
        folder: str | Path,
        checkpoint: str | Path | None = None,
        device: str = "auto",
        precision: str = "auto",
    ) -> "Labeler":
        """Load a labeler's folder. `checkpoint` is your copy of CheXbert, if not the hub's."""
        where, unlearned = pick_device(device), read_record(Path(folder)).unlearned
        network, tokenizer = load_network(Path(folder), checkpoint)
        return cls(network, tokenizer, where, pick_dtype(where, precision), unlearned)

    def check(self) -> None:
        """Raise a `ValueError` if it misreads a built-in plain sentence, for a taught condition."""
        check_reading(lambda texts: self.label(texts).classes, self._unlearned)

    def label(self, reports: str | Iterable[str]) -> Labels:
        """Label each report; a bare string is one report."""
        logits, cut = self.score(reports)
        return Labels(logits.argmax(2).astype(np.int8), cut)

    def score(self, reports: str | Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return logits (reports, conditions, 4), and which reports were cut."""
        texts = [normalise(text) for text in ([reports] if isinstance(reports, str) else reports)]
        if not texts:
            return np.empty((0, len(CONDITIONS), 4), np.float32), np.empty(0, bool)
        return self._score_sentences(texts) if self._by_sentence else self._score_whole(texts)

    def _score_sentences(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        reports = [split_sentences(text) for text in texts]
        logits, cut = self._score_whole([sentence for report in reports for sentence in report])
        starts = np.cumsum([0, *map(len, reports[:-1])])
        shortened = np.array([text.count(" ") + 1 >= MAX_TOKENS for text in texts])
        return (
            np.stack([report_logits(rows) for rows in np.split(logits, starts[1:])]),
            np.logical_or.reduceat(cut, starts) | shortened,
        )

    def _score_whole(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        number = {text: count for count, text in enumerate(dict.fromkeys(texts))}
        logits, cut = self._run(list(number))
        rows = [number[text] for text in texts]
        return logits[rows], cut[rows]
