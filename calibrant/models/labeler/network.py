"""CheXbert's architecture (Smit et al., 2020), its checkpoint, and reading by sentence.

A trained labeler reads each sentence alone, and the strongest mention of a condition wins, as in
the CheXpert labeler (Irvin et al., 2019). A sentence then means the same in any report, which
matters because a generator's drafts recombine the sentences it has seen.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import BertModel

from calibrant.conditions import (
    CONDITIONS,
    NEGATIVE,
    NOT_MENTIONED,
    PATHOLOGIES,
    POSITIVE,
    UNCERTAIN,
    reported,
)
from calibrant.errors import InputError
from calibrant.models.text.batches import TokenBatch

# "No Finding" is either not mentioned or positive.
HEAD_SIZES = (4,) * (len(CONDITIONS) - 1) + (2,)
# Stored with CheXbert's weights, and never used by it.
_UNUSED = ("bert.pooler.", "bert.embeddings.position_ids")
_WEAKEST_FIRST = [NOT_MENTIONED, NEGATIVE, UNCERTAIN, POSITIVE]
_STRENGTH = np.argsort(_WEAKEST_FIRST)
# Not after a digit, so that a list's number stays with its item.
_END = re.compile(r"(?<=[^\d\s][.!?]) |(?<=[a-z]\.)(?=[A-Z])")


class LabelerNetwork(nn.Module):
    """BERT with a linear head for each condition. Weights have CheXbert's names.

    `by_sentence` says that it is meant to read one sentence at a time, and not a whole report.
    """

    def __init__(self, bert: Any, by_sentence: bool = False) -> None:
        super().__init__()
        self.bert, self.by_sentence = bert, by_sentence
        width = bert.config.hidden_size
        self.linear_heads = nn.ModuleList(nn.Linear(width, size) for size in HEAD_SIZES)

    @classmethod
    def from_weights(cls, config: Any, weights: dict[str, Tensor]) -> "LabelerNetwork":
        """Every weight must be there, at its shape: none is left random."""
        network = cls(BertModel(config, add_pooling_layer=False))
        expected = {name: tuple(weight.shape) for name, weight in network.state_dict().items()}
        found = {name: tuple(weight.shape) for name, weight in weights.items()}
        for name in sorted(expected.keys() | found.keys()):
            if found.get(name) != expected.get(name):
                raise InputError(
                    f"The labeler's weights don't fit its architecture: {name} is "
                    f"{found.get(name, 'absent')}, and should be {expected.get(name, 'absent')}."
                )
        network.load_state_dict(weights, assign=True)
        return network.float()

    def forward(self, batch: TokenBatch) -> Tensor:
        """Return logits (texts, conditions, 4) from the last state of [CLS]."""
        states = self.bert(input_ids=batch.ids, attention_mask=batch.mask.long()).last_hidden_state
        return by_condition(nn.functional.linear(states[:, 0], *self.joined_heads()))

    def joined_heads(self) -> tuple[Tensor, Tensor]:
        """The weight and the bias of all heads as one layer."""
        weights, biases = zip(*(head.parameters() for head in self.linear_heads), strict=True)
        return torch.cat(weights), torch.cat(biases)


def by_condition(logits: Tensor) -> Tensor:
    """Fold the joined heads' output; the classes that "No Finding" lacks get minus infinity."""
    return nn.functional.pad(logits.float(), (0, 2), value=-torch.inf).unflatten(1, (-1, 4))


def read_checkpoint(path: Path) -> dict[str, Tensor]:
    """Read the weights of a file in the layout of `chexbert.pth`, running none of its code."""
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)["model_state_dict"]
        weights = {name.removeprefix("module."): weight for name, weight in stored.items()}
    except Exception as error:
        raise InputError(
            f"{path} is not a CheXbert checkpoint, a whole torch file of plain weights with a "
            f"model_state_dict ({type(error).__name__})."
        ) from None
    return {name: weight for name, weight in weights.items() if not name.startswith(_UNUSED)}


def split_sentences(report: str) -> list[str]:
    """The distinct sentences of a report with collapsed white space; at least one."""
    return list(dict.fromkeys(_END.split(report)))


def report_logits(logits: np.ndarray) -> np.ndarray:
    """From (sentences, conditions, 4) to each condition's logits in its deciding sentence.

    No one sentence can say "No Finding": it is positive where no pathology is present.
    """
    deciding = _STRENGTH[logits.argmax(2)].argmax(0)
    report = logits[deciding, np.arange(logits.shape[1])]
    abnormal = reported(report[: len(PATHOLOGIES)].argmax(1)).any()
    report[-1] = -np.inf
    report[-1, NOT_MENTIONED if abnormal else POSITIVE] = 0
    return report


def report_log_likelihoods(logits: Tensor, contains: Tensor) -> Tensor:
    """The log chance of each class as a report's strongest, if sentences are read independently.

    logits: (sentences, conditions, 4). contains: (reports, sentences), 1 or 0.
    Returns (reports, conditions, 4). A table labels only reports, and this lets it teach sentences.
    """
    # In float32, a small chance of a finding would round to nothing.
    chances = logits.double().softmax(2)[:, :, _WEAKEST_FIRST]
    at_most = torch.einsum("rs,sck->rck", contains.double(), chances.cumsum(2).log())
    gaps = at_most.diff(dim=2).clamp(min=1e-30)
    exactly = at_most[:, :, 1:] + (-torch.expm1(-gaps)).log()
    return torch.cat([at_most[:, :, :1], exactly], 2)[:, :, _STRENGTH.tolist()].float()
