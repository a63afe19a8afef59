"""Drive a workspace as a user does: through the real commands, in processes of their own."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from ruamel.yaml import YAML

from calibrant.io.code import PACKAGE

ROOT = Path(__file__).parents[2]
MARKER = "zqmarker"
# The demo's, but for `identity`, which is no work. Its one run of the sets flow is `digits`.
EVERY_STAGE = {
    f"{name}@digits" if "foreach" in stage else name
    for name, stage in YAML(typ="safe").load(ROOT / "dvc.yaml")["stages"].items()
} - {"identity"}

# Every Python process refuses, and notes, any look-up or connection beyond loopback.
WATCHER = """
import atexit, gc, os, sys

gc.set_threshold(100_000)  # DVC then starts in half the time.
atexit.register(gc.freeze)

def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host not in (None, "127.0.0.1", b"127.0.0.1", "localhost", b"localhost", "::1"):
        with open(os.environ["CONNECTIONS"], "a") as file:
            print(host, sys.argv, file=file)
        raise OSError("beyond loopback")

sys.addaudithook(watch)
"""


def furnish(folder):
    """With the files that `environment` points to."""
    (folder / "sitecustomize.py").write_text(WATCHER)
    (folder / "connections").touch()
    (folder / "gitconfig").write_text("[user]\nname = test\nemail = test@example.org\n")


def environment(folder):
    """No settings of the person who runs the tests, a record of connections, and one of output."""
    ours = ("PREFECT_", "DVC_", "CALIBRANT_", "GIT_", "AWS_", "DO_NOT_TRACK")
    return {
        **{name: value for name, value in os.environ.items() if not name.startswith(ours)},
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")])),
        "CONNECTIONS": str(folder / "connections"),
        "TRANSCRIPT": str(folder / "transcript"),
        "GIT_CONFIG_GLOBAL": str(folder / "gitconfig"),
    }


@dataclass
class Outcome:
    code: int
    text: str

    def stages(self, state):
        return set(re.findall(rf"^(\S+): {state}\b", self.text, re.MULTILINE))

    @property
    def ran(self):
        """The stages whose command ran, under `calibrant run` or under DVC."""
        by_dvc = set(re.findall(r"^> .*tasks (\S+)", self.text, re.M)) - {"identity"}
        return self.stages("Running") | by_dvc


@dataclass
class Workspace:
    path: Path
    env: dict
    prefix: list = field(default_factory=list)

    def __truediv__(self, name):
        return self.path / name

    def start(self, *command):
        return subprocess.Popen(
            [*self.prefix, *map(str, command)],
            cwd=self.path,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def finish(self, process, fails=False):
        with process:
            outcome = Outcome(0, process.stdout.read())
        outcome.code = process.returncode
        with Path(self.env["TRANSCRIPT"]).open("a") as transcript:
            transcript.write(outcome.text)
        assert bool(outcome.code) == fails, outcome.text
        assert "Traceback" not in outcome.text, outcome.text
        return outcome

    def call(self, *command, fails=False):
        return self.finish(self.start(*command), fails)

    def calibrant(self, *arguments, fails=False):
        return self.call("calibrant", *arguments, fails=fails)

    def run(self, *arguments, fails=False, settings=None):
        sets = [f"--set={key}={value}" for key, value in (settings or {}).items()]
        return self.calibrant("run", *arguments, *sets, fails=fails)

    def dvc(self, *arguments, fails=False):
        return self.call("dvc", *arguments, fails=fails)

    def is_up_to_date(self):
        return json.loads(self.dvc("status", "--json").text) == {"identity": ["always changed"]}

    def git(self, *arguments):
        return self.call("git", *arguments).text

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", "Run")
        return self.git("rev-parse", "HEAD").strip()

    def set(self, changes):
        """As an editor would."""
        yaml = YAML()
        values = yaml.load(self / "params.yaml")
        for key, value in changes.items():
            *groups, last = key.split(".")
            group = values
            for name in groups:
                group = group[name]
            group[last] = value
        yaml.dump(values, self / "params.yaml")

    def outputs(self):
        """The hash of every output, as dvc.lock records it."""
        stages = YAML(typ="safe").load(self / "dvc.lock")["stages"].values()
        return {out["path"]: out["md5"] for stage in stages for out in stage["outs"]}

    def copy(self, path):
        shutil.copytree(self.path, path, symlinks=True)
        return Workspace(path, dict(self.env))

    def clone(self, path):
        self.git("clone", "--quiet", self.path, path)
        return Workspace(path, dict(self.env))

    def use_own_package(self, folder):
        """A copy of the package to edit, which this workspace then runs."""
        package = folder / "calibrant"
        shutil.copytree(PACKAGE, package)
        self.env["PYTHONPATH"] = f"{folder}{os.pathsep}{self.env['PYTHONPATH']}"
        return package


def init(path, env, *arguments):
    Workspace(path.parent, env).calibrant("init", path, *arguments)
    return Workspace(path, dict(env))
