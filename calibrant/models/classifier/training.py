"""Train an image classifier: SGD with momentum, a cosine schedule, and random shifts and flips."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch
from torch import nn

from calibrant.errors import InputError
from calibrant.models.classifier.network import Classifier
from calibrant.progress import progress

_MOMENTUM, _WEIGHT_DECAY, _WARM_UP_SHARE = 0.9, 5e-4, 0.05
_CACHE_BYTES = 2**31


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch_size: int
    learning_rate: float
    shift: int  # the most pixels that an image is moved by
    flip: bool
    seed: int


def train(
    classifier: Classifier,
    sources: np.ndarray,
    labels: np.ndarray,
    schedule: Schedule,
    device: torch.device,
    dtype: torch.dtype,
) -> Classifier:
    """Give the classifier a new head for its `classes`, and train all of it."""
    torch.manual_seed(schedule.seed)
    rng = np.random.default_rng(schedule.seed)
    classifier.resize_head(len(classifier.classes or ()))
    classifier.count_outputs()  # refuses an image size that the network can't take
    fitting = _CACHE_BYTES // classifier.blank().nbytes
    load = lru_cache(None if len(sources) <= fitting else 0)(lambda i: classifier.load(sources[i]))
    classifier.place(device)
    network, digests = classifier.network.train(), set(classifier.trained_on.tolist())
    optimiser = torch.optim.SGD(
        network.parameters(), momentum=_MOMENTUM, nesterov=True, weight_decay=_WEIGHT_DECAY
    )
    n_batches = math.ceil(len(sources) / schedule.batch_size)

    for epoch in progress(range(schedule.epochs), "epochs", schedule.epochs):
        batches = [
            part.tolist() for part in np.array_split(rng.permutation(len(labels)), n_batches)
        ]
        for step, loaded in enumerate(classifier.stream(batches, load)):
            found = {row: item for row, item in zip(batches[step], loaded, strict=True) if item}
            if len(found) < 2:  # batch normalisation needs two images
                continue
            digests.update(digest for _, digest in found.values())
            pixels = _augment([image for image, _ in found.values()], schedule, rng).to(device)
            with torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
                logits = classifier.forward(pixels)
            targets = torch.from_numpy(labels[list(found)]).to(device)
            optimiser.zero_grad()
            nn.functional.cross_entropy(logits.float(), targets).backward()
            done = (epoch + (step + 0.5) / n_batches) / schedule.epochs
            optimiser.param_groups[0]["lr"] = schedule.learning_rate * _rate(done)
            optimiser.step()
        if not digests:
            raise InputError(f"The {len(sources)} training images can't be read.")
        if not all(weights.isfinite().all() for weights in network.parameters()):
            raise InputError(f"Training diverged in epoch {epoch + 1}: lower its learning_rate.")
    return replace(classifier, trained=True, trained_on=np.array(sorted(digests), dtype=np.int64))


def _rate(done: float) -> float:
    return min(1, done / _WARM_UP_SHARE) * (1 + math.cos(math.pi * done)) / 2


def _augment(
    images: list[torch.Tensor], schedule: Schedule, rng: np.random.Generator
) -> torch.Tensor:
    height, width = images[0].shape[1:]
    padded = nn.functional.pad(torch.stack(images), [schedule.shift] * 4)
    corners = rng.integers(2 * schedule.shift + 1, size=(len(images), 2)).tolist()
    crops = torch.stack(
        [
            image[:, top : top + height, left : left + width]
            for image, (top, left) in zip(padded, corners, strict=True)
        ]
    )
    flipped = torch.from_numpy(rng.random(len(images)) < 0.5 * schedule.flip)
    return torch.where(flipped[:, None, None, None], crops.flip(-1), crops)
