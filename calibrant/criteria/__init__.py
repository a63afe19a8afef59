"""When a draft counts as aligned with its reference. Each module here is one criterion."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Literal, Protocol

import numpy as np

REFERENCE_SEPARATOR = "\x1f"  # between a question's references, any one of which is right
NO_REFERENCES = (
    "questions have neither a reference nor a verdict: give the cohort a column `references`, or "
    "generate.samples a column `aligned`, or judge a sample with `calibrant review`."
)


def alternatives(reference: str) -> list[str]:
    return reference.split(REFERENCE_SEPARATOR)


@dataclass(frozen=True)
class Texts:
    """Drafts or references, with what the annotator and people made of them."""

    texts: np.ndarray  # (n,) of str
    labels: np.ndarray  # (n, k) class codes; k is 0 without an annotator
    verdicts: np.ndarray | None = None  # (n,) bool: people's, on these references' drafts

    @classmethod
    def of(cls, texts: Iterable[str], labels: np.ndarray) -> "Texts":
        return cls(np.fromiter(texts, object), labels)

    @classmethod
    def normal(cls, labels: np.ndarray, count: int) -> "Texts":
        """One fixed draft that finds nothing, for each study: what any generator must beat."""
        return cls.of(["No acute abnormality."] * count, np.tile(labels, (count, 1)))

    def __getitem__(self, rows: np.ndarray) -> "Texts":
        verdicts = None if self.verdicts is None else self.verdicts[rows]
        return Texts(self.texts[rows], self.labels[rows], verdicts)


class Criterion(Protocol):
    """A frozen dataclass of options. Its `str` completes "A draft is aligned if ..."."""

    needs: ClassVar[Literal["report", "verdict"]]  # of each study, to judge its draft

    def aligned(self, drafts: Texts, references: Texts) -> np.ndarray:
        """(n,) bool, for each draft against the reference in the same row."""

    def forgives(self) -> str:
        """The errors that can count as aligned, such as "invented findings"; "" for none.

        A criterion that forgives any can be studied, but not released.
        """
