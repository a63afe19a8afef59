"""The reference of a report: all of its text but what is known to hold no findings."""

import calendar
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile

from calibrant import limits
from calibrant.cohorts.reports.headers import (
    TITLE_WORDS,
    Header,
    Kind,
    headers,
    kind_at_the_head,
    words_of,
)
from calibrant.cohorts.reports.markup import plain_text
from calibrant.errors import InputError

_BODY = (Kind.FINDINGS, Kind.IMPRESSION, Kind.ADDENDUM)
_ENDS_ADDENDUM = (Kind.BANNER, Kind.PRELIMINARY)
_SUBHEADINGS = (Kind.UNKNOWN, Kind.ANATOMY, Kind.DIAGNOSIS)
_ABOUT_THE_EXAM = (Kind.COMPARISON, Kind.TECHNIQUE)
_HEAD = (Kind.HISTORY, Kind.DETAILS, *_ABOUT_THE_EXAM)
NO_FINDINGS = (*_HEAD, Kind.ADVICE, Kind.SIGNATURE)
_PARAGRAPH = re.compile(r"\n[ \t]*+\n")
_SENTENCE = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[DM][rs]\.)\s|\n(?=[ \t]*+[A-Z\n])")
_NEW_LINE = re.compile(r"(?<=[.!?\d])[ \t]*+\n(?=[ \t]*+[A-Z])|\n(?=[ \t]*+[-*\u2022] )")
_PROSE = re.compile(r"\b[a-z]{3,}\.")  # as a name or a date under a signature is not
_ITEM = re.compile(r"(?<!\S)\d{1,2}[.)] ")
_REQUEST = re.compile(
    r"\s*+(?:an? )?(?:(?:\d+|_+)[ -]?(?:(?:years?|yr)[ -]old|y/?o\b|[MF] with)|rule out|r/o\b"
    r"|(?:please )?(?:eval(?:uate)?|assess)\b|history of|h/o\b)",
    re.IGNORECASE,
)
_BOILERPLATE = TITLE_WORDS | words_of(
    "none no not available prior priors previous comparison from dated ct exam examination study "
    "studies radiology report was were is obtained performed am pm a n made last yesterday today "
    "earlier same day days week weeks ago outside xxxx "
    + " ".join([*calendar.month_name, *calendar.month_abbr])
)


@dataclass(frozen=True)
class Sections:
    findings: str
    impression: str
    addenda: str
    dropped: frozenset[Kind]

    @property
    def reference(self) -> str:
        return join_sections(self.findings, self.impression, self.addenda)

    @property
    def is_addendum(self) -> bool:
        """Alone, it adds to the study's report, where anything else replaces it."""
        return bool(self.addenda) and not (self.findings or self.impression)


def notes_on(dropped: frozenset[Kind]) -> Counter[str]:
    """A count of 1 for each kind of text that a reference lacks, as `Cohort.notes` words it."""
    names = (str(kind) if kind != Kind.OPENING else "title or letterhead" for kind in dropped)
    return Counter(f"reports whose reference omits the {name}" for name in sorted(names))


def refuse_long_report(size: int) -> None:
    if size > limits.REPORT_BYTES:
        raise InputError(f"a report is larger than the limit of {limits.REPORT_BYTES:,} bytes")


def read_sections(report: str) -> Sections:
    refuse_long_report(len(report))
    parts: dict[Kind, list[str]] = {kind: [] for kind in _BODY}
    dropped, into, in_body, has_text = set(), Kind.FINDINGS, False, False
    sections = list(_split(plain_text(report)))
    last = {kind: at for at, (kind, _) in enumerate(sections)}
    last_head = max(last.get(kind, -1) for kind in _HEAD)
    for at, (kind, text) in enumerate(sections):
        if kind == Kind.BANNER:
            into, in_body, has_text = Kind.FINDINGS, False, False
        elif kind in _BODY and into != Kind.ADDENDUM:
            into = kind
        above_findings = not in_body and at < last.get(Kind.FINDINGS, -1)
        if kind in (Kind.OPENING, Kind.BANNER, Kind.TITLE):
            is_whole = kind == Kind.TITLE and not above_findings
            kept = text if is_whole else _opening(text, above_findings, at < last_head)
            kind = Kind.OPENING
        elif kind == Kind.PRELIMINARY:
            kept = "" if last.keys() & {Kind.BANNER, Kind.FINDINGS, Kind.IMPRESSION} else text
        elif kind in NO_FINDINGS:
            kept = "" if above_findings else _beyond(kind, text, in_body or has_text)
        else:
            kept = text
        parts[into].append(kept)
        has_text |= _letters(kept) > 0
        in_body |= kind in _BODY or kind == Kind.ANATOMY
        if _letters(kept) < _letters(text):
            dropped.add(kind)
    findings, impression, addenda = (join_sections(*parts[kind]) for kind in _BODY)
    return Sections(findings, impression, addenda, frozenset(dropped))


def read_indication(report: str, reference: str) -> str:
    """Why the study was ordered, from above the findings. No sentence of the reference is in it."""
    sections = _split(plain_text(report))
    head = takewhile(lambda section: section[0] not in (*_BODY, Kind.ANATOMY), sections)
    histories = (text.strip() for kind, text in head if kind == Kind.HISTORY)
    sentences = (part for text in histories for part in _SENTENCE.split(_PARAGRAPH.split(text)[0]))
    return join_sections(*(part for part in sentences if join_sections(part) not in reference))


