"""How alike texts are, word by word. On plain English, as by `rouge-score`, unstemmed."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import regex

Words = Sequence[str]
LONGEST_WORD = 40  # characters
_BLANKS = re.sub(rb"[^a-z0-9]", b" ", bytes(range(256)))  # what ROUGE takes for no part of a word
_ASCII_SIGN = re.compile(r"[<=>+$%]|-\.?\d")
# Scripts that put no spaces between words. Line_Break=SA is Thai, Lao, Khmer and their like.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=SA}]"
_WORD = regex.compile(
    rf"""
      [{_UNSPACED}&&[\p{{L}}\p{{N}}]] \p{{M}}*
    | (?: [[\p{{L}}\p{{N}}]--{_UNSPACED}] \p{{M}}* )+
    | (?<! [[\p{{L}}\p{{N}}\-]--{_UNSPACED}] ) - (?= \.?\d )  # a minus, not a hyphen
    | [[\p{{Sm}}\p{{Sc}}\p{{So}}%]--[|~]]+
    """,
    regex.VERSION1 | regex.VERBOSE,
)


def words(text: str) -> list[str]:
    """What is compared. A run too long to be a word is spelled out, so that a loop in it shows."""
    found = whole_words(text)
    if max(map(len, found), default=0) <= LONGEST_WORD:
        return found
    return [part for word in found for part in (word if _runs_on(word) else [word])]


def whole_words(text: str) -> list[str]:
    """Words of any script and signs such as `<`, without case. In a script without spaces, each
    character is a word."""
    if text.isascii() and not _ASCII_SIGN.search(text):
        return ascii_words(text)
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold().replace("\u2212", "-"))


def ascii_words(text: str) -> list[str]:
    """What the tokenizer of `rouge-score` gives, by a table instead of three passes of regexes."""
    return text.lower().encode("ascii", "replace").translate(_BLANKS).decode().split()


def _runs_on(word: str) -> bool:
    """A long row of signs is a ruled line."""
    return len(word) > LONGEST_WORD and word[0].isalnum()


def jaccard(studies: Sequence[Sequence[Words]]) -> np.ndarray:
    """The words of M samples for each of n studies, to (n, M, M). An empty text scores 0."""
    shared: list[int] = []
    for samples in studies:
        sets = [set(sample) for sample in samples]
        shared += [len(a & b) for at, a in enumerate(sets) for b in sets[: at + 1]]
    both, sizes = _symmetric(shared, studies)
    return both / np.maximum(sizes - both, 1)


def rouge_l(studies: Sequence[Sequence[Words]]) -> np.ndarray:
    """The F-measure of the longest common subsequence, (n, M, M)."""
    lengths = [length for samples in studies for length in _common_lengths(samples)]
    common, sizes = _symmetric(lengths, studies)
    return 2 * common / np.maximum(sizes, 1)


def _common_lengths(samples: Sequence[Words]) -> list[int]:
    """Longest common subsequence of each sample with each earlier one, and then with itself.

    A row of the usual table is a bit vector (Crochemore et al., 2001). All earlier samples lie
    in one integer, with a spare bit between them to catch carries, so one pass meets them all.
    """
    lengths = []
    places: dict[str, int] = {}
    masks: list[int] = []
    used, bit = 0, 1
    for sample in samples:
        row = used
        for place in filter(None, map(places.get, sample)):
            matches = row & place
            row = ((row + matches) | (row - matches)) & used
        row ^= used
        lengths += [(row & mask).bit_count() for mask in masks]
        lengths.append(len(sample))
        first = bit
        for word in sample:
            places[word] = places.get(word, 0) | bit
            bit <<= 1
        masks.append(bit - first)
        used, bit = used | masks[-1], bit << 1
    return lengths


def _symmetric(
    triangles: list[int], studies: Sequence[Sequence[Words]]
) -> tuple[np.ndarray, np.ndarray]:
    """Lower triangles as full matrices, and the sums of each pair's two diagonal entries."""
    size = len(studies[0])
    rows, columns = np.tril_indices(size)
    matrices = np.empty((len(studies), size, size))
    matrices[:, rows, columns] = matrices[:, columns, rows] = np.reshape(triangles, (-1, len(rows)))
    own = matrices.diagonal(axis1=1, axis2=2)
    return matrices, own[:, :, None] + own[:, None, :]
