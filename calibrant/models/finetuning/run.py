"""Fine-tuning from start to saved folder."""

import hashlib
import json
import math
import shutil
from dataclasses import asdict, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from calibrant.errors import InputError
from calibrant.io.hashes import content_key, hash_model
from calibrant.models.finetuning.checkpoints import Checkpoints, History
from calibrant.models.finetuning.learner import Learner
from calibrant.models.finetuning.recipe import Recipe, Studies, split_patients
from calibrant.models.finetuning.records import Records
from calibrant.models.finetuning.start import starting_network
from calibrant.models.finetuning.team import Team, run_as_team
from calibrant.models.hub import locate
from calibrant.models.runtime import pick_device, pick_dtype
from calibrant.progress import log, progress
from calibrant.shards.job import job_identity

SUMMARY = "summary.json"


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
