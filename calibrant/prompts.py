"""A generator's prompt: text with a cohort's columns in braces, as in "Answer: {question}"."""

from collections.abc import Mapping
from string import Formatter

from calibrant.errors import InputError

IMAGE = "image"  # `{image}` marks where the study's image goes
FIELD = "field:"  # In a table of studies, a prompt's column has this before its name.


def names(prompt: str) -> list[str]:
    """What stands in braces, each once. A brace that is meant as text is doubled."""
    try:
        places = [place for place in Formatter().parse(prompt) if place[1] is not None]
    except ValueError:
        raise InputError("the prompt has an unmatched brace: double one that is text") from None
    if any(not name or spec or conversion for _, name, spec, conversion in places):
        raise InputError("the prompt's braces must each hold just a column's name")
    return list(dict.fromkeys(str(name) for _, name, _, _ in places))


def columns(prompt: str) -> list[str]:
    return [name for name in names(prompt) if name != IMAGE]


def fill(prompt: str, fields: Mapping[str, str]) -> list[str]:
    """The text before the image and after it; or all of it, without one. Cells stay text."""
    parts = [""]
    for text, name, _, _ in Formatter().parse(prompt):
        parts[-1] += text
        if name == IMAGE:
            parts.append("")
        elif name is not None:
            parts[-1] += fields[name]
    return parts