def join_sections(*parts: str) -> str:
    """Join the parts that hold a word, on one line."""
    text = " ".join(part for part in parts if any(map(str.isalpha, part)))
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _split(text: str) -> Iterator[tuple[Kind, str]]:
    """Each section's kind and text. That of an unknown header starts with the header."""
    found = list(_placed(headers(text)))
    last = {header.kind: header.start for header in found}
    kind, start, in_body = Kind.OPENING, 0, False
    for marked in found:
        # A wet read above the banner may have an impression of its own.
        superseded = kind == Kind.PRELIMINARY and marked.start < last.get(Kind.BANNER, -1)
        if superseded and marked.kind != Kind.ADDENDUM:
            continue
        above_findings = not in_body and marked.start < last.get(Kind.FINDINGS, -1)
        header = _in_the_body(marked) if in_body else _at_the_head(marked, above_findings)
        if _continues(kind, header, text, above_findings):
            continue
        yield kind, text[start : header.start]
        kind = header.kind
        start = header.start if kind in _SUBHEADINGS else header.end
        in_body = kind != Kind.BANNER and (in_body or kind in (*_BODY, Kind.ANATOMY))
    yield kind, text[start:]


def _placed(found: Iterator[Header]) -> Iterator[Header]:
    """The findings and impression of an addendum are part of it."""
    added = False
    for header in found:
        added = header.kind == Kind.ADDENDUM or (added and header.kind not in _ENDS_ADDENDUM)
        yield replace(header, kind=Kind.ADDENDUM) if added and header.kind in _BODY else header


def _in_the_body(header: Header) -> Header:
    """Among the findings, a clinical impression is the radiologist's, and an age a fracture's."""
    words = words_of(header.label)
    stated = header.kind == Kind.HISTORY and words & {"impression", "diagnosis", "dx", "summary"}
    return replace(header, kind=Kind.UNKNOWN) if stated or words == {"age"} else header


def _at_the_head(header: Header, above_findings: bool) -> Header:
    """Above a findings header, a diagnosis is the referrer's."""
    if header.kind == Kind.DIAGNOSIS and above_findings:
        return replace(header, kind=Kind.HISTORY)
    if header.kind == Kind.UNKNOWN:
        return replace(header, kind=kind_at_the_head(header.label, above_findings))
    return header


def _continues(kind: Kind, header: Header, text: str, above_findings: bool) -> bool:
    """Whether a label is only part of the section that it stands in, as `CXR:` in a history."""
    if header.kind not in (*_SUBHEADINGS, Kind.TITLE):
        return False
    if kind not in (*NO_FINDINGS, Kind.PRELIMINARY):
        return kind in _BODY or (header.kind == Kind.TITLE and kind in _SUBHEADINGS)
    above = text[max(header.start - 80, 0) : header.start].rstrip(" \t")
    if not above.endswith("\n"):
        words = words_of(header.label)
        is_aside = (
            len(words) == 1 and words != {"report"}
            if header.kind == Kind.TITLE
            else header.kind == Kind.UNKNOWN and not header.label.isupper()
        )
        return kind == Kind.HISTORY and (above_findings or is_aside)
    if above[:-1].rstrip(" \t").endswith("\n"):
        return False
    is_sentence = header.label[0].islower() and above.rstrip()[-1:].isalpha()
    return (kind == Kind.HISTORY and above_findings and header.kind != Kind.ANATOMY) or (
        is_sentence and header.kind == Kind.UNKNOWN
    )


def _opening(text: str, above_findings: bool, above_head: bool) -> str:
    """Text under no header, less a title, and less a letterhead or request that opens a report."""
    paragraphs = _PARAGRAPH.split(text)
    if above_findings:
        paragraphs = [p for p in paragraphs if re.search(r"[^\W\d]{3}[.!]", p)]
    if above_findings or above_head:
        paragraphs = [p for p in paragraphs if not _REQUEST.match(p)]
    titles = (p for p in paragraphs if words_of(p) <= _BOILERPLATE and p.strip()[-1:] != ".")
    unwanted = set(titles)
    return "\n".join(p for p in paragraphs if p not in unwanted)


def _beyond(kind: Kind, text: str, in_body: bool) -> str:
    """What follows the part of a section that its header speaks for."""
    text = text.strip()
    if kind in (*_ABOUT_THE_EXAM, Kind.DETAILS):
        sentences = [sentence for sentence in _SENTENCE.split(text) if sentence.strip()]
        if sentences and _is_only_about(kind, sentences[0], in_body):
            sentences = sentences[1:]
        idle = (words_of(s) <= _BOILERPLATE or _REQUEST.match(s) for s in sentences)
        return " ".join(sentences[next((at for at, no in enumerate(idle) if not no), len(text)) :])
    if kind != Kind.SIGNATURE and _ITEM.match(text):
        return "\n".join(p for p in _PARAGRAPH.split(text) if not _ITEM.match(p.lstrip()))
    first, *later = _PARAGRAPH.split(text)
    if kind == Kind.ADVICE and (item := _ITEM.search(first)):
        later.insert(0, first[item.start() :])
    elif in_body:
        lines = _NEW_LINE.split(first)[1:]
        later[:0] = filter(_PROSE.search, lines) if kind == Kind.SIGNATURE else lines
    return "\n".join(paragraph for paragraph in later if not _REQUEST.match(paragraph))


def _is_only_about(kind: Kind, sentence: str, in_body: bool) -> bool:
    """`Comparison: CT of last May.` names a study, but `Comparison: New effusion.` is a finding."""
    if in_body or kind != Kind.COMPARISON:
        return kind == Kind.DETAILS or not in_body
    words = words_of(sentence)
    return 2 * len(words & _BOILERPLATE) > len(words)


def _letters(text: str) -> int:
    return sum(map(str.isalpha, text))
