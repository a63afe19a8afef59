"""Training's state on disk, whole at every moment, and without pickles."""

import errno
import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from calibrant.errors import InputError
from calibrant.io.atomic import replacing
from calibrant.io.hashes import content_key

SHORTEST_INTERVAL = 10.0  # seconds
TIME_SHARE = 0.02  # of training's time, spent on writing checkpoints


@dataclass
class History:
    step: int = 0
    running_loss: float = 0.0  # summed over the steps since the last validation
    training_losses: list[float] = field(default_factory=list)  # one per epoch
    validation_losses: list[float] = field(default_factory=list)

    def end_epoch(self, steps: int, validation_loss: float) -> None:
        self.training_losses.append(self.running_loss / steps)
        self.validation_losses.append(validation_loss)
        self.running_loss = 0.0

    @property
    def best_epoch(self) -> int:
        """Counted from 1; 0 before any validation."""
        losses = self.validation_losses
        return losses.index(min(losses)) + 1 if losses else 0


@contextmanager
def run_folder(store: Path, *identity: object) -> Iterator[Path]:
    """A folder for one run's checkpoints, until it succeeds. All else in `store` is deleted.

    `identity` is all that the weights depend on, each part told apart by its `repr`.
    """
    libraries = version("torch"), version("transformers")
    folder = store / content_key(*map(repr, identity), *libraries).hex()
    folder.mkdir(parents=True, exist_ok=True)
    for path in {*store.iterdir(), *folder.glob(".*")} - {folder}:  # hidden: half written
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    yield folder
    shutil.rmtree(folder)


def hash_weights(network: nn.Module) -> bytes:
    weights = network.state_dict().values()
    return content_key(*(content_key(weight.cpu().numpy().tobytes()) for weight in weights))


def trainable(network: nn.Module) -> dict[str, nn.Parameter]:
    return {name: weight for name, weight in network.named_parameters() if weight.requires_grad}


class Checkpoints:
    """The latest state, to resume from, and the weights of the best epoch."""

    def __init__(self, folder: Path, network: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self.folder, self.optimizer = folder, optimizer
        saved = network.state_dict()  # Among the buffers are batch normalisation's statistics.
        buffers = {name: buffer for name, buffer in network.named_buffers() if name in saved}
        self.weights: dict[str, Tensor] = {**trainable(network), **buffers}
        self.device = next(network.parameters()).device
        self.random = torch.cuda if self.device.type == "cuda" else torch.random
        self.latest = folder / "latest.safetensors"
        self.due = time.monotonic() + SHORTEST_INTERVAL
        self.needed_by_latest: Path | None = None

    def resume(self) -> History:
        if not self.latest.exists():
            return History()
        with self._load_weights(self.latest) as file:
            for key in filter(lambda key: "/" in key, file.keys()):
                name, moment = key.split("/")
                weight, stored = self.weights[name], file.get_tensor(key)
                like = weight if stored.shape == weight.shape else stored  # or a count of steps
                restored = torch.empty_like(like, device=self.device).copy_(stored)
                self.optimizer.state[weight][moment] = restored
            self.random.set_rng_state(file.get_tensor("random state").clone())
            history = History(**json.loads(file.metadata()["history"]))
        self.needed_by_latest = self._best(history)
        return history

    def save_if_due(self, history: History) -> None:
        """When checkpoints are written has no effect on the result."""
        start = time.monotonic()
        if start < self.due:
            return
        moments = {
            f"{name}/{moment}": tensor
            for name, weight in self.weights.items()
            for moment, tensor in self.optimizer.state.get(weight, {}).items()
        }
        self._write(self.latest, history, moments | {"random state": self.random.get_rng_state()})
        self.needed_by_latest = self._best(history)
        self._remove_beaten(history)
        self.due = start + max(SHORTEST_INTERVAL, (time.monotonic() - start) / TIME_SHARE)

    def save_if_best(self, history: History) -> None:
        """Call at the end of an epoch."""
        if history.best_epoch == len(history.validation_losses):
            self._write(self._best(history), history, {})
            self._remove_beaten(history)

    def restore_best(self, history: History) -> None:
        with self._load_weights(self._best(history)):
            pass

    def _best(self, history: History) -> Path:
        return self.folder / f"epoch-{history.best_epoch}.safetensors"

    def _remove_beaten(self, history: History) -> None:
        for path in set(self.folder.glob("epoch-*")) - {self._best(history), self.needed_by_latest}:
            path.unlink()

    def _write(self, path: Path, history: History, more: dict[str, Tensor]) -> None:
        tensors = {name: tensor.contiguous() for name, tensor in (self.weights | more).items()}
        try:
            with replacing(path) as partial:
                save_file(tensors, partial, {"history": json.dumps(asdict(history))})
        except SafetensorError as error:
            raise OSError(errno.EIO, f"Can't write to {self.folder}: {error}") from None

    @contextmanager
    def _load_weights(self, path: Path) -> Iterator[safe_open]:
        """Yields the file, for what else it holds."""
        try:
            with safe_open(path, "pt") as file, torch.no_grad():
                for name, weight in self.weights.items():
                    weight.copy_(file.get_tensor(name))
                yield file
        except (SafetensorError, FileNotFoundError):
            raise InputError(
                f"A checkpoint in {self.folder} is damaged. Delete that folder to start afresh."
            ) from None
