"""The manual's examples run, its commands parse, and its links lead somewhere."""

import re
import shlex
import shutil

import numpy as np
import pytest

from calibrant.cli import parse
from calibrant.workspace.params import change_params, parse_assignments

from .driver import ROOT

PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[name].read_text(), re.M | re.S)


@pytest.mark.parametrize("name", [name for name in PAGES if blocks(name, "python")])
def test_python_examples_run(name, finished, manifest, monkeypatch):
    monkeypatch.chdir(finished.path)
    shutil.copytree(manifest.parent / "demo", "data/demo", dirs_exist_ok=True)
    shutil.copy(next(manifest.parent.glob("*.jpg")), "chest.jpg")
    rng = np.random.default_rng(0)
    labels, scores = rng.integers(5, size=500), rng.random(500)
    given = {  # What the examples take the reader to have.
        "logits": rng.normal(size=(500, 5)) + 2 * np.eye(5)[labels],
        "labels": labels,
        "new_logits": rng.normal(size=(9, 5)),
        "scores": scores,
        "aligned": rng.random(500) < scores,
        "patients": rng.integers(300, size=500),
        "new_scores": rng.random(9),
    }
    namespace = dict(given)
    for block in blocks(name, "python"):
        exec(block, namespace)
    assert namespace.keys() > {*given, "__builtins__"}


@pytest.mark.parametrize("name", [name for name in PAGES if blocks(name, "sh")])
def test_commands_and_their_settings_exist(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "params.yaml", tmp_path)
    for line in "".join(blocks(name, "sh")).replace("\\\n", " ").splitlines():
        for command in line.split("&&"):
            program, *words = shlex.split(command, comments=True) or [""]
            if program.removeprefix(".venv/bin/") == "calibrant":
                change_params(parse_assignments(getattr(parse(words), "set", [])))
            elif program == "python" and words[0].startswith("benchmarks/"):
                assert (ROOT / words[0]).is_file()


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", PAGES[name].read_text()):
        assert (PAGES[name].parent / target).exists(), target
