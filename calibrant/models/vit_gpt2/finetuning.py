"""Fine-tuning from start to saved folder."""

import hashlib
import json
import math
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from calibrant.errors import InputError
from calibrant.io.hashes import content_key, hash_model
from calibrant.models.batching import BatchLimit
from calibrant.models.hub import locate
from calibrant.models.runtime import pick_device, pick_dtype
from calibrant.models.training.checkpoints import Checkpoints, History, written_whole
from calibrant.models.training.processes import Team, run_as_team
from calibrant.models.vit_gpt2.loss import summed_loss, targets_of
from calibrant.models.vit_gpt2.network import Network, use_native_gelu
from calibrant.models.vit_gpt2.settings import Recipe, Studies, split_patients
from calibrant.models.vit_gpt2.start import starting_network
from calibrant.progress import log, progress
from calibrant.shards.job import job_identity

SUMMARY = "summary.json"


LARGEST_GRADIENT = 1.0


class Learner:
    def __init__(
        self,
        network: Network,
        studies: Studies,
        recipe: Recipe,
        dtype: torch.dtype,
        team: Team,
        scratch: Path,
    ) -> None:
        self.network, self.images, self.dtype, self.team = network, studies.images, dtype, team
        self.targets = targets_of(network, studies.reports, recipe.max_tokens)
        self.limit = BatchLimit(recipe.batch_size)
        network.move_to(team.device)
        model = network.model
        use_native_gelu(model.decoder.transformer)
        model.encoder.requires_grad_(not recipe.freeze_encoder)
        if pooler := getattr(model.encoder, "pooler", None):
            pooler.requires_grad_(False)
        self._states = self._cache_states(scratch) if recipe.freeze_encoder else self._encode

        self.weights = {name: w for name, w in model.named_parameters() if w.requires_grad}
        decayed = [weight for weight in self.weights.values() if weight.ndim in (2, 4)]
        others = [weight for weight in self.weights.values() if weight.ndim not in (2, 4)]
        self.optimizer = torch.optim.AdamW(decayed, weight_decay=recipe.weight_decay, fused=True)
        self.optimizer.add_param_group({"params": others, "weight_decay": 0.0})

    def step(self, rows: Sequence[int], rate: float) -> float:
        """Learn from the studies `rows`, and return their mean loss per token."""
        if not self.network.model.training:
            self.network.model.train()
        weights, tokens = list(self.weights.values()), self._tokens(rows)

        def differentiate(some: Sequence[int]) -> tuple[Tensor, Sequence[Tensor]]:
            # Unlike backward(), this leaves nothing half added up if the GPU's memory runs out.
            loss = self._loss(some) / tokens
            return loss.detach(), torch.autograd.grad(loss, weights, materialize_grads=True)

        sums: list[Tensor] = []
        for loss, gradients in self.limit.run(differentiate, self.team.share(rows)):
            parts = [loss, *(gradient.contiguous() for gradient in gradients)]
            sums = [a.add_(b) for a, b in zip(sums, parts, strict=True)] if sums else parts
        if not sums:  # more processes than studies in this batch
            sums = [weights[0].new_zeros(()), *map(torch.zeros_like, weights)]
        loss, *gradients = self.team.add_up(sums)

        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient
        torch.nn.utils.clip_grad_norm_(weights, LARGEST_GRADIENT, foreach=True)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.item()

    @torch.no_grad()
    def validate(self, rows: Sequence[int]) -> float:
        """The mean loss per token of the studies `rows`."""
        self.network.model.eval()
        zero = torch.zeros((), device=self.team.device)
        total = sum(self.limit.run(self._loss, self.team.share(rows)), zero)
        return self.team.add_up([total])[0].item() / self._tokens(rows)

    def count_cut(self) -> int:
        return sum(target[-1] not in self.network.end_tokens for target in self.targets)

    def _tokens(self, rows: Sequence[int]) -> int:
        return sum(len(self.targets[row]) for row in rows)

    def _loss(self, rows: Sequence[int]) -> Tensor:
        states = self._states(rows)
        with self._autocast():
            return summed_loss(self.network, states, [self.targets[row] for row in rows])

    def _encode(self, rows: Sequence[int]) -> Tensor:
        fitted = [self.network.preprocessing.fit(self.images[row]) for row in rows]
        with self._autocast():
            return self.network.encode(fitted)

    @torch.no_grad()
    def _cache_states(self, folder: Path) -> Callable[[Sequence[int]], Tensor]:
        """Run a frozen encoder once, each process on its share, and return a stand-in for it."""
        team, dtype = self.team, self.dtype
        patches, width = self._encode([0]).shape[1:]
        shape = patches, width * dtype.itemsize
        files = [Records(folder / f"states-{rank}.bin", shape) for rank in range(team.size)]
        own = team.share(range(len(self.targets)))
        batches = self.limit.run(self._encode, own)
        files[team.rank].fill(
            states.to("cpu", dtype).contiguous().view(torch.uint8).numpy()
            for states in progress(batches, "image features", -(-len(own) // self.limit.size))
        )
        team.wait()

        def read(rows: Sequence[int]) -> Tensor:
            raw = np.stack([files[row % team.size][row // team.size] for row in rows])
            return torch.from_numpy(raw).view(dtype).to(team.device)

        return read

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.team.device.type, self.dtype, self.dtype != torch.float32)


@dataclass(frozen=True)
class Records:
    path: Path
    shape: tuple[int, ...]  # of one record, in bytes

    def fill(self, arrays: Iterable[np.ndarray]) -> None:
        """Write uint8 records, or stacks of them, unless an earlier run has."""
        if not self.path.exists():
            with written_whole(self.path) as partial, partial.open("wb") as file:
                file.writelines(array.tobytes() for array in arrays)

    def __getitem__(self, row: int) -> np.ndarray:
        size = math.prod(self.shape)
        return np.fromfile(self.path, np.uint8, size, offset=row * size).reshape(self.shape)


def finetune(
    studies: Studies,
    recipe: Recipe,
    folder: Path,
    store: Path,
    device: str = "auto",
    precision: str = "auto",
    processes: int | None = None,
) -> dict[str, Any]:
    """Train, save the epoch with the least validation loss to `folder`, and return a summary.

    A run that was stopped goes on from its checkpoint in `store`, which belongs to this function
    alone. `processes` is by default the number of GPUs.
    """
    split = split_patients(studies.patients, recipe.validation_share, recipe.seed)
    chosen = pick_device(device)
    dtype = pick_dtype(chosen, precision)
    gpus = torch.cuda.device_count() if chosen.type == "cuda" else 0
    processes = min(processes or gpus or 1, gpus or recipe.batch_size, recipe.batch_size)

    scratch = store / _identity(studies, recipe, f"{dtype} {chosen.type} {processes}")
    for outdated in set(store.glob("*")) - {scratch}:
        shutil.rmtree(outdated)
    scratch.mkdir(parents=True, exist_ok=True)
    if processes > 1:
        images = Records(scratch / "images.bin", studies.images[0].shape)
        images.fill(studies.images[row] for row in range(len(studies.reports)))
        studies = replace(studies, images=images)
    work = partial(_train, studies, split, recipe, dtype, folder, scratch)
    run_as_team(work, chosen, processes, scratch)
    summary = json.loads((scratch / SUMMARY).read_bytes())
    shutil.rmtree(scratch)
    return summary


def _train(
    studies: Studies,
    split: tuple[list[int], list[int]],
    recipe: Recipe,
    dtype: torch.dtype,
    folder: Path,
    scratch: Path,
    team: Team,
) -> None:
    training, validation = split
    network = starting_network(recipe, studies, training)
    network.note_enlargement(len(studies.images[0]))
    learner = Learner(network, studies, recipe, dtype, team, scratch)
    checkpoints = Checkpoints(scratch, learner.weights, learner.optimizer)
    history = _run_epochs(learner, checkpoints, training, validation, recipe)
    if team.rank == 0:
        checkpoints.restore_best(history)
        network.save(folder)
        summary = {
            "training_studies": len(training),
            "validation_studies": len(validation),
            "cut_reports": learner.count_cut(),
            "best_epoch": history.best_epoch,
            "validation_loss": min(history.validation_losses),
            "training_losses": history.training_losses,
            "validation_losses": history.validation_losses,
        }
        (scratch / SUMMARY).write_text(json.dumps(summary))


def _run_epochs(
    learner: Learner,
    checkpoints: Checkpoints,
    training: list[int],
    validation: list[int],
    recipe: Recipe,
) -> History:
    """Order and dropout follow from the seed and the step, so resuming needs no random state."""
    history, rank = checkpoints.resume(), learner.team.rank
    per_epoch = math.ceil(len(training) / recipe.batch_size)
    steps = recipe.epochs * per_epoch
    if history.step:
        log.info("fine-tuning: resuming after step %d of %d", history.step, steps)

    @lru_cache(maxsize=1)
    def batches(epoch: int) -> list[np.ndarray]:
        order = np.random.default_rng([recipe.seed, epoch]).permutation(training)
        return np.array_split(order, per_epoch)

    for step in progress(range(history.step, steps), "fine-tuning steps", steps - history.step):
        epoch, batch = divmod(step, per_epoch)
        torch.manual_seed(np.random.SeedSequence([recipe.seed, step, rank]).generate_state(1)[0])
        loss = learner.step(batches(epoch)[batch].tolist(), recipe.rate_at(step, steps))
        history.running_loss += _finite(loss)
        history.step += 1
        if batch == per_epoch - 1:
            history.training_losses.append(history.running_loss / per_epoch)
            history.validation_losses.append(_finite(learner.validate(validation)))
            history.running_loss = 0.0
            if rank == 0:
                checkpoints.save_if_best(history)
        if rank == 0 and history.step < steps:
            checkpoints.save_if_due(history)
    return history


def _finite(loss: float) -> float:
    if not math.isfinite(loss):
        raise InputError(
            "Fine-tuning diverged: its loss is not finite. Lower finetune.learning_rate."
        )
    return loss


def _identity(studies: Studies, recipe: Recipe, hardware: str) -> str:
    """A hash of all that a checkpoint depends on."""
    data = hashlib.sha256()
    for row, texts in enumerate(zip(studies.reports, studies.patients, strict=True)):
        data.update(content_key(*texts, studies.images[row].tobytes()))
    halves = {"encoder": recipe.encoder, "decoder": recipe.decoder}
    hashes = {k: hash_model(locate(half)) for k, half in halves.items() if isinstance(half, str)}
    settings = asdict(recipe) | hashes | {"studies": data.hexdigest(), "hardware": hardware}
    return job_identity(settings, __name__, "torch", "transformers")
