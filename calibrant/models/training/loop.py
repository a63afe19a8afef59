"""Gradient descent, for any network. A stopped run resumes to the same weights."""

import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from calibrant.errors import InputError
from calibrant.models.batching import BatchLimit
from calibrant.models.training import processes
from calibrant.models.training.checkpoints import Checkpoints, History, trainable
from calibrant.progress import log, progress


class Step(NamedTuple):
    batch: Sequence[Any]
    rate: float
    seed: int | None = None  # of its dropout; None goes on with torch's stream


class Trainer:
    """`loss(part, batch)` is a part's share of its batch's loss.

    A batch is taken in parts by several processes, or where the GPU can't hold it. `setting` names
    the group in params.yaml that has the learning rate.
    """

    def __init__(
        self,
        network: nn.Module,
        optimizer: torch.optim.Optimizer,
        loss: Callable[[Sequence[Any], Sequence[Any]], Tensor],
        batch_size: int,
        setting: str,
        largest_gradient: float | None = 1.0,
    ) -> None:
        self.network, self.optimizer, self.loss = network, optimizer, loss
        self.setting, self.largest_gradient = setting, largest_gradient
        self.weights, self.limit = list(trainable(network).values()), BatchLimit(batch_size)

    def run(
        self,
        steps_from: Callable[[int], Iterable[Step]],
        epochs: int,
        per_epoch: int,
        folder: Path,
        validate: Callable[[], float] | None = None,
    ) -> History:
        """Take the steps that the checkpoint in `folder` lacks.

        With `validate`, the first process ends with the weights of the epoch with the least loss.
        """
        checkpoints = Checkpoints(folder, self.network, self.optimizer)
        history, total, writes = checkpoints.resume(), epochs * per_epoch, processes.rank() == 0
        if history.step:
            log.info("training: resuming after step %d of %d", history.step, total)
        self.network.train()
        for step in progress(steps_from(history.step), "training steps", total - history.step):
            if step.seed is not None:
                torch.manual_seed(step.seed)
            history.running_loss += self._finite(self.step(step.batch, step.rate))
            history.step += 1
            if validate and history.step % per_epoch == 0:
                history.end_epoch(per_epoch, self._finite(validate()))
                self.network.train()
                if writes:
                    checkpoints.save_if_best(history)
            if writes and history.step < total:
                checkpoints.save_if_due(history)
        if validate and writes:
            checkpoints.restore_best(history)
        self._finite(sum(weight.detach().abs().max().item() for weight in self.weights))
        return history

    def step(self, batch: Sequence[Any], rate: float) -> float:
        """Learn from one batch, and return its loss."""
        loss, *gradients = processes.add_up(self._differentiate(batch))
        for weight, gradient in zip(self.weights, gradients, strict=True):
            weight.grad = gradient
        if self.largest_gradient:
            nn.utils.clip_grad_norm_(self.weights, self.largest_gradient, foreach=True)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.item()

    def _differentiate(self, batch: Sequence[Any]) -> list[Tensor]:
        """This process's share of the loss, and of each weight's gradient."""

        def of_part(part: Sequence[Any]) -> list[Tensor]:
            # Unlike backward(), this leaves nothing half added up if the GPU's memory runs out.
            loss = self.loss(part, batch)
            gradients = torch.autograd.grad(loss, self.weights, materialize_grads=True)
            return [loss.detach(), *map(_laid_out_like, self.weights, gradients)]

        sums: list[Tensor] = []
        for parts in self.limit.run(of_part, processes.share(batch)):
            sums = [a.add_(b) for a, b in zip(sums, parts, strict=True)] if sums else parts
        # A batch may have fewer examples than there are processes.
        return sums or [self.weights[0].new_zeros(()), *map(torch.zeros_like, self.weights)]

    def _finite(self, value: float) -> float:
        if not math.isfinite(value):
            raise InputError(f"Training diverged. Lower {self.setting}.learning_rate.")
        return value


def _laid_out_like(weight: Tensor, gradient: Tensor) -> Tensor:
    """A fused optimizer walks through both in the order of their memory."""
    same = gradient.stride() == weight.stride()
    return gradient if same else torch.empty_like(weight).copy_(gradient)
