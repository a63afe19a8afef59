"""A draft must report the findings of its reference: by default just those, on the same sides."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from calibrant.conditions import CONDITIONS, PATHOLOGIES, POSITIVE, reported
from calibrant.conditions.sides import sides_of
from calibrant.criteria import Texts
from calibrant.errors import InputError

# CheXpert's hierarchy (Irvin et al., 2019): each of these is a vaguer name for the others.
PARENTS = {
    "Enlarged Cardiomediastinum": ("Cardiomegaly",),
    "Lung Opacity": ("Lung Lesion", "Edema", "Consolidation", "Pneumonia", "Atelectasis"),
    "Consolidation": ("Pneumonia",),
}
_FAMILIES = {
    CONDITIONS.index(parent): [CONDITIONS.index(name) for name in (parent, *children)]
    for parent, children in PARENTS.items()
}


@dataclass(frozen=True)
class Reading:
    """What some texts say. Both arrays are (..., 14), and indexing acts on the leading axes."""

    labels: np.ndarray  # class codes
    sides: np.ndarray  # the bits of `sides.py`, 0 where none is stated

    @classmethod
    def of(cls, given: Texts) -> "Reading":
        number = {text: at for at, text in enumerate(dict.fromkeys(given.texts))}
        sides = np.array([sides_of(text) for text in number], np.int8).reshape(-1, len(CONDITIONS))
        rows = [number[text] for text in given.texts]
        return cls(given.labels, sides[rows] * reported(given.labels))

    def __getitem__(self, index: Any) -> "Reading":
        return Reading(self.labels[index], self.sides[index])


@dataclass(frozen=True)
class Findings:
    min_agreement: int = 0
    miss_no_pathology: bool = True
    invent_no_pathology: bool = True
    needs: ClassVar[Literal["report", "verdict"]] = "report"

    def __post_init__(self) -> None:
        if not 0 <= self.min_agreement <= len(CONDITIONS):
            raise InputError(f"min_agreement must be from 0 to {len(CONDITIONS)}")

    def aligned(self, drafts: Texts, references: Texts) -> np.ndarray:
        return self.match(Reading.of(drafts), Reading.of(references))

    def forgives(self) -> str:
        """Under a one-sided rule, a draft that ignores the image gets credit."""
        errors = {"missed": self.miss_no_pathology, "invented": self.invent_no_pathology}
        forgiven = " and ".join(error for error, counts in errors.items() if not counts)
        return forgiven and f"{forgiven} findings"

    def match(self, drafts: Reading, references: Reading) -> np.ndarray:
        """Bool, (...). The leading axes broadcast."""
        agree = (drafts.labels == POSITIVE) == (references.labels == POSITIVE)
        faults = np.zeros(agree.shape, bool)
        if self.miss_no_pathology:
            faults |= missed(drafts.labels, references.labels)
        if self.invent_no_pathology:
            faults |= invented(drafts.labels, references.labels) | misplaced(drafts, references)
        faultless = ~faults[..., : len(PATHOLOGIES)].any(axis=-1)
        return faultless & (agree.sum(axis=-1) >= self.min_agreement)

    def __str__(self) -> str:
        rules = {
            f"agrees with the reference on at least {self.min_agreement} of 14 conditions": (
                self.min_agreement
            ),
            "misses no pathology that the reference calls present or uncertain": (
                self.miss_no_pathology
            ),
            "invents no pathology, hedged or not, nor puts one on the wrong side": (
                self.invent_no_pathology
            ),
        }
        kept = ", and ".join(rule for rule, holds in rules.items() if holds)
        return f"it {kept or 'exists'}, as the labeler reads them"


KIND = Findings
PAPER = Findings(12, miss_no_pathology=False, invent_no_pathology=False)


def missed(drafts: np.ndarray, references: np.ndarray) -> np.ndarray:
    return reported(references) & ~reported(drafts)


def invented(drafts: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Naming the parent of a finding that the reference reports invents nothing."""
    return reported(drafts) & ~_with_parents(reported(references))


def misplaced(drafts: Reading, references: Reading) -> np.ndarray:
    """Where both state sides, and the draft adds one or leaves one out."""
    allowed = _with_parents(references.sides)
    added = (allowed != 0) & (drafts.sides & ~allowed != 0)
    return added | ((drafts.sides != 0) & (references.sides & ~drafts.sides != 0))


def _with_parents(bits: np.ndarray) -> np.ndarray:
    joined = bits.copy()
    for parent, family in _FAMILIES.items():
        joined[..., parent] = np.bitwise_or.reduce(bits[..., family], axis=-1)
    return joined
