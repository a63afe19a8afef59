"""`init` is killed at its nth change to the disk, and run again without its profile."""

import json
import sys

import pytest

from .driver import Workspace

# Forks, since importing DVC takes longer than `init` does.
KILLS = """
import itertools, os, pathlib, signal, sys
import calibrant.cohorts.read, calibrant.workspace.create
from calibrant.cli import main

def init(*arguments, changes=-1):
    if child := os.fork():
        return os.waitpid(child, 0)[1]
    counter = itertools.count()

    def watch(event, details):
        writes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
        if writes or event in ("os.mkdir", "os.rename", "os.remove", "subprocess.Popen"):
            if next(counter) == changes:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    os._exit(main(["init", *arguments]))

for changes in itertools.count(0, int(sys.argv[1])):
    folder = pathlib.Path(f"killed-{changes}")
    arguments = [str(folder), "--remote", f"remote-{changes}"]
    status = init(*arguments, "--profile", "paper", changes=changes)
    if status == 0:
        break
    assert status == signal.SIGKILL
    if not (folder / ".calibrant-init").exists():
        arguments += ["--profile", "paper"]
    elif (folder / ".git").exists():
        (folder / ".git/index.lock").touch()  # as a killed git leaves it
    assert init(*arguments) == 0, changes
"""


@pytest.mark.slow
def test_running_it_again_finishes_the_job(env, tmp_path):
    Workspace(tmp_path, env).call(sys.executable, "-c", KILLS, 13)
    folders = list(tmp_path.glob("killed-*"))
    assert len(folders) > 4
    for folder in folders:
        workspace = Workspace(folder, env)
        assert json.loads((folder / "workspace.json").read_text())["profile"] == "paper"
        assert "openai-community/gpt2" in workspace.git("show", "HEAD:params.yaml")
        config = workspace.git("show", "HEAD:.dvc/config").lower()
        assert "analytics = false" in config
        assert "remote-" in config
        assert (folder / ".gitignore").read_text().count("/dvc_plots/") == 1
        assert workspace.git("status", "--porcelain") == "", folder
