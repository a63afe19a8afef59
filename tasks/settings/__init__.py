"""The schema of params.yaml. A stage depends on a part only if that supplies defaults."""

from typing import Self

from pydantic import model_validator

from calibrant.tasks.settings.base import SharedSettings
from calibrant.tasks.settings.cohorts import CohortsSettings
from calibrant.tasks.settings.generator import GeneratorSettings
from calibrant.tasks.settings.selection import SelectionSettings
from calibrant.tasks.settings.sets import SetsSettings
from calibrant.tasks.settings.text import TextSettings


class Params(
    SetsSettings,
    SelectionSettings,
    TextSettings,
    GeneratorSettings,
    CohortsSettings,
    SharedSettings,
):
    """All of params.yaml."""

    @model_validator(mode="after")
    def _know_whom_the_model_saw(self) -> Self:
        known = self.holdout.trained_patients or self.holdout.no_patient_seen
        if (self.generate.samples or self.finetune.generator) and not known:
            setting = "generate.samples" if self.generate.samples else "finetune.generator"
            raise ValueError(
                f"{setting} is from a model trained elsewhere, and calibrating on patients that it "
                "saw voids the guarantee. Set holdout.trained_patients to a table of them, or "
                "holdout.no_patient_seen to true if it can have seen none of this cohort's"
            )
        return self

    @property
    def nli_model(self) -> str | None:
        """None where NLI is switched off, or no feature uses it."""
        return self.nli.model if "uncertainty" in self.fit.features else None
