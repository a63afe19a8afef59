"""Rules that bar a draft. No calibration study has a say in them.

Word salad is made-up words, or words that are no likelier in their order than in any other. The
labeler was never taught on such text, and may read anything into it.
"""

import math
import re
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import numpy as np

from calibrant.lexical import Words, whole_words

PHRASE = 4  # words
MAX_REPETITION = 0.6  # an impression that restates all of the findings stays under 0.5
MOST_REPORTS = 20_000
FEWEST_REPORTS = 5  # that hold a word, before its place among others is judged
ODDS = 100  # how much better chance must explain an order than the reports do
NOVEL_REPORTS = 0.02  # the share of real reports that have too many new words
_END = 0  # stands before and after each sentence
_SENTENCE = re.compile(r"[.!?](?!\d)|[\u3002\uff01\uff1f]")

Pair = tuple[int, int]


def gate(text: str, words: Words, max_repetition: float, finished: bool = True) -> str:
    """Why this text can't be passed, or "" if it can."""
    if not any(map(str.isalnum, text)):
        return "empty"
    if repetition(words) > max_repetition:
        return "looping"
    return "" if finished else "cut off"


def repetition(words: Words) -> float:
    """The share of a text's four-word phrases that have already occurred in it."""
    phrases = len(words) - PHRASE + 1
    if phrases < 1:
        return 0.0
    return 1 - len(set(zip(*(words[at:] for at in range(PHRASE)), strict=False))) / phrases


@dataclass(frozen=True)
class Phrasing:
    """The words of real reports, as hashes, and how often each follows each other.

    Without reports, nothing is salad.
    """

    counts: dict[Pair, int] = field(default_factory=dict)
    vocabulary: frozenset[int] = frozenset()
    most_novelty: float = 1.0

    @classmethod
    def fit(cls, reports: Sequence[str]) -> "Phrasing":
        some = [_sentences(text) for text in reports[:: len(reports) // MOST_REPORTS + 1]]
        if not some:
            return cls()
        holding = Counter(word for report in some for word in set().union(*report))
        pairs = Counter(pair for sentence in chain(*some) for pair in pairwise(sentence))
        common = {word for word, count in holding.items() if count >= FEWEST_REPORTS}
        # A word that one report alone has would be new, had that report been left out.
        elsewhere = frozenset(word for word, count in holding.items() if count > 1)
        novelties = [_novelty(report, elsewhere) for report in some]
        return cls(
            {pair: count for pair, count in sorted(pairs.items()) if common.issuperset(pair)},
            frozenset(holding),
            float(np.quantile(novelties, 1 - NOVEL_REPORTS, method="higher")),
        )

    def is_salad(self, text: str) -> bool:
        sentences = _sentences(text)
        evidence = [sum(map(self._log_odds, pairwise(sentence))) for sentence in sentences]
        jumbled = min([*evidence, sum(evidence)]) < -math.log(ODDS)
        return jumbled or _novelty(sentences, self.vocabulary) > self.most_novelty

    def to_json(self) -> dict[str, Any]:
        return {
            "pairs": [f"{first} {second} {n}" for (first, second), n in self.counts.items()],
            "vocabulary": sorted(self.vocabulary),
            "most_novelty": self.most_novelty,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Phrasing":
        rows = (map(int, row.split()) for row in stored["pairs"])
        counts = {(first, second): count for first, second, count in rows}
        return cls(counts, frozenset(stored["vocabulary"]), stored["most_novelty"])

    def _log_odds(self, pair: Pair) -> float:
        """P(second | first) over P(second), with Witten and Bell's allowance for unseen pairs."""
        leads, followers, shares = self._margins
        first, second = pair
        if first not in leads or second not in shares:
            return 0.0
        lift = self.counts.get(pair, 0) / shares[second]
        return math.log((lift + followers[first]) / (leads[first] + followers[first]))

    @cached_property
    def _margins(self) -> tuple[Counter[int], Counter[int], dict[int, float]]:
        """By word: how often it leads, how many words follow it, and its share of all."""
        leads, follows = Counter[int](), Counter[int]()
        for (first, second), count in self.counts.items():
            leads[first] += count
            follows[second] += count
        total = follows.total()
        shares = {word: count / total for word, count in follows.items()}
        return leads, Counter(first for first, _ in self.counts), shares


def _sentences(text: str) -> list[list[int]]:
    """Numbers and signs are left out: each measurement is a new one."""
    sentences = (filter(_is_spelled, whole_words(sentence)) for sentence in _SENTENCE.split(text))
    hashed = ([zlib.crc32(word.encode()) for word in sentence] for sentence in sentences)
    return [[_END, *sentence, _END] for sentence in hashed if sentence]


def _is_spelled(word: str) -> bool:
    """Letters, with the marks that some scripts put on them."""
    return word.isalpha() or (word[0].isalpha() and not any(map(str.isdigit, word)))


def _novelty(sentences: list[list[int]], known: frozenset[int]) -> float:
    """The share of words that aren't `known`. One alone says nothing."""
    found = [word for sentence in sentences for word in sentence[1:-1]]
    return max(sum(word not in known for word in found) - 1, 0) / max(len(found), 1)
