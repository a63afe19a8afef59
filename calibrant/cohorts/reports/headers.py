"""Where a report's headers stand, and what each is known to hold."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum


class Kind(StrEnum):
    OPENING = "no header"
    BANNER = "banner"
    FINDINGS = "findings"
    IMPRESSION = "impression"
    ADDENDUM = "addendum"
    TITLE = "exam title"
    ANATOMY = "anatomy"
    DIAGNOSIS = "diagnosis"
    UNKNOWN = "unknown"
    HISTORY = "history or indication"
    COMPARISON = "comparison"
    TECHNIQUE = "technique"
    DETAILS = "patient or order details"
    ADVICE = "recommendation or notification"
    SIGNATURE = "signature"
    PRELIMINARY = "preliminary read"


@dataclass(frozen=True)
class Header:
    kind: Kind
    label: str
    start: int
    end: int


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_NAMES = (
    "Findings?|Impressions?|Conclusions?|Indications?|History|Comparisons?|Technique"
    "|Recommendations?|Notification|Addendum"
)
_OPENS = r"(?:^|(?<=[.!?_] ))[ \t]*+[*#=_\[-]{0,40}+[ \t]*+"
_LABEL = r"[A-Za-z](?:[A-Za-z0-9 ,/&()#'_]|-(?=\w)){0,70}+"
_HEADER = re.compile(
    rf"{_OPENS}(?P<signature>(?i:(?:(?:this |final )?(?:report|document) (?:was |has been |is )?)?"
    r"(?:(?:electronically|digitally) (?:reviewed and )?(?:signed|verified|approved|authenticated)"
    r"|(?:e-?signed|signed|dictated|transcribed) (?:electronically )?by))\b)"
    # A label that opens a line or a sentence; a known name anywhere; a label on its own line.
    rf"|{_OPENS}(?![^:\n]{{0,70}}[a-z] (?:{_NAMES.upper()}):)(?P<colon>{_LABEL})"
    r"\**+(?!(?<=\d):\d):\**+"
    rf"|\b(?P<named>(?:Clinical |CLINICAL )?(?:{_NAMES}|{_NAMES.upper()})):"
    rf"|{_OPENS}(?P<tight>{_NAMES}|{_NAMES.upper()})-(?=[A-Z0-9])"
    rf"|{_OPENS}(?P<dash>{_LABEL})\**+ ?(?:[\u2013\u2014]|-++(?=\s))"
    rf"|^[ \t]*+[*#=_\[-]{{0,40}}+[ \t]*+(?P<alone>{_LABEL})[*#=\] \t-]*+$"
    rf"|{_OPENS}(?P<addendum>ADDENDUM|Addendum)\b",
    re.MULTILINE,
)
_LINKS = _set("and or of the s for to with by this")
_FINDINGS = _set("finding findings interpretation description result results observations")
_IMPRESSION = _set("impression impressions conclusion conclusions opinion summary")
_QUALIFIERS = _set("final radiographic radiologic radiological radiology imaging overall report")
_ADVICE = _set("recommendation recommendations notification notifications communication")
_TITLE_CORE = _set("chest view views radiograph radiographs cxr portable ap pa")
TITLE_WORDS = _TITLE_CORE | _set(
    "one two three single frontal lateral lat upright semi erect supine bedside x xr ray rays "
    "xray film films at on hours"
)
_ANATOMY = _set(
    "lung lungs pleura pleural heart cardiac mediastinum cardiomediastinal hila bones osseous "
    "tissues lines tubes devices diaphragm airways soft space spaces structures right left "
    "support wall silhouette"
)
_EXAM = _set("exam exams examination examinations study studies procedure")
_HISTORY = _set(
    "history hx pmh pmhx hpi indication indications reason reasons symptom symptoms complaint "
    "question"
)
_REFERRAL = _set("clinical admitting admission referring referral ordering working underlying")
_DETAILS = _set("name mrn dob accession date birth physician provider phone workstation sex gender")
# A label is of a kind if it has one of the first words, and no others but the second.
_VOCABULARY = {
    Kind.HISTORY: (
        _HISTORY | _set("clinical admitting admission underlying referral pain"),
        _REFERRAL
        | _EXAM
        | _set(
            "patient medical past surgical relevant pertinent provided additional brief chief "
            "presenting present illness signs information info data details statement context "
            "diagnosis dx condition finding findings impression summary request"
        ),
    ),
    Kind.COMPARISON: (_set("comparison comparisons"), _EXAM | _set("prior previous date")),
    Kind.DETAILS: (
        _DETAILS | _set("record id age"),
        _EXAM | _REFERRAL | _set("patient medical number no time contact service attending"),
    ),
    Kind.TECHNIQUE: (_EXAM | _set("technique protocol"), _set("type performed description")),
    Kind.ADVICE: (_ADVICE, _set("follow up")),
    Kind.SIGNATURE: (
        _set("signature signed radiologist attestation reported verified approved interpreted"),
        _set("electronic attending reporting reading interpreting"),
    ),
    Kind.PRELIMINARY: (
        _set("wet preliminary prelim provisional pfi"),
        _FINDINGS | _IMPRESSION | _set("read reading version"),
    ),
}
# These hold no findings at the head of a report. Among the findings, they may.
_AT_THE_HEAD = {
    Kind.HISTORY: _HISTORY | _set("clinical admitting request query icd allergies"),
    Kind.DETAILS: _DETAILS
    | _set("patient id age time order ordered referring referred requested ward hospital location"),
}


def headers(text: str) -> Iterator[Header]:
    for match in _HEADER.finditer(text):
        form = str(match.lastgroup)
        label = match[form].strip()
        kind = Kind.SIGNATURE if form == "signature" else kind_of(label)
        if form == "alone" and kind != Kind.BANNER and _is_wrapped(label, match):
            continue
        if form in ("dash", "alone") and kind == Kind.UNKNOWN:
            continue
        yield Header(kind, label, match.start(), match.end())


def _is_wrapped(label: str, match: re.Match[str]) -> bool:
    """The first or last words of a wrapped sentence stand alone on their line too."""
    above = match.string[max(match.start() - 80, 0) : match.start()].rstrip()
    below = match.string[match.end() : match.end() + 80].lstrip()
    if label.islower():
        return above[-1:].isalpha()
    return " " in label and not label.isupper() and below[:1].islower()


def words_of(text: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", text.lower())) - _LINKS


@functools.lru_cache(maxsize=4096)
def kind_of(label: str) -> Kind:
    """Every word must fit: `Medical history` is a history, and `Medical devices` is not."""
    words = words_of(label)
    named = words - TITLE_WORDS - _QUALIFIERS
    if words in ({"final", "report"}, {"original", "report"}):
        return Kind.BANNER
    if named and named <= _set("addendum addenda addended correction amendment amended"):
        return Kind.ADDENDUM
    if named & (_FINDINGS | _IMPRESSION) and named <= _FINDINGS | _IMPRESSION | _ADVICE:
        return Kind.FINDINGS if named & _FINDINGS else Kind.IMPRESSION
    if not named and words & (_TITLE_CORE | {"report"}):
        return Kind.TITLE
    if words == {"patient"}:
        return Kind.DETAILS
    for kind, (core, others) in _VOCABULARY.items():
        if named & core and named <= core | others:
            return kind
    if named and named <= {"diagnosis", "diagnoses", "dx"}:
        return Kind.DIAGNOSIS
    if (named and named <= _ANATOMY) or (len(words) <= 4 and named & {"finding", "findings"}):
        return Kind.ANATOMY
    return Kind.UNKNOWN


def kind_at_the_head(label: str, above_findings: bool) -> Kind:
    """What an otherwise unknown label holds when no findings have come before it."""
    words, (first, *others) = words_of(label), label.lower().split()
    if len(words) <= 4 and _HISTORY & {first, *others[-1:]}:
        return Kind.HISTORY
    if not above_findings or words & {"position", "positioning", "rotation"}:
        return Kind.UNKNOWN
    return next((kind for kind, core in _AT_THE_HEAD.items() if words & core), Kind.UNKNOWN)
