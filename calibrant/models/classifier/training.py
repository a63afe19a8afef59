"""Train an image classifier: SGD with momentum, a cosine schedule, and random shifts and flips."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice, tee
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from calibrant.errors import InputError
from calibrant.io.hashes import content_key
from calibrant.models.classifier.network import Classifier
from calibrant.models.training.checkpoints import hash_weights, run_folder
from calibrant.models.training.loop import Step, Trainer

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
    version: int = 1  # of the training code: another's checkpoints aren't used


class _Draw(NamedTuple):
    """A step's chance, apart from its images, so that resuming reads none of those it skips."""

    rows: np.ndarray
    corners: np.ndarray  # (rows, 2)
    flipped: np.ndarray
    rate: float


def train(
    classifier: Classifier,
    sources: np.ndarray,
    labels: np.ndarray,
    schedule: Schedule,
    device: torch.device,
    dtype: torch.dtype,
    store: Path,
) -> Classifier:
    """Give the classifier a new head for its `classes`, and train all of it.

    `labels` is (n,) outputs, or (n, classes) bool, for which each output is a sigmoid's logit.
    A run that was stopped goes on from its checkpoint in `store`.
    """
    torch.manual_seed(schedule.seed)
    classifier.resize_head(len(classifier.classes or ()))
    classifier.count_outputs()  # refuses an image size that the network can't take
    fitting = _CACHE_BYTES // classifier.blank().nbytes
    load = lru_cache(None if len(sources) <= fitting else 0)(lambda i: classifier.load(sources[i]))
    per_epoch = math.ceil(len(sources) / schedule.batch_size)
    every = classifier.stream(np.array_split(np.arange(len(sources)), per_epoch), load)
    digests = [item and item[1] for batch in every for item in batch]
    readable = np.array([digest is not None for digest in digests])
    if readable.sum() < 2:
        raise InputError(f"The {len(sources)} training images can't be read.")

    def steps_from(first: int) -> Iterator[Step]:
        draws, ahead = tee(islice(_draws(readable, per_epoch, schedule), first, None))
        batches = classifier.stream((draw.rows for draw in ahead), load)
        for draw, loaded in zip(draws, batches, strict=True):
            pixels = _augment([image for image, _ in loaded], draw, schedule.shift)
            # As one example, since batch normalisation would change if it were split.
            yield Step([(pixels, torch.from_numpy(labels[draw.rows]))], draw.rate)

    def loss(part: Sequence[tuple[Tensor, Tensor]], _: object) -> Tensor:
        [(pixels, targets)] = part
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            logits = classifier.forward(pixels.to(device))
        if targets.ndim == 2:
            present = targets.to(device, torch.float32)
            return nn.functional.binary_cross_entropy_with_logits(logits.float(), present)
        return nn.functional.cross_entropy(logits.float(), targets.to(device))

    classifier.place(device)
    network = classifier.network
    optimizer = torch.optim.SGD(
        network.parameters(), momentum=_MOMENTUM, nesterov=True, weight_decay=_WEIGHT_DECAY
    )
    trainer = Trainer(network, optimizer, loss, 1, "the run's train", largest_gradient=None)
    prepared = cast(tuple[torch.Tensor, int], load(readable.argmax()))[0]  # for the preprocessing
    data = digests, labels.tolist(), content_key(prepared.numpy().tobytes())
    with run_folder(store, schedule, data, hash_weights(network), dtype, device.type) as folder:
        trainer.run(steps_from, schedule.epochs, per_epoch, folder)
    seen = {*classifier.trained_on.tolist(), *digests} - {None}
    return replace(classifier, trained=True, trained_on=np.array(sorted(seen), dtype=np.int64))


def _draws(readable: np.ndarray, per_epoch: int, schedule: Schedule) -> Iterator[_Draw]:
    rng = np.random.default_rng(schedule.seed)
    for epoch in range(schedule.epochs):
        for step, batch in enumerate(np.array_split(rng.permutation(len(readable)), per_epoch)):
            if len(rows := batch[readable[batch]]) >= 2:  # batch normalisation needs two images
                corners = rng.integers(2 * schedule.shift + 1, size=(len(rows), 2))
                flipped = rng.random(len(rows)) < 0.5 * schedule.flip
                done = (epoch + (step + 0.5) / per_epoch) / schedule.epochs
                share = min(1, done / _WARM_UP_SHARE) * (1 + math.cos(math.pi * done)) / 2
                yield _Draw(rows, corners, flipped, schedule.learning_rate * share)


def _augment(images: list[Tensor], draw: _Draw, shift: int) -> Tensor:
    height, width = images[0].shape[1:]
    padded = nn.functional.pad(torch.stack(images), [shift] * 4)
    moved = zip(padded, draw.corners.tolist(), strict=True)
    crops = torch.stack([image[:, y : y + height, x : x + width] for image, (y, x) in moved])
    return torch.where(torch.from_numpy(draw.flipped)[:, None, None, None], crops.flip(-1), crops)
