"""People's verdicts on drafts: what a reader is shown, and what is recorded."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Case:
    """All that a reader sees of a study, which is never its reference."""

    study_id: str
    release: str  # "" for a run's draft
    draft: str
    samples: list[str]  # the others; empty where they weren't kept
    image: Path | None = None  # the original, which may be gone
    pixels: bytes | None = None  # the small square picture that the models saw
    inputs: dict[str, str] = field(default_factory=dict)  # a prompt's columns, such as the question
    notes: dict[str, str] = field(default_factory=dict)  # score and reason; none in a sample


class Pile(Protocol):
    """Studies that wait for a reader. A sample is dealt in order, and can't be searched."""

    @property
    def job(self) -> str: ...

    def waiting(self, verdicts: "pd.DataFrame") -> list[str]:
        """In order, the studies that these rows of `verdicts.COLUMNS` haven't judged or skipped."""

    def find(self, text: str) -> list[str]:
        """Studies with this study id or patient id, waiting or not. None in a sample."""

    def case(self, study_id: str) -> Case: ...
