"""Choosing tokens by numbers drawn beforehand, so that no study's chance depends on another's."""

import hashlib
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from calibrant.models.sampling.settings import Sampling


@dataclass(frozen=True)
class Draws:
    """Each array has one entry per row, study after study."""

    tokens: np.ndarray  # (rows, max_tokens)
    lengths: np.ndarray  # the end token included
    log_likelihoods: np.ndarray
    finished: np.ndarray


def random_stream(content: bytes, sampling: Sampling) -> np.ndarray:
    """Uniforms (n_samples, max_tokens) for one input. More of either only add to them."""
    study = int.from_bytes(hashlib.sha256(content).digest()[:16], "little")
    streams = (np.random.default_rng([study, j, sampling.seed]) for j in range(sampling.n_samples))
    return np.stack([stream.random(sampling.max_tokens, dtype=np.float32) for stream in streams])


def pick_tokens(logits: Tensor, uniforms: Tensor, sampling: Sampling) -> Tensor:
    """Invert the distribution function of the top k tokens at `uniforms`, (rows, samples)."""
    if sampling.temperature == 0 or sampling.top_k == 1:
        return logits.argmax(-1, keepdim=True).expand(uniforms.shape)
    best, candidates = logits.topk(min(sampling.top_k or logits.shape[1], logits.shape[1]))
    cumulative = (best.float() / sampling.temperature).softmax(-1).cumsum(-1)
    ranks = torch.searchsorted(cumulative, uniforms * cumulative[:, -1:])
    return candidates.gather(1, ranks.clamp_(max=best.shape[1] - 1))  # only NaN lands past the end
