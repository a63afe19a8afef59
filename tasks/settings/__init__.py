"""The schema of params.yaml. A stage depends on a part only if that supplies defaults."""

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

    @property
    def nli_model(self) -> str | None:
        """None where NLI is switched off, or no feature uses it."""
        return self.nli.model if "uncertainty" in self.fit.features else None
