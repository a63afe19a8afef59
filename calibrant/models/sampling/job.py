"""Sampling as a job for the shard runner, so that it resumes, grows and spreads."""

import json
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from calibrant.io.hashes import hash_model
from calibrant.models.runtime import pick_device, pick_dtype
from calibrant.models.sampling.settings import Sampling
from calibrant.models.vit_gpt2.generator import Generated, ReportGenerator, Sample
from calibrant.shards.job import Work, job_identity

_CODE = ("generator.py", "dense.py", "sampling/*.py", "vit_gpt2/*.py")


@dataclass(frozen=True)
class SamplingJob:
    """Its items are images, as uint8 arrays. `unpack` reads its results."""

    folder: Path  # absolute, for other processes
    sampling: Sampling
    device: str
    precision: str  # not "auto", or workers could differ

    @classmethod
    def of(cls, folder: str, sampling: Sampling, device: str, precision: str) -> "SamplingJob":
        """From settings as a user gives them."""
        dtype = pick_dtype(pick_device(device), precision)
        return cls(Path(folder).absolute(), sampling, device, str(dtype).removeprefix("torch."))

    def identity(self) -> str:
        settings = {"model": hash_model(self.folder), "precision": self.precision}
        return job_identity(settings | asdict(self.sampling), __name__, "torch", "transformers")

    def load(self) -> Work:
        generator = ReportGenerator.from_pretrained(self.folder, self.device, self.precision)
        return lambda images: [_pack(one) for one in generator.generate(images, self.sampling)]


def _pack(generated: Generated) -> bytes:
    samples = json.dumps([vars(sample) for sample in generated.samples])
    pooled = np.array([generated.embedding, generated.spread], "<f4")
    return zlib.compress(samples.encode() + b"\n" + pooled.tobytes())


def unpack(result: bytes) -> Generated:
    samples, _, pooled = zlib.decompress(result).partition(b"\n")
    return Generated(
        [Sample(**sample) for sample in json.loads(samples)],
        *np.frombuffer(pooled, "<f4").reshape(2, -1),
    )
