"""From a study's input to its samples. Each module here is one generator."""

import json
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

import numpy as np

from calibrant.io.hashes import content_key
from calibrant.kinds import spec_of
from calibrant.models.sampling.settings import Sampling
from calibrant.shards.job import Runner, Work, job_identity


@dataclass(frozen=True)
class Draw:
    """One study's M samples."""

    texts: list[str]
    log_likelihoods: list[float]  # NaN where the generator gives none
    n_tokens: list[int]  # the terms of the likelihood, so with the end token
    finished: list[bool]  # False if cut at the length limit
    vectors: dict[str, np.ndarray] = field(default_factory=dict)  # what it saw in the image

    @property
    def embedding(self) -> np.ndarray:
        return np.hstack([np.zeros(0, np.float32), *self.vectors.values()])


@dataclass(frozen=True)
class Input:
    """All that a generator may see of a study, which is never its reference."""

    pixels: np.ndarray | None = None  # (side, side) uint8
    samples: Draw | None = None  # if they were drawn elsewhere
    fields: dict[str, str] = field(default_factory=dict)  # the columns that its prompt names

    def key(self) -> bytes:
        pixels = b"" if self.pixels is None else self.pixels.tobytes()
        return content_key(
            pixels,
            _pack(self.samples) if self.samples else b"",
            *chain.from_iterable(sorted(self.fields.items())),
        )


Sampler = Callable[[list[Input]], list[Draw]]


class Generator(Protocol):
    """A frozen dataclass of options, which can be sent to another process.

    One with an option `prompt` gets the columns that it names, in each input's `fields`.
    One that sets `gives_vectors` to False is never run just for what it sees in an image.
    """

    @property
    def takes(self) -> Literal["images", "text", "samples"]: ...

    @property
    def weights(self) -> str | None:
        """A folder or a hub name. A workspace pins it, and a release keeps a copy."""

    def identity(self) -> str:
        """What tells this model from another with the same options: a hash of its weights."""

    def load(self, sampling: Sampling, device: str, precision: str) -> Sampler: ...


@runtime_checkable
class Served(Protocol):
    """A generator whose model runs elsewhere, and so can change while its options stay the same."""

    def signature(self) -> dict[str, Any]:
        """JSON values that tell this model from others, found without any patient's data."""

    def changed(self, signature: dict[str, Any]) -> str:
        """Why the model is no longer the signature's, or "" if it is."""

    def require_answer(self, patiently: bool) -> None:
        """Raise unless it answers a made-up study. `patiently` sits out a short outage."""

    def resume(
        self, sampling: Sampling, inputs: Callable[[], Iterable[Input]], store: Path, record: Path
    ) -> Iterator[Draw]:
        """Draw from one model, keeping each reply in `store`, and its signature in `record`."""


@dataclass(frozen=True)
class Drawing:
    """A generator at work, as a job that can resume, grow and spread."""

    generator: Generator
    sampling: Sampling
    device: str
    precision: str  # not "auto", or workers could differ

    def draws(self, inputs: Callable[[], Iterable[Input]], run: Runner) -> Iterator[Draw]:
        return map(_unpack, run(self, inputs, Input.key))

    def identity(self) -> str:
        options = spec_of(self.generator) | {"weights": self.generator.identity()}  # not a path
        settings = {"model": options, "precision": self.precision}
        module = type(self.generator).__module__
        return job_identity(settings | asdict(self.sampling), module, "torch", "transformers")

    def load(self) -> Work:
        sample = self.generator.load(self.sampling, self.device, self.precision)
        return lambda inputs: [_pack(draw) for draw in sample(inputs)]


def _pack(draw: Draw) -> bytes:
    sizes = {name: len(vector) for name, vector in draw.vectors.items()}
    header = json.dumps(vars(draw) | {"vectors": sizes}, default=lambda value: value.tolist())
    return zlib.compress(header.encode() + b"\n" + draw.embedding.astype("<f4").tobytes())


def _unpack(packed: bytes) -> Draw:
    header, _, numbers = zlib.decompress(packed).partition(b"\n")
    content = json.loads(header)
    sizes = content.pop("vectors")
    vectors = np.split(np.frombuffer(numbers, "<f4"), np.cumsum(list(sizes.values()), dtype=int))
    return Draw(**content, vectors=dict(zip(sizes, vectors[:-1], strict=True)))
