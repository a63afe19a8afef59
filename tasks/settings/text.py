"""Settings of the labeler and of NLI."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from calibrant.tasks.settings.base import Group, Name

SCRATCH = "scratch"
CHEXBERT_BASE = "google-bert/bert-base-uncased"


class LabelerSettings(Group):
    weights: Literal["train", "chexbert"]
    checkpoint: Name | None
    base: Name
    epochs: Annotated[int, Field(ge=1, le=1000)]
    learning_rate: Annotated[float, Field(gt=0, le=0.1)] | None
    references: Literal["auto", "table", "labeler"]

    @model_validator(mode="after")
    def _checkpoint_is_used(self) -> Self:
        if self.checkpoint and self.weights == "train":
            raise ValueError(
                "a checkpoint is given, but weights is train. Set labeler.weights to chexbert "
                "to use it, or labeler.checkpoint to null to train"
            )
        return self

    @property
    def pretrained(self) -> str | None:
        """The BERT that is read: trained on, or for CheXbert's tokenizer and architecture."""
        if self.weights == "chexbert":  # A folder stands in for the hub; no other BERT fits.
            return self.base if Path(self.base).expanduser().is_dir() else CHEXBERT_BASE
        return None if self.base.lower() == SCRATCH else self.base


class NliSettings(Group):
    model: Name | None
