"""Settings of the demo cohort, of reading a cohort, and of dividing its patients."""

import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from calibrant.tasks.settings.base import Group, Name, Seed

DEMO_COHORT = Path("data/demo")
DIGEST_MEMO = Path("data/.store/cohort-digests.parquet")


class DemoSettings(Group):
    patients: Annotated[int, Field(ge=10, le=100_000)]
    seed: Seed


class IngestSettings(Group):
    task: Literal["reports", "answers"]
    cohort: Name | Annotated[list[Name], Field(min_length=1)]
    image_size: Annotated[int, Field(ge=16, le=1024)]
    additions: Name | None

    @property
    def paths(self) -> list[Path]:
        return [Path(p) for p in ([self.cohort] if isinstance(self.cohort, str) else self.cohort)]

    @property
    def is_demo(self) -> bool:
        return DEMO_COHORT in self.paths


class HoldoutSettings(Group):
    training_share: Annotated[float, Field(ge=0, lt=1)]
    max_studies: Annotated[int, Field(ge=1)] | None
    cutoff: datetime.date | None
    trained_patients: Name | None
    no_patient_seen: bool

    @field_validator("cutoff", mode="before")
    @classmethod
    def _digits_are_a_day(cls, value: Any) -> Any:
        # pydantic would take 20240131 for seconds since 1970.
        return datetime.date.fromisoformat(str(value)) if str(value).isdigit() else value
