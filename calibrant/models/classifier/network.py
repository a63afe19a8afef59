"""An image classifier with its own preprocessing, and its logits for many images."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import nn

from calibrant.errors import InputError
from calibrant.io.formats import FORMATS
from calibrant.models.batching import BatchLimit
from calibrant.progress import progress

_BATCH = {"cpu": 16, "cuda": 256}
_IMAGES_AT_A_TIME = 256


@dataclass(frozen=True)
class Resize:
    """The preprocessing of a model that brings none: a plain resize to a square."""

    side: int
    mean: Sequence[float] = (0.485, 0.456, 0.406)
    std: Sequence[float] = (0.229, 0.224, 0.225)

    def __call__(self, image: Image.Image) -> torch.Tensor:
        resized = image.resize((self.side, self.side), Image.Resampling.BILINEAR)
        pixels = (np.asarray(resized) / 255 - self.mean) / self.std
        return torch.from_numpy(pixels.astype(np.float32)).permute(2, 0, 1)


@dataclass
class Classifier:
    network: nn.Module
    preprocess: Callable[[Image.Image], torch.Tensor]
    classes: list[str] | None = None
    trained: bool = True
    # Digests of the pixels that it trained on here. They are saved with the weights, so that no
    # later run calibrates on those images, under whatever name.
    trained_on: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))

    def blank(self) -> torch.Tensor:
        """(1, 3, height, width): an input of the shape that the network takes."""
        return self.preprocess(Image.new("RGB", (256, 256)))[None]

    def count_outputs(self) -> int:
        blank = self.blank()
        self.network.eval()
        try:
            with torch.no_grad():
                return self.forward(blank.to(next(self.network.parameters()).device)).shape[1]
        except (RuntimeError, AssertionError, ValueError):
            side = blank.shape[-1]
            raise InputError(f"This model can't take images of {side} pixels a side.") from None

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        output = self.network(pixels.contiguous(memory_format=torch.channels_last))
        return getattr(output, "logits", output)

    def head(self) -> tuple[str, nn.Linear] | None:
        """The last linear layer, and its name."""
        layers = [item for item in self.network.named_modules() if isinstance(item[1], nn.Linear)]
        return layers[-1] if layers else None

    def resize_head(self, n_outputs: int) -> None:
        if not (head := self.head()):
            raise InputError("This model has no linear last layer to fit to other classes.")
        name, layer = head
        self.network.set_submodule(name, nn.Linear(layer.in_features, n_outputs))

    def place(self, device: torch.device) -> None:
        self.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def load(self, source: Path | np.ndarray) -> tuple[torch.Tensor, int] | None:
        """An image, ready for the network, and a digest of its pixels. None if it is damaged."""
        try:
            image = _open(source)
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
            return None
        digest = hashlib.sha256(image.tobytes()).digest()
        return self.preprocess(image), int.from_bytes(digest[:8], signed=True)

    def logits(
        self, sources: np.ndarray, device: torch.device, dtype: torch.dtype
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(n, classes) logits, (n,) digests, and (n,) whether each image could be read."""
        logits = np.zeros((len(sources), self.count_outputs()), np.float32)
        digests, readable = np.zeros(len(sources), np.int64), np.zeros(len(sources), bool)
        self.place(device)

        def step(batch: Sequence[torch.Tensor]) -> np.ndarray:
            return self.forward(torch.stack(list(batch)).to(device)).float().cpu().numpy()

        limit, head = BatchLimit(_BATCH[device.type]), self.head()
        hook = head[1].register_forward_hook(_in_float32) if head else None
        starts = range(0, len(sources), _IMAGES_AT_A_TIME)
        groups = self.stream([sources[start : start + _IMAGES_AT_A_TIME] for start in starts])
        precision = torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16)
        with torch.no_grad(), precision:
            for start, loaded in zip(starts, progress(groups, "batches", len(starts)), strict=True):
                if found := {start + at: item for at, item in enumerate(loaded) if item}:
                    rows, (pixels, hashes) = list(found), zip(*found.values(), strict=True)
                    logits[rows] = np.concatenate(list(limit.run(step, pixels)))
                    digests[rows], readable[rows] = hashes, True
        if hook:
            hook.remove()
        return logits, digests, readable

    def stream(
        self, batches: Iterable[Any], load: Callable[[Any], Any] | None = None
    ) -> Iterator[list[Any]]:
        """Each batch, loaded. Threads load the next one while the caller works on this one."""
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            ahead = None
            for batch in batches:
                ready, ahead = ahead, pool.map(load or self.load, batch)
                if ready is not None:
                    yield list(ready)
            if ahead is not None:
                yield list(ahead)

    def save(self, path: Path) -> None:
        from safetensors.torch import save_file

        resize = vars(self.preprocess) if isinstance(self.preprocess, Resize) else None
        about = {"format": FORMATS["classifier"], "classes": self.classes, "resize": resize}
        state = {key: value.cpu().contiguous() for key, value in self.network.state_dict().items()}
        state["trained_on"] = torch.from_numpy(self.trained_on)
        path.parent.mkdir(parents=True, exist_ok=True)
        save_file(state, path, metadata={"calibrant": json.dumps(about)})


def _open(source: Path | np.ndarray) -> Image.Image:
    if isinstance(source, np.ndarray):
        return Image.fromarray(source)
    with Image.open(source) as file:
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith(("I", "F")):  # converting would clip 16 bits to white
        pixels = np.asarray(image, dtype=np.float64)
        image = Image.fromarray((pixels * 255 / (pixels.max() or 1)).round().astype(np.uint8))
    return image.convert("RGB")


def _in_float32(layer: nn.Module, inputs: tuple[torch.Tensor], _: torch.Tensor) -> torch.Tensor:
    """The last layer again: bfloat16 would round logits to steps of 1/16, and tie many classes."""
    assert isinstance(layer, nn.Linear)
    with torch.autocast(inputs[0].device.type, enabled=False):
        return nn.functional.linear(inputs[0].float(), layer.weight, layer.bias)
