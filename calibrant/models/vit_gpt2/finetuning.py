"""Fine-tuning from start to saved folder."""

import hashlib
import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from calibrant.io.atomic import replacing
from calibrant.io.hashes import content_key, hash_model
from calibrant.models.hub import locate
from calibrant.models.runtime import pick_device, pick_dtype
from calibrant.models.training import processes
from calibrant.models.training.checkpoints import run_folder, trainable
from calibrant.models.training.loop import Step, Trainer
from calibrant.models.vit_gpt2.loss import summed_loss, targets_of
from calibrant.models.vit_gpt2.network import Network, use_native_gelu
from calibrant.models.vit_gpt2.settings import Finetuning, Studies, split_patients
from calibrant.models.vit_gpt2.start import starting_network
from calibrant.progress import progress

SUMMARY = "summary.json"


def finetune(
    studies: Studies,
    settings: Finetuning,
    folder: Path,
    store: Path,
    device: str = "auto",
    precision: str = "auto",
    n_processes: int | None = None,
) -> dict[str, Any]:
    """Train, save the epoch with the least validation loss to `folder`, and return a summary.

    A run that was stopped goes on from its checkpoint in `store`, which belongs to this function
    alone. `n_processes` is by default the number of GPUs.
    """
    split = split_patients(studies.patients, settings.validation_share, settings.seed)
    chosen = pick_device(device)
    dtype = pick_dtype(chosen, precision)
    gpus = torch.cuda.device_count() if chosen.type == "cuda" else 0
    size = min(n_processes or gpus or 1, gpus or settings.batch_size, settings.batch_size)
    with run_folder(store, _identity(studies, settings), dtype, chosen.type, size) as scratch:
        if size > 1:
            images = _Records(scratch / "images.bin", studies.images[0].shape)
            images.fill(studies.images[row] for row in range(len(studies.reports)))
            studies, chosen = replace(studies, images=images), torch.device(chosen.type)
        work = partial(_train, studies, split, settings, chosen, dtype, folder, scratch)
        processes.spawn(work, chosen, size, scratch)
        return json.loads((scratch / SUMMARY).read_bytes())


def _identity(studies: Studies, settings: Finetuning) -> dict[str, Any]:
    data = hashlib.sha256()
    for row, texts in enumerate(zip(studies.reports, studies.patients, strict=True)):
        data.update(content_key(*texts, studies.images[row].tobytes()))
    halves = {"encoder": settings.encoder, "decoder": settings.decoder}
    hashes = {k: hash_model(locate(half)) for k, half in halves.items() if isinstance(half, str)}
    return asdict(settings) | hashes | {"studies": data.hexdigest()}


def _train(
    studies: Studies,
    split: tuple[list[int], list[int]],
    settings: Finetuning,
    device: torch.device,
    dtype: torch.dtype,
    folder: Path,
    scratch: Path,
) -> None:
    training, validation = split
    network = starting_network(settings, studies, training)
    network.note_enlargement(len(studies.images[0]))
    network.move_to(device)
    learner = Learner(network, studies, settings, dtype, scratch)
    per_epoch = math.ceil(len(training) / settings.batch_size)
    steps = partial(_steps, training, per_epoch, settings)
    validate = partial(learner.validate, validation)
    history = learner.trainer.run(steps, settings.epochs, per_epoch, scratch, validate)
    if processes.rank() == 0:
        network.save(folder)
        summary = {
            "training_studies": len(training),
            "validation_studies": len(validation),
            "cut_reports": sum(target[-1] not in network.end_tokens for target in learner.targets),
            "best_epoch": history.best_epoch,
            "validation_loss": min(history.validation_losses),
            "training_losses": history.training_losses,
            "validation_losses": history.validation_losses,
        }
        (scratch / SUMMARY).write_text(json.dumps(summary))


