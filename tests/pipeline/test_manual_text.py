"""The manual's commands parse, and its links lead somewhere."""

import re
import shlex
import shutil

import pytest

from calibrant.cli import parse
from calibrant.workspace.params import change_params, parse_assignments

from .driver import ROOT
from .manual import PAGES, blocks, prose


def commands(name):
    for language, code in blocks(name, "sh", "console"):
        lines = code.replace("\\\n", " ").splitlines()
        if language == "console":
            lines = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
            assert lines, f"no command begins with '$ ': {code}"
        for line in lines:
            if re.search(r"\bcalibrant |benchmarks/|examples/", line):
                yield from (shlex.split(part, comments=True) for part in line.split("&&"))


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, target):
    path, _, anchor = target.partition("#")
    file = page.parent / path if path else page
    return file.exists() and (not anchor or anchor in anchors(file))


@pytest.mark.parametrize("name", [name for name in PAGES if blocks(name, "sh", "console")])
def test_commands_and_their_settings_exist(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "params.yaml", tmp_path)
    for program, *words in filter(None, commands(name)):
        if program.removeprefix(".venv/bin/") == "calibrant":
            change_params(parse_assignments(getattr(parse(words), "set", [])))
        elif program == "python" and words[0].startswith(("benchmarks/", "examples/")):
            assert (ROOT / words[0]).is_file()


@pytest.mark.parametrize("page", [*PAGES.values(), ROOT / "CHANGELOG.md"], ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))
    assert not [target for target in targets if not leads_somewhere(page, target)]


def test_pages_that_the_code_names_exist():
    files = [file for top in ("calibrant", "flows", "tasks") for file in (ROOT / top).rglob("*.py")]
    named = {page for f in files for page in re.findall(r"docs/[\w-]+\.md[#\w-]*", f.read_text())}
    assert named
    assert not [page for page in named if not leads_somewhere(PAGES["README.md"], page)]


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\(docs/([\w-]+\.md)", prose(PAGES["README.md"]))
    assert {"README.md", *listed} == PAGES.keys()
