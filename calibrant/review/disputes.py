"""Which sentences of a draft the other samples dispute, and what they say instead.

Chest reports are compared by what they state and rule out, and other texts by their words.
"""

import functools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from calibrant.lexical import whole_words
from calibrant.review.claims import claims

# Not after "Dr.", an initial or the number of a list's item.
_END = re.compile(
    r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[DM][rs]\.)(?<!\bvs\.)(?<!\bSt\.)(?<!^\d\.)(?<![.:\n]\s\d\.)\s+"
    r"|(?<=[\u3002\uff01\uff1f])\s*|\n[ \t]*+(?=[^a-z\s])"
)
_CHEST = re.compile(
    r"(?i)\b(?:lungs? (?:are|is|vol|base)|clear lungs|pleural|cardiopulm|cardiomeg|heart size"
    r"|(?:cardio)?mediastin|(?:hydro)?pneumothora|effusion|atelecta|opacit"
    r"|consolidation\b|normal chest)"
)
_NEGATIONS = {"no", "not", "never", "none", "neither", "nor", "cannot", "without", "t"}
_FILLERS = _NEGATIONS | set(
    whole_words(
        "a an the is are was were be been it its this that there of in on at to by for from with "
        "as and or has have had do does did s don doesn didn isn aren wasn can answer"
    )
)
_SHARED = 0.6  # of the shorter text's telling words, for two wordings to say the same
_LONGEST = 1000  # characters of a sentence that are read, as a model may loop without a full stop


@dataclass(frozen=True)
class Sentence:
    text: str
    share: float  # of the samples
    instead: tuple[tuple[str, int], ...] = ()  # their words, and how many say each; "" is silence


def disputed(draft: str, samples: Sequence[str]) -> list[Sentence]:
    """Every sentence of the draft, with the share of the other samples that dispute it.

    The texts keep their spaces, so that joined they are the draft. A report that leaves a stated
    finding out disputes it; one that leaves out a denial doesn't.
    """
    objection = _on_findings if _are_reports([draft, *samples]) else _on_words
    others = [_parts(sample) for sample in samples]
    found = []
    for text in sentences(draft):
        said = Counter(objection(text.strip(), other) for other in others)
        against = tuple((words, count) for words, count in said.most_common() if words is not None)
        share = sum(count for _, count in against) / max(len(samples), 1)
        found.append(Sentence(text, share, against))
    return found


def omitted(draft: str, samples: Sequence[str]) -> list[Sentence]:
    """Findings that samples state and the draft doesn't: each one's name, share and wordings."""
    if not _are_reports([draft, *samples]):
        return []
    own = _stated(_parts(draft))
    wordings: dict[str, Counter[str]] = {}
    for sample in samples:
        for name, (_, words) in _stated(_parts(sample)).items():
            if name not in own:
                wordings.setdefault(name, Counter())[words] += 1
    found = [
        Sentence(name, said.total() / len(samples), tuple(said.most_common()))
        for name, said in wordings.items()
    ]
    return sorted(found, key=lambda finding: -finding.share)


def sentences(text: str) -> list[str]:
    ends = sorted({0, len(text), *(end.end() for end in _END.finditer(text))})
    return [text[start:end] for start, end in pairwise(ends)]


def _parts(text: str) -> tuple[str, ...]:
    return tuple(sentence.strip() for sentence in sentences(text))


def _are_reports(texts: Sequence[str]) -> bool:
    return 2 * sum(bool(_CHEST.search(text)) for text in texts) >= len(texts)


@functools.lru_cache(maxsize=256)
def _stated(report: tuple[str, ...]) -> dict[str, tuple[int, str]]:
    """By finding: all of its sides, and the first sentence that states it."""
    found: dict[str, tuple[int, str]] = {}
    for sentence in report:
        for name, sides in claims(sentence[:_LONGEST]).stated.items():
            known, first = found.get(name, (0, sentence))
            found[name] = known | sides, first
    return found


def _on_findings(sentence: str, other: tuple[str, ...]) -> str | None:
    """The other report's words against this sentence; "" for its silence; None if it agrees."""
    own, theirs = claims(sentence[:_LONGEST]), _stated(other)
    for name, sides in own.stated.items():
        if name not in theirs:
            return next((text for text in other if name in claims(text[:_LONGEST]).denied), "")
        if theirs[name][0] and sides & ~theirs[name][0]:
            return theirs[name][1]
    if contrary := [words for name, (_, words) in theirs.items() if name in own.denied]:
        return None if sentence in other else contrary[0]
    if own.stated or own.denied:
        return None
    telling, negated = _gist(sentence)
    opposite = (text for text in other if _gist(text) == (telling, not negated))
    return next(opposite, None)


def _on_words(sentence: str, other: tuple[str, ...]) -> str | None:
    """An answer agrees if it has most of the same words, no other number, and the same sign."""
    own, negated = _gist(sentence)
    nearest = max(other, key=lambda text: len(own & _gist(text)[0]), default="")
    theirs, also_negated = _gist(nearest)
    whole = _gist(" ".join(other))[0]
    fewest = min(len(own), len(whole))
    alike = len(own & whole) >= _SHARED * fewest if fewest else own == whole
    swapped = _keys(sentence) - whole and _keys(nearest) - own
    both_deny = negated and also_negated and not (own and theirs)
    return None if both_deny or (alike and not swapped and negated == also_negated) else nearest


@functools.lru_cache(maxsize=1 << 14)
def _gist(sentence: str) -> tuple[frozenset[str], bool]:
    words = set(whole_words(sentence))
    return frozenset(word.removesuffix("s") for word in words - _FILLERS), bool(words & _NEGATIONS)


def _keys(sentence: str) -> frozenset[str]:
    """Numbers and names, of which one changes an answer."""
    return _gist(" ".join(re.findall(r"\d+|\b[A-Z]\w+", sentence)))[0]
