"""The paper's rule for answers: enough words in common with a reference, in the same order."""

from dataclasses import dataclass
from functools import cache
from typing import ClassVar, Literal

import numpy as np

from calibrant.criteria import Texts, alternatives
from calibrant.errors import InputError
from calibrant.lexical import rouge_l, words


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


def best_rouge_l(drafts: Texts, references: Texts) -> np.ndarray:
    """Each draft's F-measure with the closest of its references, (n,)."""
    pairs = list(zip(drafts.texts, references.texts, strict=True))
    distinct = [(*pair, one) for pair in dict.fromkeys(pairs) for one in alternatives(pair[1])]
    best, split = dict.fromkeys(pairs, 0.0), cache(words)
    if distinct:
        measures = rouge_l([(split(draft), split(one)) for draft, _, one in distinct])[:, 0, 1]
        for (draft, reference, _), measure in zip(distinct, measures.tolist(), strict=True):
            best[draft, reference] = max(best[draft, reference], measure)
    return np.array([best[pair] for pair in pairs], float)
