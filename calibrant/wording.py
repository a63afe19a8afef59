"""The code speaks of studies, patients and drafts. A user with questions reads their own words."""

import re

_OF_ANSWERS = {
    "study": "question",
    "studies": "questions",
    "patient": "user",
    "patients": "users",
    "patient-level": "random",
    "draft": "answer",
    "drafts": "answers",
    "a draft": "an answer",
    "report": "reference",
    "reports": "references",
    "reported": "judged",
    "findings or impression": "text",
}
_OF_ANSWERS |= {word.capitalize(): other.capitalize() for word, other in _OF_ANSWERS.items()}
_LONGEST_FIRST = "|".join(sorted(_OF_ANSWERS, key=len, reverse=True))
# Not in a path or an option, nor in `calibrant run reports`.
_WORDS = re.compile(rf"(?<![^\W_])(?<![/-])(?<!run )({_LONGEST_FIRST})(?![^\W_]|/)")


def percent(level: float) -> str:
    """For what is promised, so not rounded: 2.5% is not 2%."""
    return f"{100 * level:g}%"


def for_answers(text: str) -> str:
    """For calibrant's own sentences and headings only, never for a user's text."""
    return _WORDS.sub(lambda word: _OF_ANSWERS[word[0]], text)
