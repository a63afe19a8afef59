"""A ViT-GPT2, such as the one that the workspace fine-tunes."""

from dataclasses import dataclass
from typing import ClassVar, Literal, cast

import numpy as np

from calibrant.generators import Draw, Input, Sampler
from calibrant.io.hashes import hash_model
from calibrant.models.hub import locate
from calibrant.models.sampling.settings import Sampling


@dataclass(frozen=True)
class VitGpt2:
    weights: str
    takes: ClassVar[Literal["images", "samples"]] = "images"

    def identity(self) -> str:
        return hash_model(locate(self.weights))

    def load(self, sampling: Sampling, device: str, precision: str) -> Sampler:
        from calibrant.models.vit_gpt2.generator import ReportGenerator

        generator = ReportGenerator.from_pretrained(self.weights, device, precision)

        def sample(inputs: list[Input]) -> list[Draw]:
            images = [cast(np.ndarray, one.pixels) for one in inputs]
            return [
                Draw(
                    [one.text for one in result.samples],
                    [one.log_likelihood for one in result.samples],
                    [len(one.tokens) for one in result.samples],
                    [one.finished for one in result.samples],
                    {"embedding": result.embedding, "spread": result.spread},
                )
                for result in generator.generate(images, sampling)
            ]

        return sample


KIND = VitGpt2
