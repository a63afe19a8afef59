"""A report as its sentences: each is read alone, and the strongest mention of a condition wins.

That is how the CheXpert labeler joins mentions (Irvin et al., 2019). A sentence then means the
same in any report, which matters because a generator's drafts recombine the sentences it has seen.
"""

import re

import numpy as np
import torch
from torch import Tensor

from calibrant.conditions import NEGATIVE, NOT_MENTIONED, PATHOLOGIES, POSITIVE, UNCERTAIN, reported

_WEAKEST_FIRST = [NOT_MENTIONED, NEGATIVE, UNCERTAIN, POSITIVE]
_STRENGTH = np.argsort(_WEAKEST_FIRST)
# Not after a digit, so that a list's number stays with its item.
_END = re.compile(r"(?<=[^\d\s][.!?]) |(?<=[a-z]\.)(?=[A-Z])")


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
