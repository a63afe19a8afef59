"""A generator's prompt: text with a cohort's columns in braces, as in "Answer: {question}"."""

from collections.abc import Mapping
from string import Formatter

from calibrant.errors import InputError

IMAGE = "image"  # `{image}` marks where the study's image goes
FIELD = "field:"  # In a table of studies, a prompt's column has this before its name.
# Each also in the plural.
_REVEALING = (
    *("report", "report_text", "reference", "finding", "impression", "addendum"),
    *("section_finding", "section_impression", "labelled_section", "mesh", "problems"),
    *("answer", "reference_answer", "gold_answer", "correct_answer", "ground_truth", "gold"),
    *("label", "labelled", "aligned", "verdict", "effusion", "airspace_opacity"),
)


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
    found = [name for name in names(prompt) if name != IMAGE]
    if name := next(filter(reveals, found), None):
        raise InputError(
            f"the prompt names {{{name}}}, but a generator must never see the reference, or "
            "anything derived from it"
        )
    return found


def reveals(column: str) -> bool:
    """Whether its name says that it is the reference, or is derived from it."""
    from calibrant.conditions import CONDITIONS  # Settings without a prompt load no NumPy.
    from calibrant.io.tables.layout import name_key

    keys = map(name_key, (*_REVEALING, *CONDITIONS))
    return any(name_key(column) in (key, f"{key}s") for key in keys)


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
