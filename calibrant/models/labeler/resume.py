"""The state of the labeler's training, saved so that a killed run loses minutes at most."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from calibrant.io.atomic import replacing
from calibrant.io.hashes import content_key
from calibrant.shards.job import job_identity

_CODE = [
    f"models/{name}.py"
    for name in ("labeler_training", "labeler_network", "labeler_sentences", "text_batches")
]


class SavePoint:
    """One file in `folder`, named by the starting weights, the settings, the data and the code.

    With no folder, nothing is saved.
    """

    def __init__(
        self,
        folder: Path | None,
        network: nn.Module,
        optimizer: torch.optim.Optimizer,
        settings: Mapping[str, object],
        data: Sequence[str | bytes],
    ) -> None:
        self._network, self._optimizer, self._path = network, optimizer, None
        if folder:
            start = [weight.cpu().numpy().tobytes() for weight in network.state_dict().values()]
            content = {**settings, "content": content_key(*data, *start).hex()}
            self._path = folder / job_identity(content, __name__, "torch", "transformers")
            folder.mkdir(parents=True, exist_ok=True)
            for other in set(folder.iterdir()) - {self._path}:
                other.unlink()

    def restore(self) -> int:
        """Load the saved state, if any, and return how many steps it has done."""
        if not (self._path and self._path.exists()):
            return 0
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in load_file(self._path).items():
            group, name = key.split("/")
            groups[group][name] = tensor.clone()
        self._network.load_state_dict(groups.pop("network"))
        state = {int(number): moments for number, moments in groups.items()}
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": state})
        return int(state[0]["step"])

    def save(self) -> None:
        if self._path:
            groups = {"network": self._network.state_dict()} | self._optimizer.state_dict()["state"]
            tensors = {
                f"{group}/{name}": tensor.cpu()
                for group, members in groups.items()
                for name, tensor in members.items()
            }
            with replacing(self._path) as partial:
                save_file(tensors, partial)

    def discard(self) -> None:
        if self._path:
            self._path.unlink(missing_ok=True)
