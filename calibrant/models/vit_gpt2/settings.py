"""What to fine-tune, on what, and how. Imports no torch."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from calibrant.errors import InputError
from calibrant.io.lots import lots

MOST_VALIDATION_STUDIES = 2000


@dataclass(frozen=True)
class NewEncoder:
    """A ViT to train from scratch, at the size of the training images."""

    width: int
    layers: int
    heads: int
    patch_size: int


@dataclass(frozen=True)
class NewDecoder:
    """A GPT-2 to train from scratch, with a tokenizer learned from the training reports."""

    width: int
    layers: int
    heads: int
    vocabulary: int
    phrases: bool = True  # whether a token may span words
    dropout: float = 0.0


@dataclass(frozen=True)
class Finetuning:
    encoder: str | NewEncoder  # a string is a hub name or a folder
    decoder: str | NewDecoder
    epochs: int = 10
    batch_size: int = 8  # over all processes together
    learning_rate: float = 5e-5
    warmup: float = 0.0  # the share of steps over which the rate rises, before it falls to zero
    weight_decay: float = 0.0
    max_tokens: int = 512
    validation_share: float = 0.05
    freeze_encoder: bool = False
    seed: int = 0
    version: int = 1  # of the training code: another's checkpoints aren't used

    def rate_at(self, step: int, steps: int) -> float:
        rising = int(self.warmup * steps)
        share = (step + 1) / rising if step < rising else (steps - step) / (steps - rising)
        return self.learning_rate * share


class Images(Protocol):
    def __getitem__(self, row: int, /) -> np.ndarray:
        """uint8 pixels, all of one size. They may be read lazily."""


@dataclass(frozen=True)
class Studies:
    images: Images
    reports: Sequence[str]
    patients: Sequence[str]


def split_patients(patients: Sequence[str], share: float, seed: int) -> tuple[list[int], list[int]]:
    """The rows to train on and the rows to validate on, with no patient in both."""
    sizes = Counter(patients)
    if len(sizes) < 2:
        raise InputError(
            f"Fine-tuning needs at least 2 patients, one of them to validate on, and has "
            f"{len(sizes)}. Let more patients train the models (see holdout in params.yaml)."
        )
    wanted = min(share * len(patients), MOST_VALIDATION_STUDIES)
    drawn = dict(zip(sizes, lots("validation", sizes, seed), strict=True))
    shuffled = sorted(sizes, key=drawn.__getitem__)
    enough = np.searchsorted(np.cumsum([sizes[patient] for patient in shuffled]), wanted) + 1
    held = set(shuffled[: min(int(enough), len(sizes) - 1)])
    is_held = np.array([patient in held for patient in patients])
    return np.flatnonzero(~is_held).tolist(), np.flatnonzero(is_held).tolist()
