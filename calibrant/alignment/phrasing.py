"""Word salad: text whose words are no likelier in their order than in any other.

The labeler was never taught on such text, and may read anything into it.
"""

import math
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

from calibrant.alignment.lexical import words

FEWEST_REPORTS = 5  # that hold a word. A rarer one, such as a name, is neither judged nor stored.
MOST_REPORTS = 20_000
# A sentence is salad if chance explains its order this many times better than the reports do.
ODDS = 100
_END = 0  # stands before and after each sentence
_SENTENCE = re.compile(r"[.!?](?!\d)")

Pair = tuple[int, int]


@dataclass(frozen=True)
class Phrasing:
    """How often each word follows each other in real reports. Words are kept as hashes."""

    counts: dict[Pair, int] = field(default_factory=dict)  # with none, nothing is salad

    @classmethod
    def fit(cls, reports: Sequence[str]) -> "Phrasing":
        some = [list(_sentences(text)) for text in reports[:: len(reports) // MOST_REPORTS + 1]]
        holding = Counter(word for report in some for word in set().union(*report))
        pairs = Counter(
            pair for report in some for sentence in report for pair in pairwise(sentence)
        )
        return cls(
            {
                pair: count
                for pair, count in sorted(pairs.items())
                if min(map(holding.__getitem__, pair)) >= FEWEST_REPORTS
            }
        )

    def is_salad(self, text: str) -> bool:
        evidence = [sum(map(self._log_odds, pairwise(sentence))) for sentence in _sentences(text)]
        return min([*evidence, sum(evidence)]) < -math.log(ODDS)

    def to_json(self) -> list[str]:
        return [f"{first:x} {second:x} {count:x}" for (first, second), count in self.counts.items()]

    @classmethod
    def from_json(cls, stored: list[str]) -> "Phrasing":
        rows = ([int(number, 16) for number in row.split()] for row in stored)
        return cls({(first, second): count for first, second, count in rows})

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


def _sentences(text: str) -> Iterator[list[int]]:
    for sentence in _SENTENCE.split(text):
        if found := words(sentence):
            yield [_END, *(zlib.crc32(word.encode()) for word in found), _END]
