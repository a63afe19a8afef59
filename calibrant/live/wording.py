"""The code speaks of studies, patients and reports. A user with questions reads their words."""

import re

_OF_ANSWERS = {
    "study": "question",
    "studies": "questions",
    "patient": "user",
    "patients": "users",
    "report": "reference",
    "reports": "references",
    "reported": "judged",
    "findings or impression": "text",
}
_OF_ANSWERS |= {word.capitalize(): other.capitalize() for word, other in _OF_ANSWERS.items()}
# Not in a path or an option, nor in `calibrant run reports`.
_WORDS = re.compile(rf"(?<![^\W_])(?<![/-])(?<!run )({'|'.join(_OF_ANSWERS)})(?![^\W_]|/)")


def worded(text: str, task: str) -> str:
    """For calibrant's own sentences and headings only, never for a user's text."""
    return _WORDS.sub(lambda word: _OF_ANSWERS[word[0]], text) if task == "answers" else text
