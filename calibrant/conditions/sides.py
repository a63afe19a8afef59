"""On which side a report puts each finding, from its words. The labels don't say."""

import functools
import re

from calibrant.conditions import CONDITIONS

LEFT, RIGHT = 1, 2  # bits: 0 is no side stated, and 3 is both

_TERMS = {
    "Lung Opacity": r"opaci\w+|infiltrat\w+|air ?space|densit(?:y|ies)",
    "Lung Lesion": r"nodul\w+|mass(?:es)?|lesions?|tumou?rs?",
    "Edema": r"o?edema",
    "Consolidation": r"consolidat\w+",
    "Pneumonia": r"(?:broncho)?pneumonias?|infection",
    "Atelectasis": r"atelecta\w+|collapsed?",
    "Pneumothorax": r"\w*pneumothora\w+|ptx",
    "Pleural Effusion": r"effusions?|pleural fluid|ha?emothorax",
    "Pleural Other": r"pleural (?:thickening|plaques?|scarring)",
    "Fracture": r"fractur\w+",
}
_PLACES = [CONDITIONS.index(condition) for condition in _TERMS]
_FINDING = re.compile("|".join(rf"\b({terms})\b" for terms in _TERMS.values()))
_SIDES = {
    # "Left greater than right" names both. The left atrium is no side of the chest.
    LEFT: re.compile(
        r"\b(?:left(?! (?:atri|ventric))|lll|lul|lingular?|(?<!right )retrocardiac)\b"
    ),
    RIGHT: re.compile(r"\b(?:right(?! (?:atri|ventric))|rll|rml|rul|middle lobe)\b"),
    LEFT | RIGHT: re.compile(
        r"\b(?:bilateral(?:ly)?|bibas[ai]l(?:ar)?|biapical|both(?! views| frontal| the))\b"
    ),
}
_CLAUSE = re.compile(
    r"[;!?]|\.(?!\d)|\b(?:but|however|although|while|whereas|despite|after|since|following)\b"
)
# Up to the end of its clause. "No change in" and "not excluded" deny nothing.
_DENIAL = re.compile(
    r"\b(?:no|not|without|negative for|free of|clear of|resolution of|resolved)\b"
    r"(?! (?:\w+ ){0,2}(?:chang|exclud|ruled out)).*"
)
_DENIED_AFTERWARDS = re.compile(
    r"\b(?:has|have|is|are) (?:\w+ )?(?:resolved|absent|no longer|not (?:seen|identified|present))"
)
_JOINT = re.compile(r",|\b(?:and|with)\b")
_WORD = re.compile(r"[a-z]+")
# A phrase of these words alone, such as "larger on the left", only places a neighbour's finding.
_PLACE_WORD = re.compile(
    r"left|right|both|bi\w+|sided?|the|a|on|in|at|of|than|to|also|upper|middle|mid|lower|lobes?|lungs?"
    r"|bas\w+|ap\w+|small\w*|large\w*|moderate|trace|tiny|mild|greater|more|worse|predominantly"
)


@functools.lru_cache(maxsize=1 << 14)
def sides_of(text: str) -> tuple[int, ...]:
    """For each of the 14 conditions, the sides on which the text has it, if it has it at all.

    Whether it does is for the labeler to say. So a finding that seems denied wherever it is named
    still gets its sides, as in "no pneumothorax, small left effusion".
    """
    affirmed, named = [0] * len(CONDITIONS), [0] * len(CONDITIONS)
    for clause in filter(_named, _CLAUSE.split(" ".join(text.lower().split()))):
        for place, side in _placed(clause):
            named[place] |= side
        if not _DENIED_AFTERWARDS.search(clause):
            for place, side in _placed(_DENIAL.sub("", clause)):
                affirmed[place] |= side
    return tuple(sure or any_ for sure, any_ in zip(affirmed, named, strict=True))


def _placed(clause: str) -> list[tuple[int, int]]:
    """A side belongs to the findings of its own phrase, as in "left effusion and right nodule".

    A phrase that is only a place completes a neighbour: "left and right effusions". A finding
    without a side takes the others': "left opacity, likely pneumonia".
    """
    placed: list[tuple[int, int]] = []
    places: list[int] = []
    waiting = 0
    for phrase in _JOINT.split(clause):
        side = _named(phrase)
        if found := [_PLACES[(m.lastindex or 1) - 1] for m in _FINDING.finditer(phrase)]:
            places = found
            placed += [(place, side | waiting) for place in places]
            waiting = 0
        elif all(map(_PLACE_WORD.fullmatch, _WORD.findall(phrase))):
            waiting |= side
    placed += [(place, waiting) for place in places if waiting]
    stated = functools.reduce(int.__or__, (side for _, side in placed), 0)
    sideless = {place for place, _ in placed} - {place for place, side in placed if side}
    return placed + [(place, stated) for place in sideless]


def _named(phrase: str) -> int:
    found = (side for side, pattern in _SIDES.items() if pattern.search(phrase))
    return functools.reduce(int.__or__, found, 0)
