"""The paper's rule for answers: enough words in common with a reference, in the same order."""

from dataclasses import dataclass
from functools import cache
from typing import ClassVar, Literal

import numpy as np

from calibrant.criteria import Texts, alternatives
from calibrant.errors import InputError
from calibrant.lexical import Words, rouge_l, words


@dataclass(frozen=True)
class RougeL:
    threshold: float = 0.3
    needs: ClassVar[Literal["report", "verdict"]] = "report"

    def __post_init__(self) -> None:
        if not 0 < self.threshold <= 1:
            raise InputError("threshold must be above 0, and at most 1")

    def aligned(self, drafts: Texts, references: Texts) -> np.ndarray:
        return best_rouge_l(drafts, references) >= self.threshold

    def forgives(self) -> str:
        return ""

    def __str__(self) -> str:
        return f"its ROUGE-L F-measure with a reference is at least {self.threshold:g}"


KIND = RougeL


def _measures(pairs: list[tuple[Words, Words]]) -> np.ndarray:
    """A sign can count against a draft, but never for it: 5% is not half of 7%."""
    bare = [[[word for word in one if word[0].isalnum()] or one for one in pair] for pair in pairs]
    return np.minimum(rouge_l(pairs), rouge_l(bare))[:, 0, 1]


def best_rouge_l(drafts: Texts, references: Texts) -> np.ndarray:
    """Each draft's F-measure with the closest of its references, (n,)."""
    pairs = list(zip(drafts.texts, references.texts, strict=True))
    distinct = [(*pair, one) for pair in dict.fromkeys(pairs) for one in alternatives(pair[1])]
    best, split = dict.fromkeys(pairs, 0.0), cache(words)
    if distinct:
        measures = _measures([(split(draft), split(one)) for draft, _, one in distinct])
        for (draft, reference, _), measure in zip(distinct, measures.tolist(), strict=True):
            best[draft, reference] = max(best[draft, reference], measure)
    return np.array([best[pair] for pair in pairs], float)
