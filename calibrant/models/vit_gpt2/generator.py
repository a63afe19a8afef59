"""Reports for images, from any Hugging Face ViT-GPT2."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import cast

import numpy as np
import torch
from PIL import Image

from calibrant.errors import InputError
from calibrant.models.batching import BatchLimit
from calibrant.models.dense import freeze_linears
from calibrant.models.hub import locate
from calibrant.models.runtime import pick_device, pick_dtype
from calibrant.models.sampling.settings import Sampling
from calibrant.models.sampling.tokens import random_stream
from calibrant.models.vit_gpt2.network import Network
from calibrant.models.vit_gpt2.preprocessing import Picture
from calibrant.models.vit_gpt2.sampler import Sampler

# Samples decoded together, if they have up to 256 tokens in bfloat16. Should every one reach that
# length, GPT-2's keys and values take 6 GB on a CPU and 24 GB on a GPU.
ROWS_AT_ONCE = {"cpu": 640, "cuda": 2560}
IMAGES_AT_ONCE = {"cpu": 4, "cuda": 128}  # images encoded together


@dataclass(frozen=True)
class SampledReport:
    text: str
    tokens: list[int]  # with the end token, if it was reached
    log_likelihood: float  # of `tokens` under the model itself: temperature 1, no top-k
    finished: bool  # False if cut at the length limit


@dataclass(frozen=True)
class Generated:
    """What the generator makes of one image."""

    samples: list[SampledReport]
    embedding: np.ndarray  # the mean of the encoder's last states, float32
    spread: np.ndarray  # their standard deviation, in which a small finding shows better


class ReportGenerator:
    """Draws reports. An image's draws depend on the seed and on its pixels alone."""

    def __init__(self, network: Network, device: str = "auto", precision: str = "auto") -> None:
        """Takes `network` over: it can't be trained or saved afterwards."""
        self.device = pick_device(device)
        self.dtype = pick_dtype(self.device, precision)
        self._network = network
        network.move_to(self.device)
        freeze_linears(network.model.encoder, self.dtype)
        self._sampler = Sampler(network, self.dtype)
        self._kind = "cpu" if self.device.type == "cpu" else "cuda"
        self.batch_limit = BatchLimit(ROWS_AT_ONCE[self._kind])

    @classmethod
    def from_pretrained(
        cls, folder: str | Path, device: str = "auto", precision: str = "auto"
    ) -> "ReportGenerator":
        """Load a folder, or a hub name, that holds the model and its tokenizer."""
        return cls(Network.load(locate(folder)), device, precision)

    def sample(
        self,
        images: Iterable[Picture] | Picture,
        n_samples: int = 10,
        max_tokens: int = 256,
        seed: int = 0,
        temperature: float = 1.0,
        top_k: int | None = 50,
    ) -> list[list[str]]:
        """`n_samples` reports for each PIL image. A temperature of 0 decodes greedily."""
        results = self.generate(images, Sampling(n_samples, max_tokens, seed, temperature, top_k))
        return [[sample.text for sample in result.samples] for result in results]

    def generate(self, images: Iterable[Picture] | Picture, sampling: Sampling) -> list[Generated]:
        """Like `sample`, with tokens, likelihoods and each image's embedding."""
        if isinstance(images, Image.Image | str | Path) or _is_one_array(images):
            images = cast(list[Picture], [images])
        fitted = (self._fit(image, index) for index, image in enumerate(images))
        length = min(sampling.max_tokens, self._network.longest_report)
        step = partial(self._generate_batch, sampling=replace(sampling, max_tokens=length))
        cost = sampling.n_samples * math.ceil(length / 256 * self.dtype.itemsize / 2)
        results: list[Generated] = []
        while some := list(islice(fitted, max(1, self.batch_limit.size // cost))):
            for batch in self.batch_limit.run(step, some, cost):
                results += batch
        return results

    def _fit(self, image: Picture, index: int) -> np.ndarray:
        is_pixels = isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.ndim > 1
        if not (is_pixels or isinstance(image, Image.Image)):
            raise InputError(
                f"images[{index}] is a {type(image).__name__}, not a PIL image or an array of "
                "uint8 pixels. Open a file with PIL.Image.open."
            )
        return self._network.preprocessing.fit(image)

    @torch.inference_mode()
    def _generate_batch(self, fitted: Sequence[np.ndarray], sampling: Sampling) -> list[Generated]:
        network, count, step = self._network, sampling.n_samples, IMAGES_AT_ONCE[self._kind]
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            pieces = [network.encode(fitted[i : i + step]) for i in range(0, len(fitted), step)]
        states = torch.cat(pieces).float()
        means, spreads = (pooled.cpu().numpy() for pooled in (states.mean(1), states.std(1)))

        uniforms = np.stack([random_stream(image.tobytes(), sampling) for image in fitted])
        draws = self._sampler.draw(network.project(states).to(self.dtype), uniforms, sampling)
        if not np.isfinite(draws.log_likelihoods).all():
            raise InputError("The generator's weights give NaN or infinite logits.")

        tokens = [row[:n].tolist() for row, n in zip(draws.tokens, draws.lengths, strict=True)]
        finished = draws.finished.tolist()
        words = [row[:-1] if ended else row for row, ended in zip(tokens, finished, strict=True)]
        texts = [network.tokenizer.decode(row, skip_special_tokens=True) for row in words]
        samples = list(map(SampledReport, texts, tokens, draws.log_likelihoods.tolist(), finished))
        return [
            Generated(samples[study * count : (study + 1) * count], means[study], spreads[study])
            for study in range(len(fitted))
        ]


def _is_one_array(images: object) -> bool:
    """(height, width) or (height, width, channels), as against a stack of images."""
    if not isinstance(images, np.ndarray):
        return False
    return images.ndim == 2 or (images.ndim == 3 and images.shape[2] <= 4)
