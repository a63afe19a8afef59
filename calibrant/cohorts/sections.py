"""The target text of a report: its findings and impression, never its history or indication."""

import functools
import re
import unicodedata

_BANNER = re.compile(r"^[ \t]*FINAL REPORT[ \t]*$", re.MULTILINE)
_NAMES = (
    "Findings?|Impressions?|Conclusions?|Indications?|History|Comparisons?|Technique"
    "|Recommendations?|Notification|Addendum"
)
_HEADER = re.compile(
    # A label that opens a line or a sentence; a known name anywhere; a known name on its own line.
    r"(?:^|(?<=[.!?_] ))[ \t]*+(?=[A-Za-z][A-Za-z ,/&()_-]{0,70}+:)"
    rf"(?![^:]*[a-z] (?:{_NAMES.upper()}):)([^:]+):"
    rf"|\b((?:Clinical |CLINICAL )?(?:{_NAMES}|{_NAMES.upper()})):"
    rf"|^[ \t]*((?i:{_NAMES}))[ \t]*$",
    re.MULTILINE,
)
_LINKS = {"and", "or", "of", "the", "s"}
_FINDINGS = {"finding", "findings", "interpretation", "description"}
_IMPRESSION = {"impression", "impressions", "conclusion", "conclusions", "opinion", "summary"}
_QUALIFIERS = {"final", "radiographic", "radiologic", "imaging", "overall"}
_BEFORE = re.compile(
    r"\b(histor|indicat|reason|clinical|compar|techni|exam|procedure|study|date|time|patient|name"
    r"|mrn|dob|accession|referr|order|question|diagnos|admit|wet|prelim|provisional|pfi|medical)"
)
_AFTER = re.compile(
    r"\b(recomm|notif|addend|comment|attest|sign(ed|ature)|electronic|dictat|communicat"
    r"|radiologist|reported|transcri)"
)
_TITLE_CORE = {"chest", "view", "views", "radiograph", "radiographs", "cxr", "portable", "ap", "pa"}
_TITLE_WORDS = _TITLE_CORE | {
    *("one", "two", "three", "single", "frontal", "lateral", "lat", "upright", "semi", "erect"),
    *("supine", "bedside", "x", "ray", "rays", "film", "films", "at", "on", "hours"),
}


def target_text(report: str, *, bare: bool = False) -> str:
    """Findings, then impression, on one line; "" if the report has neither.

    Text under an exam title such as `CHEST, TWO VIEWS:` stands in for missing findings. With
    `bare`, so does text under no header, unless a history or the like follows it.
    """
    return join_sections(*findings_and_impression(report, bare=bare))


def findings_and_impression(report: str, *, bare: bool = False) -> tuple[str, str]:
    """The two parts of `target_text`, either of which may be ""."""
    # Addenda and wet reads stand above the banner, and may have an impression of their own.
    report = _BANNER.split(report.replace("\r\n", "\n").replace("\r", "\n"))[-1]
    sections: dict[str, list[str]] = {"findings": [], "title": [], "impression": []}
    kind, start = "opening", 0
    for header in _HEADER.finditer(report):
        found = _kind(header[header.lastindex or 0])
        # "CXR:" inside a history, or "Chest:" inside the findings, is no exam title.
        mid_line = header.start() > 0 and report[header.start() - 1] != "\n"
        if found is None or (found == "title" and (mid_line or kind in ("findings", "impression"))):
            continue
        if kind == "opening" and bare and found in ("impression", "after"):
            kind = "title"
        sections.get(kind, []).append(report[start : header.start()])
        kind, start = found, header.end()
        if "addend" in header[0].lower() and (sections["findings"] or sections["impression"]):
            break
    sections.get("title" if kind == "opening" and bare else kind, []).append(report[start:])
    findings, title, impression = (join_sections(*parts) for parts in sections.values())
    return findings or title, impression


def join_sections(*parts: str) -> str:
    """Join the parts that hold a word, on one line."""
    text = " ".join(part for part in parts if any(map(str.isalpha, part)))
    return unicodedata.normalize("NFC", " ".join(text.split()))


@functools.lru_cache(maxsize=4096)
def _kind(label: str) -> str | None:
    """What a label opens; None for one such as `LUNGS:`, which stays inside its section."""
    words = [word for word in re.findall("[a-z]+", label.lower()) if word not in _LINKS]
    named = set(words) - _TITLE_WORDS - _QUALIFIERS
    if named and named <= _FINDINGS | _IMPRESSION:
        return "findings" if named & _FINDINGS else "impression"
    if not named and _TITLE_CORE.intersection(words):
        return "title"
    # A sentence that ends in a colon is told from a header by its length and its first word.
    lead = " ".join(words) if label.isupper() else " ".join(words[:1] * (len(words) <= 4))
    if _AFTER.search(lead):
        return "after"
    return "before" if _BEFORE.search(lead) else None
