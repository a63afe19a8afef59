"""Composed sentences that teach the labeler the conditions of which a cohort has few examples.

They only strengthen what the cohort's table shows. A condition whose labels don't follow the
reports' words gets none, so that a wrong table still gives a labeler that fails its check.
"""

import re
from collections.abc import Sequence

import numpy as np

from calibrant.conditions import CONDITIONS, NEGATIVE, NOT_MENTIONED, POSITIVE, UNCERTAIN, reported
from calibrant.models.labeler import lexicon
from calibrant.models.labeler.check import TEXTS
from calibrant.models.labeler.lexicon import LEXICON
from calibrant.models.labeler.network import split_sentences

LEAST_BORNE_OUT = 0.6  # of a condition's positives must have a sentence that states it

_OPTIONS = re.compile(r"\(([^()]*)\)")
_DENIAL = re.compile(
    r"\b(no(?! (\w+ )?change)|not(?! (be )?excluded)|without|negative|free of|clear of)\b.*"
)
_CHECKED = {sentence.lower() for text in TEXTS for sentence in split_sentences(text)}

Lesson = tuple[str, dict[str, int]]  # a sentence, and the classes of what it mentions


def borne_out(reports: Sequence[str], classes: np.ndarray) -> list[str]:
    """The conditions whose positives in the table are mostly worded as the lexicon expects."""
    names = []
    for name, wording in LEXICON.items():
        rows = np.flatnonzero(reported(classes[:, CONDITIONS.index(name)]))
        stating = [_states(reports[row], wording.stem) for row in rows.tolist()]
        if stating and np.mean(stating) >= LEAST_BORNE_OUT:
            names.append(name)
    return names


def _states(report: str, stem: str) -> bool:
    affirmed = (_DENIAL.sub("", sentence.lower()) for sentence in split_sentences(report))
    return any(re.search(stem, words) and not re.search(r"\bnormal\b", words) for words in affirmed)


class Teacher:
    """Draws sentences about the conditions that a table bears out, in the classes that it uses."""

    def __init__(self, reports: Sequence[str], classes: np.ndarray, seed: int) -> None:
        self._names = borne_out(reports, classes)
        self._random = np.random.default_rng([seed, 1])
        # Coding such as Open-i's has no class for a denial or a doubt.
        self._stand_ins = np.tile(np.arange(4, dtype=np.int8), (len(CONDITIONS), 1))
        self._stand_ins[~(classes == NEGATIVE).any(0), NEGATIVE] = NOT_MENTIONED
        self._stand_ins[~(classes == UNCERTAIN).any(0), UNCERTAIN] = POSITIVE

    def draw(self, count: int) -> tuple[list[str], np.ndarray]:
        """This many sentences for each condition, and their classes (sentences, conditions)."""
        lessons = [self._lesson(name) for name in self._names * count]
        classes = np.zeros((len(lessons), len(CONDITIONS)), np.int8)
        for row, (_, mentions) in zip(classes, lessons, strict=True):
            for name, code in mentions.items():
                row[CONDITIONS.index(name)] = self._stand_ins[CONDITIONS.index(name), code]
        return [text for text, _ in lessons], classes

    def _lesson(self, name: str) -> Lesson:
        kinds = (self._stated, self._doubted, self._denied, self._mixed, self._unremarkable)
        while True:
            kind = kinds[self._random.choice(len(kinds), p=(0.4, 0.1, 0.27, 0.17, 0.06))]
            words, mentions = kind(name)
            text = " ".join(words.split()).replace(" ,", ",") + "."
            if text.lower() not in _CHECKED:
                return text[0].upper() + text[1:], mentions

    def _stated(self, name: str) -> Lesson:
        text = self._sentence(name, lexicon.STATING, LEXICON[name].stated)
        if self._random.random() < 0.3:
            text = self._fill(lexicon.ASIDES).format(text)
        return text, {name: POSITIVE}

    def _doubted(self, name: str) -> Lesson:
        return self._sentence(name, lexicon.DOUBTING), {name: UNCERTAIN}

    def _denied(self, name: str) -> Lesson:
        others = self._others(name, self._random.choice([0, 0, 0, 1, 2]))
        if not others:
            return self._sentence(name, lexicon.DENYING, LEXICON[name].denied), {name: NEGATIVE}
        listed = f"{', '.join(map(self._name, others))} or {self._name(name)}"
        text = self._fill(lexicon.DENYING_SEVERAL).format(listed)
        return text, dict.fromkeys([name, *others], NEGATIVE)

    def _mixed(self, name: str) -> Lesson:
        """One finding beside another, or beside a denial or remark that must not spread to it."""
        text, mentions = self._stated(name)
        if name != "Cardiomegaly" and self._random.random() < 0.25:
            normal, denials = self._unremarkable(name)
            link = self._fill(["(with|, with|but|,|and there is)"])
            return f"{normal} {link} {self._name(name)}", denials | mentions
        for other in self._others(name, 1):
            if self._random.random() < 0.5:
                link, code = self._fill(["(and|with|,)"]), POSITIVE
            else:
                link, code = self._fill(["(without|with no|, no|but no)"]), NEGATIVE
            if code == NEGATIVE and self._random.random() < 0.3:
                text = f"no {self._name(other)} {self._fill(['(, but|but|, however|,)'])} {text}"
            else:
                text = f"{text} {link} {self._name(other)}"
            mentions[other] = code
        return text, mentions

    def _unremarkable(self, _: str) -> Lesson:
        if "Cardiomegaly" in self._names and self._random.random() < 0.5:
            return self._fill(lexicon.NORMAL_HEART), {"Cardiomegaly": NEGATIVE}
        return self._fill(lexicon.UNREMARKABLE), {}

    def _sentence(self, name: str, frames: Sequence[str], whole: Sequence[str] = ()) -> str:
        if whole and self._random.random() < 0.4:
            return self._fill(whole)
        return self._fill(frames).format(self._name(name))

    def _name(self, name: str) -> str:
        return self._fill(LEXICON[name].names)

    def _others(self, name: str, count: int) -> list[str]:
        others = [other for other in self._names if other != name]
        return [others[at] for at in self._random.permutation(len(others))[:count]]

    def _fill(self, phrases: Sequence[str]) -> str:
        return _OPTIONS.sub(lambda found: self._pick(found[1].split("|")), self._pick(phrases))

    def _pick(self, options: Sequence[str]) -> str:
        return options[int(self._random.integers(len(options)))]
