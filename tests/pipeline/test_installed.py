"""The whole demo from an installed package, outside the checkout."""

import json
import os
import re
import site
import subprocess
import sys
from pathlib import Path

import pytest

from calibrant.cohorts.demo.population import Population
from calibrant.cohorts.demo.write import write_demo
from calibrant.models.hub import locate
from calibrant.tasks.settings.file import load_params

from .driver import EVERY_STAGE, ROOT, init


def install(source, folder, env):
    """A new environment, which borrows the dependencies of this one but not its calibrant."""
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    pip = [folder / "bin/python", "-m", "pip", "install", "--quiet", "--no-deps"]
    subprocess.run([*pip, source], check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    # Not activated: only the command is on PATH, as under pipx or systemd.
    (folder / "path").mkdir()
    (folder / "path/calibrant").symlink_to(folder / "bin/calibrant")
    return {**env, "PATH": os.pathsep.join([str(folder / "path"), os.defpath])}


def package_in(venv):
    (package,) = venv.glob("lib/*/site-packages/calibrant")
    files = (file for file in package.rglob("*") if file.is_file() and file.suffix != ".pyc")
    return {file.relative_to(package): file.read_bytes() for file in files}


@pytest.mark.slow
def test_the_demo_runs_from_a_wheel_and_git_installs_the_same(env, tmp_path):
    clone = tmp_path / "clone"
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
    build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", tmp_path]
    subprocess.run([*build, clone], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    installed = install(wheel, tmp_path / "venv", env)
    install(f"git+{clone.as_uri()}", tmp_path / "from-git", env)
    assert package_in(tmp_path / "from-git") == package_in(tmp_path / "venv")

    locate(load_params(ROOT / "params.yaml").nli.model)
    workspace = init(tmp_path / "workspace", installed)
    assert not (workspace / "calibrant").exists()

    assert f"{len(EVERY_STAGE)} stages ran" in workspace.run().text
    assert workspace.git("status", "--porcelain") == "?? dvc.lock\n"
    metrics = json.loads((workspace / "data/metrics/select.json").read_text())
    assert metrics["power"] > 0.3

    write_demo(tmp_path / "inbox", Population(40, seed=1))
    workspace.calibrant("release")
    triaged = workspace.calibrant("triage", tmp_path / "inbox").text
    assert int(re.search(r"(\d+) new studies", triaged)[1]) >= 40
    assert "passed" in workspace.calibrant("audit", tmp_path / "inbox").text
    workspace.calibrant("status")
    assert Path(env["CONNECTIONS"]).read_text() == ""
