"""Settings of the generator stages."""

from typing import Annotated, Any, Self

from pydantic import Discriminator, Field, Tag, model_validator

from calibrant.tasks.settings.base import Group, Name, Spec


class Transformer(Group):
    width: Annotated[int, Field(ge=8, le=4096)]
    layers: Annotated[int, Field(ge=1, le=48)]
    heads: Annotated[int, Field(ge=1, le=64)]

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError("heads must divide width")
        return self


class Encoder(Transformer):
    patch_size: Annotated[int, Field(ge=2, le=128)]


class Decoder(Transformer):
    vocabulary: Annotated[int, Field(ge=257, le=100_000)]
    phrases: bool | None = None  # Left out, these two are as in `NewDecoder`.
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = None


def _kind(value: Any) -> str:
    return "architecture" if isinstance(value, dict | Transformer) else "name"


Named = Annotated[Name, Tag("name")]


class FinetuneSettings(Group):
    generator: Name | None
    encoder: Annotated[Named | Annotated[Encoder, Tag("architecture")], Discriminator(_kind)]
    decoder: Annotated[Named | Annotated[Decoder, Tag("architecture")], Discriminator(_kind)]
    freeze_encoder: bool
    epochs: Annotated[int, Field(ge=1, le=1000)]
    batch_size: Annotated[int, Field(ge=1, le=4096)]
    learning_rate: Annotated[float, Field(gt=0, le=1)]
    warmup: Annotated[float, Field(ge=0, lt=1)]
    weight_decay: Annotated[float, Field(ge=0, le=10)]
    max_tokens: Annotated[int, Field(ge=8, le=4096)]
    validation_share: Annotated[float, Field(gt=0, le=0.5)]
    processes: Annotated[int, Field(ge=1, le=64)] | None


class EmbedSettings(Group):
    encoder: Name | None


class GenerateSettings(Group):
    samples: Name | None
    model: Spec | None
    n_samples: Annotated[int, Field(ge=2, le=100)]
    temperature: Annotated[float, Field(gt=0, le=10)]
    top_k: Annotated[int, Field(ge=1)] | None
    max_tokens: Annotated[int, Field(ge=1, le=4096)]
