"""The manual's pages, and the blocks of code in them."""

import re

from .driver import ROOT

PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
_FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)


def blocks(name, *languages):
    """The language and code of each, in the page's order."""
    return [block for block in _FENCED.findall(PAGES[name].read_text()) if block[0] in languages]


def prose(page):
    return _FENCED.sub("", page.read_text())
