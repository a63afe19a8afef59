"""A draft must equal a reference, but for case, articles, punctuation and spacing.

That is SQuAD's normalisation (Rajpurkar et al., 2016), less the steps that make a wrong answer
equal to a right one: signs and the punctuation of numbers stay, and so does the A of "vitamin A".
"""

import unicodedata
from dataclasses import dataclass
from functools import cache
from typing import ClassVar, Literal

import numpy as np
import regex

from calibrant.criteria import Texts, alternatives

_DASHES = str.maketrans(dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-"))
_POWER = regex.compile("[\u00b2\u00b3\u00b9\u2070\u2074-\u207b]+")  # NFKC makes 10² into 102
_THOUSANDS = regex.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?!\d)")
# Within an answer, "a" may be a letter: vitamin A deficiency.
_ARTICLE = regex.compile(
    r"(?<![^\s\"'(*\u201c\u2018])(?:(?<=^\W*)a(?!\s+(?:and|or)\b)|an|the)"
    r"\s+(?=[\"'\u201c\u2018]?\w)"
)
_PUNCTUATION = regex.compile(
    r"""
      (?P<kept>
          (?<=\d) \p{P}+ (?=\d)       # 1.5, 1/2, 3:30
        | (?<![\w.]) \. (?=\d)        # .5
        | (?<!\p{L}) - (?=\s*\p{Sc}?\.?\d)  # a minus
        | (?<=\w) - (?![\w-])         # the blood group O-
        | (?<=[\d)]\s?) [*/] (?=\s?[\d(])  # 6 / 2
        | ! (?==)
        | [%\#\u2030]
      )
    | [\p{P}`]
    """,
    regex.VERBOSE,
)
_AROUND_SIGN = regex.compile(r"\s*([\p{S}%])\s*")


@dataclass(frozen=True)
class ExactMatch:
    needs: ClassVar[Literal["report", "verdict"]] = "report"

    def aligned(self, drafts: Texts, references: Texts) -> np.ndarray:
        plain = cache(normalise)
        matches = (
            plain(draft) != "" and plain(draft) in map(plain, alternatives(reference))
            for draft, reference in zip(drafts.texts, references.texts, strict=True)
        )
        return np.fromiter(matches, bool)

    def forgives(self) -> str:
        return ""

    def __str__(self) -> str:
        return "it equals a reference, but for case, articles and punctuation"


KIND = ExactMatch


def normalise(text: str) -> str:
    text = unicodedata.normalize("NFKC", _POWER.sub(r"^\g<0>", text)).casefold().translate(_DASHES)
    text = _THOUSANDS.sub(lambda number: number[0].replace(",", ""), text)
    text = _PUNCTUATION.sub(lambda mark: mark["kept"] or "", _ARTICLE.sub("", text))
    return _AROUND_SIGN.sub(r"\1", " ".join(text.split()))
