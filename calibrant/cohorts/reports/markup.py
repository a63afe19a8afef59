"""A report's plain text, from the HTML or HL7 that it may come in."""

import html
import re

_BLOCKS = "p|div|h[1-6]|table|ul|ol|dl|pre|section|title|hr"
_HTML = re.compile(
    rf"</?(?:{_BLOCKS}|html|body|br|li|tr|td|b|i|u|em|strong|span|font)(?:\s[^<>]*+)?/?>", re.I
)
_NEW_PARAGRAPH = re.compile(rf"(?=</?(?:{_BLOCKS})\b)", re.I)
_NEW_LINE = re.compile(r"(?=<(?:br|li|tr|td|th|dt|dd)\b)", re.I)
_OBSERVATION = re.compile(r"^OBX\|(?:[^|\n]*+\|){4}([^|\n]*)", re.MULTILINE)
# HL7 repeats a field with ~, which before a number means "about".
_HL7_BREAK = re.compile(r"\\(?:\.br|\.sp ?\d*|X0D0A|X0D|X0A)\\|~(?! ?\.?\d)|~(?=\d+[.)] )", re.I)
_HL7_ESCAPE = re.compile(r"\\([FSTREHN])\\")
_ESCAPED = {"F": "|", "S": "^", "T": "&", "R": "~", "E": "\\", "H": "", "N": ""}


def plain_text(report: str) -> str:
    """The text, with a line feed for each line break and a blank line between paragraphs."""
    text = "\n".join(report.replace("\xa0", " ").splitlines())
    if observations := _OBSERVATION.findall(text):
        text = "\n".join(observations)
    text = _HL7_ESCAPE.sub(lambda escape: _ESCAPED[escape[1]], _HL7_BREAK.sub("\n", text))
    if not _HTML.search(text):
        return html.unescape(text).replace("\xa0", " ") if re.search(r"&#?\w+;", text) else text
    from bs4 import BeautifulSoup

    text = re.sub(r"\n(?=<br)|(?:(?<=<br>)|(?<=<br/>)|(?<=<br />))\n", "", text, flags=re.I)
    page = BeautifulSoup(_NEW_LINE.sub("\n", _NEW_PARAGRAPH.sub("\n\n", text)), "html.parser")
    if page.title:
        page.title.decompose()
    return page.get_text().replace("\xa0", " ")
