"""Each page's shell and Python examples run, in order, on small generated data."""

import os
import shutil
from pathlib import Path

import pytest

from calibrant import read_cohort

from . import readers_files
from .driver import Workspace
from .manual import PAGES, blocks

# Their examples start with a live release. All others start in a finished run.
LIVE = {"audit.md", "image-gate.md", "review.md", "ruling-out.md", "schedules.md"}
# The real command, except that each new workspace then gets small models.
PRELUDE = """
set -euo pipefail
calibrant() {
    command calibrant "$@"
    if [[ $1 == init ]]; then python "$SHRINK" "$SMALL" "$2"; fi
}
"""


def examples(name):
    """All but the installation, which test_installed.py covers."""
    return [block for block in blocks(name, "sh", "python") if "-m venv" not in block[1]]


def cases():
    for name in PAGES:
        if languages := {language for language, _ in examples(name)}:
            yield pytest.param(name, marks=[pytest.mark.slow] * ("sh" in languages))


@pytest.fixture(scope="session")
def beside(tmp_path_factory, manifest):
    """What lies beside the reader's workspace."""
    folder = tmp_path_factory.mktemp("beside")
    (folder / "cohort").symlink_to(manifest.parent)
    readers_files.write_new_studies(folder, tmp_path_factory.mktemp("april"))
    readers_files.write_questions(folder)
    return folder


@pytest.fixture(scope="session")
def released(first_run, tmp_path_factory):
    workspace = first_run[0].copy(tmp_path_factory.mktemp("released") / "workspace")
    workspace.calibrant("release")
    return workspace


@pytest.fixture
def workspace(name, request, first_run, beside, manifest, tmp_path):
    start = request.getfixturevalue("released") if name in LIVE else first_run[0]
    workspace = start.copy(tmp_path / "workspace")
    workspace.env |= {
        "SHRINK": str(Path(__file__).with_name("shrink.py")),
        "SMALL": str(first_run[0].path),
    }
    for file in beside.iterdir():
        (tmp_path / file.name).symlink_to(file)
    readers_files.write_arrays(workspace.path)
    shutil.copy(min(manifest.parent.glob("*.jpg")), workspace / "chest.jpg")
    if name == "openi.md":  # It starts with the download, in a folder of its own.
        readers_files.write_openi(tmp_path / "downloads", read_cohort(manifest.parent / "demo"))
        return Workspace(tmp_path / "downloads", workspace.env)
    return workspace


@pytest.mark.parametrize("name", list(cases()))
def test_the_examples_run(name, workspace, nli_model, tmp_path, monkeypatch):
    monkeypatch.chdir(workspace.path)
    namespace, last_folder = readers_files.arrays(), tmp_path / "last-folder"
    for language, code in examples(name):
        code = code.replace("cross-encoder/nli-deberta-v3-xsmall", str(nli_model))
        if language == "python":
            exec(compile(code, name, "exec"), namespace)
        else:
            script = f"{PRELUDE}{code}\npwd > '{last_folder}'"
            print(code, Workspace(Path.cwd(), workspace.env).call("bash", "-c", script).text)
            os.chdir(last_folder.read_text().strip())
