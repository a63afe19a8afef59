"""Settings of the sets stages."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from calibrant.tasks.settings.base import Group, Name, Share

Positive = Annotated[float, Field(gt=0)]


class Training(Group):
    """The defaults are the usual recipe for CIFAR-100 from scratch."""

    epochs: Annotated[int, Field(ge=1, le=10_000)] = 200
    batch_size: Annotated[int, Field(ge=4, le=65_536)] = 128
    learning_rate: Annotated[float, Field(gt=0, le=10)] = 0.1
    shift: Annotated[int, Field(ge=0, le=256)] = 4
    flip: bool = True
    share: Share = 0.5


class ResizeSettings(Group):
    side: Annotated[int, Field(ge=4, le=4096)]
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[Positive, Positive, Positive] = (0.229, 0.224, 0.225)


class RunSettings(Group):
    data: Name
    shifted: Name | None = None
    classes: Annotated[list[Name], Field(min_length=2)] | None = None
    model: Name | None = None
    weights: Name | None = None
    resize: ResizeSettings | None = None
    train: Training | None = None

    @model_validator(mode="after")
    def _needs_a_model(self) -> Self:
        if self.model is None and (self.weights or self.resize or self.train):
            raise ValueError("weights, resize and train need a model")
        return self

    @property
    def has_logits(self) -> bool:
        return self.model is None or self.data.lower().endswith(".npz")


class SetsSettings(Group):
    alpha: Share
    score: Literal["auto", "aps", "raps", "saps", "lac"]
    scaling: Literal["confts", "temperature", "platt", "vector", "entropy"] | None
    allow_empty: bool
    class_conditional: bool
    calibration_share: Share
    trials: Annotated[int, Field(ge=2, le=1000)]
    runs: Annotated[
        dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")], RunSettings],
        Field(min_length=1),
    ]