def _steps(rows: list[int], per_epoch: int, settings: Finetuning, first: int) -> Iterator[Step]:
    for epoch in range(first // per_epoch, settings.epochs):
        order = np.random.default_rng([settings.seed, epoch]).permutation(rows)
        for step, batch in enumerate(np.array_split(order, per_epoch), epoch * per_epoch):
            if step >= first:
                seeds = np.random.SeedSequence([settings.seed, step, processes.rank()])
                rate = settings.rate_at(step, settings.epochs * per_epoch)
                yield Step(batch.tolist(), rate, int(seeds.generate_state(1)[0]))


class Learner:
    """A network on its device, with its loss on the studies, which are named by their rows."""

    def __init__(
        self,
        network: Network,
        studies: Studies,
        settings: Finetuning,
        dtype: torch.dtype,
        scratch: Path,
    ) -> None:
        self.network, self.images, self.dtype = network, studies.images, dtype
        self.targets = targets_of(network, studies.reports, settings.max_tokens)
        model = network.model
        use_native_gelu(model.decoder.transformer)
        model.encoder.requires_grad_(not settings.freeze_encoder)
        if pooler := getattr(model.encoder, "pooler", None):
            pooler.requires_grad_(False)
        decayed = [weight for weight in trainable(model).values() if weight.ndim in (2, 4)]
        others = [weight for weight in trainable(model).values() if weight.ndim not in (2, 4)]
        optimizer = torch.optim.AdamW(decayed, weight_decay=settings.weight_decay, fused=True)
        optimizer.add_param_group({"params": others, "weight_decay": 0.0})
        self.trainer = Trainer(model, optimizer, self._mean_loss, settings.batch_size, "finetune")
        self._states = self._cache_states(scratch) if settings.freeze_encoder else self._encode

    @torch.no_grad()
    def validate(self, rows: Sequence[int]) -> float:
        """The mean loss per token."""
        self.network.model.eval()
        zero = torch.zeros((), device=self.network.device)
        total = sum(self.trainer.limit.run(self._loss, processes.share(rows)), zero)
        return processes.add_up([total])[0].item() / self._tokens(rows)

    def _tokens(self, rows: Sequence[int]) -> int:
        return sum(len(self.targets[row]) for row in rows)

    def _mean_loss(self, part: Sequence[int], batch: Sequence[int]) -> Tensor:
        return self._loss(part) / self._tokens(batch)

    def _loss(self, rows: Sequence[int]) -> Tensor:
        states = self._states(rows)
        with self._autocast():
            return summed_loss(self.network, states, [self.targets[row] for row in rows])

    def _encode(self, rows: Sequence[int]) -> Tensor:
        fitted = [self.network.preprocessing.fit(self.images[row]) for row in rows]
        with self._autocast():
            return self.network.encode(fitted)

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.network.device.type, self.dtype, self.dtype != torch.float32)

    @torch.no_grad()
    def _cache_states(self, folder: Path) -> Callable[[Sequence[int]], Tensor]:
        """Run a frozen encoder once, each process on its share, and return a stand-in for it."""
        size, limit, device = processes.count(), self.trainer.limit, self.network.device
        patches, width = self._encode([0]).shape[1:]
        shape = patches, width * self.dtype.itemsize
        files = [_Records(folder / f"states-{rank}.bin", shape) for rank in range(size)]
        own = processes.share(range(len(self.targets)))
        batches = limit.run(self._encode, own)
        files[processes.rank()].fill(
            states.to("cpu", self.dtype).contiguous().view(torch.uint8).numpy()
            for states in progress(batches, "image features", -(-len(own) // limit.size))
        )
        if size > 1:
            torch.distributed.barrier()

        def read(rows: Sequence[int]) -> Tensor:
            raw = np.stack([files[row % size][row // size] for row in rows])
            return torch.from_numpy(raw).view(self.dtype).to(device)

        return read


@dataclass(frozen=True)
class _Records:
    """Arrays of one shape in a file: any process can read them, and they take no memory."""

    path: Path
    shape: tuple[int, ...]  # of one record, in bytes

    def fill(self, arrays: Iterable[np.ndarray]) -> None:
        """Write uint8 records, or stacks of them, unless an earlier run has."""
        if not self.path.exists():
            with replacing(self.path) as unfinished, unfinished.open("wb") as file:
                file.writelines(array.tobytes() for array in arrays)

    def __getitem__(self, row: int) -> np.ndarray:
        size = math.prod(self.shape)
        return np.fromfile(self.path, np.uint8, size, offset=row * size).reshape(self.shape)
