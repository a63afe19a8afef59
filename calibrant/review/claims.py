"""What one sentence of a chest report states and rules out, from its words.

This only points a reader to sentences, and decides nothing. The labeler would need a network, and
knows fewer findings.
"""

import functools
import re
from typing import NamedTuple

from calibrant.conditions import CONDITIONS
from calibrant.conditions.sides import sides_of

_HEART = r"(?:heart|cardiac|cardiomediastinal)"
_NEAR = r"(?: [\w/-]+){0,5}? "
_FINDINGS = {
    "enlarged heart": (
        rf"cardiomegaly|{_HEART}(?! failure){_NEAR}(?:enlarge\w*|large|borderline)"
        rf"|(?:enlarged|enlargement of the|large|borderline) {_HEART}"
    ),
    "wide mediastinum": (
        rf"mediastin\w+{_NEAR}(?:widen\w+|prominen\w+)|(?:widen|prominen)\w+{_NEAR}mediastinum"
    ),
    "opacity": r"(?<!nodular )opaci\w+|infiltrat\w+|air ?space|consolidat\w+|\w*pneumonias?",
    "nodule": r"(?<!calcified )nodul\w+|mass(?:es)?|tumou?rs?|metasta\w+",
    "edema": r"o?edema|congesti\w+|engorge\w+|cephali[sz]ation|heart failure",
    "atelectasis": r"atelecta\w+|collapsed?",
    "pneumothorax": r"\w*pneumothora\w+|ptx|pleural air",
    "effusion": r"(?<!pericardial )effusions?|pleural fluid|ha?emothorax",
    "pleural thickening": r"pleural (?:thickening|plaques?)",
    "fracture": r"fractur\w+",
    "device": (
        r"pacemakers?|pacer|defibrillator|a?icd|catheters?|picc|tubes?|port|stents?|stimulator"
        r"|prosthe\w+|(?:central|venous|jugular|subclavian) line"
    ),
    "surgery": r"sternotomy|cabg|clips?|\w+ectomy|post-?(?:surgical|operative)",
    "emphysema": r"(?<!subcutaneous )emphysem\w+|copd|hyper-?(?:inflat|expan|aerat|lucen)\w+",
    "low lung volumes": (
        r"(?:low(?:er)?|decreased|diminished) (?:lung )?volumes?|hypo(?:inflat|ventil)\w+"
        r"|volumes (?:\w+ ){0,2}(?:low|decreased|diminished)"
    ),
    "scarring": r"scar\w*|fibro[st]\w+",
    "granuloma": r"granulom\w+|calcified (?:[\w-]+ ){0,4}?(?:nodul\w+|nodes?)",
    "adenopathy": r"\w*adenopathy",
    "hernia": r"hernias?",
    "raised diaphragm": rf"(?:elevat|eventrat)\w+{_NEAR}\w*diaphragm|\w*diaphragm{_NEAR}elevat\w+",
    "aortic disease": r"tortu\w+|ectatic|unfold\w+|atheroscler\w+|aneurysm\w*|aortic calcif\w+",
    "degenerative change": r"degenerati\w+|spondylosis|osteophyt\w+|\w*arthriti\w+",
    "scoliosis": r"\w*scolio\w+|(?:dextro|levo)\w*",
    "free air": r"pneumoperitoneum|free (?:\w+ )?air",
}
_PATTERNS = {name: re.compile(rf"\b(?:{terms})\b") for name, terms in _FINDINGS.items()}
_NORMAL = r"(?:normal(?:ly)?|unremarkable|clear|intact)"
_LUNG = ("opacity", "nodule", "edema", "atelectasis")
_ACUTE = ("opacity", "edema", "pneumothorax", "effusion")
_SIDED = {*_LUNG, *_ACUTE, "pleural thickening", "fracture", "scarring", "raised diaphragm"}
# What a sentence rules out by calling a part normal.
_PARTS = {
    _HEART: ("enlarged heart",),
    r"\w*mediastin\w+": ("wide mediastinum",),
    r"lungs?(?! volume)": _LUNG,
    r"(?:vascula\w+|vessels)": ("edema",),
    r"(?:pleura\w*|costophrenic)": ("effusion", "pneumothorax", "pleural thickening"),
    r"(?:bon[ey]s?|osseous|skelet\w+)": ("fracture",),
    r"(?:chest|exam\w*|study|radiographs?)": (*_LUNG, *_ACUTE, "enlarged heart"),
}
_NOTHING_ACUTE = re.compile(
    r"\b(?:no|without|negative for) (?:[\w-]+ ){0,3}?(?:acute|active) (?:[\w-]+ ){0,4}?"
    r"(?:abnormal|disease|process|finding|patholog)"
)
_BONES = re.compile(r"\b(?:bon[ey]s?|osseous|skelet\w+)\b")
_CLAUSE = re.compile(
    r";|\b(?:but|however|although|though|while|whereas|except|apart from|otherwise)\b"
    r"|(?:,|\band) (?=there (?:is|are)\b)"
    r"|, (?=(?:small|moderate|large|mild|stable|unchanged|persistent)\b(?![^;]*(?:\bn?or\b|/)))"
)
_DENIAL = re.compile(
    r"\b(?:no|not|nor|neither|without|negative|free of|clear of|absence of|resolved|removal of"
    r"|(?<!partial )(?<!near.complete )(?<!near )(?:resolution|clearing) of)\b"
    r"(?! (?:\w+ ){0,2}(?:chang|exclud|ruled out|increase))"
)
_DENIED_AFTERWARDS = re.compile(
    r"[^,]*?\b(?:resolved|cleared|removed|absent|no longer"
    r"|not (?:\w+ )?(?:seen|identified|present|visible|visuali[sz]ed|evident|appreciated))\b"
)


class Claims(NamedTuple):
    stated: dict[str, int]  # by finding, the bits of its sides; 0 if it names none
    denied: frozenset[str]


@functools.lru_cache(maxsize=1 << 14)
def claims(sentence: str) -> Claims:
    """A doubted finding counts as stated."""
    stated: dict[str, int] = {}
    denied: set[str] = set()
    for clause in _CLAUSE.split(" ".join(sentence.lower().split())):
        denial = _DENIAL.search(clause)
        for name, pattern in _PATTERNS.items():
            if not (found := pattern.search(clause)):
                continue
            before = denial and denial.start() < found.end()
            if before or _DENIED_AFTERWARDS.match(clause, found.end()):
                denied.add(name)
            else:
                stated[name] = stated.get(name, 0) | (name in _SIDED and _sides(clause, found))
        denied.update(_called_normal(clause))
    return Claims(stated, frozenset(denied - stated.keys()))


def _sides(clause: str, found: re.Match[str]) -> int:
    """`sides_of` knows fewer findings, so it is asked of a stand-in that the clause lacks."""
    asked = f"{clause[: found.start()]}pleural plaque{clause[found.end() :]}"
    return sides_of(asked)[CONDITIONS.index("Pleural Other")]


def _called_normal(clause: str) -> list[str]:
    if _NOTHING_ACUTE.search(clause):
        return ["fracture"] if _BONES.search(clause) else list(_ACUTE)
    if not re.search(rf"(?<!not )\b{_NORMAL}\b|^negative chest", clause):
        return []
    parts = (names for part, names in _PARTS.items() if re.search(rf"\b{part}\b", clause))
    return [name for names in parts for name in names]
