"""Training's state on disk, whole at every moment, and without pickles."""

import errno
import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from calibrant.errors import InputError

SHORTEST_INTERVAL = 10.0  # seconds
TIME_SHARE = 0.02  # of training's time, spent on writing checkpoints
MOMENTS = ("step", "exp_avg", "exp_avg_sq")


@dataclass
class History:
    step: int = 0
    running_loss: float = 0.0  # summed over this epoch's steps
    training_losses: list[float] = field(default_factory=list)  # one per epoch
    validation_losses: list[float] = field(default_factory=list)

    @property
    def best_epoch(self) -> int:
        """Counted from 1."""
        return self.validation_losses.index(min(self.validation_losses)) + 1


class Checkpoints:
    """The latest state, to resume from, and the weights of the best epoch."""

    def __init__(
        self, folder: Path, weights: Mapping[str, Tensor], optimizer: torch.optim.Optimizer
    ) -> None:
        self.folder, self.weights, self.optimizer = folder, weights, optimizer
        self.latest = folder / "latest.safetensors"
        self.due = time.monotonic() + SHORTEST_INTERVAL
        self.needed_by_latest: Path | None = None

    def resume(self) -> History:
        if not self.latest.exists():
            return History()
        with self._open(self.latest) as file:
            self._load_weights(file)
            for name, weight in self.weights.items():
                self.optimizer.state[weight] = {
                    moment: file.get_tensor(f"{name}/{moment}").to(weight.device, copy=True)
                    for moment in MOMENTS
                }
            history = History(**json.loads(file.metadata()["history"]))
        self.needed_by_latest = self._best(history)
        return history

    def save_if_due(self, history: History) -> None:
        """When checkpoints are written has no effect on the result."""
        start = time.monotonic()
        if start < self.due:
            return
        moments = {
            f"{name}/{moment}": self.optimizer.state[weight][moment]
            for name, weight in self.weights.items()
            for moment in MOMENTS
        }
        self._write({**self.weights, **moments}, self.latest, history)
        self.needed_by_latest = self._best(history)
        self._remove_beaten(history)
        self.due = start + max(SHORTEST_INTERVAL, (time.monotonic() - start) / TIME_SHARE)

    def save_if_best(self, history: History) -> None:
        """Call at the end of an epoch."""
        if (best := self._best(history)) and history.best_epoch == len(history.validation_losses):
            self._write(dict(self.weights), best, history)
            self._remove_beaten(history)

    def restore_best(self, history: History) -> None:
        with self._open(self.folder / f"epoch-{history.best_epoch}.safetensors") as file:
            self._load_weights(file)

    def _best(self, history: History) -> Path | None:
        if not history.validation_losses:
            return None
        return self.folder / f"epoch-{history.best_epoch}.safetensors"

    def _remove_beaten(self, history: History) -> None:
        for path in set(self.folder.glob("epoch-*")) - {self._best(history), self.needed_by_latest}:
            path.unlink()

    @torch.no_grad()
    def _load_weights(self, file: safe_open) -> None:
        for name, weight in self.weights.items():
            weight.copy_(file.get_tensor(name))

    def _write(self, tensors: dict[str, Tensor], path: Path, history: History) -> None:
        with written_whole(path) as partial:
            save_file(tensors, partial, {"history": json.dumps(asdict(history))})

    @contextmanager
    def _open(self, path: Path) -> Iterator[safe_open]:
        try:
            with safe_open(path, "pt") as file:
                yield file
        except (SafetensorError, FileNotFoundError):
            raise InputError(
                f"A checkpoint in {self.folder} is damaged. Delete that folder to start afresh."
            ) from None


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which then becomes `path` in one step."""
    partial = path.with_name(f"partial-{path.name}")
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except SafetensorError as error:
        raise OSError(errno.EIO, f"Can't write to {path.parent}: {error}") from None
    finally:
        partial.unlink(missing_ok=True)
