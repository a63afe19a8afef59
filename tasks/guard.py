"""DVC records a stage's inputs after it has run, so one edited meanwhile would pass for fresh."""

import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from calibrant.errors import InputError
from calibrant.tasks.graph import RECORD, Stage, definitions, templates_digest
from calibrant.tasks.identity import identities, write_identities
from calibrant.tasks.settings import Params
from calibrant.tasks.settings.file import load_params

RUN_PID = "CALIBRANT_RUN_PID"


def refuse_old_graph() -> None:
    taken = json.loads(RECORD.read_bytes())["templates"] if RECORD.exists() else None
    if "identity" not in definitions() or taken not in (None, templates_digest()):
        raise InputError(
            "This workspace is from another version of calibrant. Run `calibrant init .` in it, "
            "which upgrades it and keeps its trained models."
        )


@contextmanager
def steady_inputs(stage: Stage, params: Params) -> Iterator[None]:
    """Fail the stage if anything that it depends on changes under it."""
    name = stage.name

    def snapshot(now: Params, identity: dict[str, Any]) -> dict[str, Any]:
        return {
            **{path: _stamps(Path(path)) for path in stage.deps},
            **stage.values(now),
            "Its input from outside the workspace": identity.pop("inputs", None),
            "Its code": identity,
        }

    # Written anew: a model may only now get its commit, and `dvc repro -s` skips `identity`.
    before = snapshot(params, write_identities(params, [name], ask_hub=True)[name])
    yield
    now = load_params()
    after = snapshot(now, identities(now, [name]).get(name, {}))
    for what in before:
        if before[what] != after[what]:
            raise InputError(f"{what} changed while {name} ran. Nothing was recorded: run again.")


def die_with_parents() -> None:
    """A killed `dvc` leaves its child running, to write over the outputs of the next run."""
    pids = {os.getppid(), int(os.environ.get(RUN_PID, os.getppid()))} - {0}
    parents = [psutil.Process(pid) for pid in pids]

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            while all(parent.status() != psutil.STATUS_ZOMBIE for parent in parents):
                time.sleep(0.2)
        kill_children()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def kill_children() -> None:
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            child.kill()


def _stamps(path: Path) -> list[tuple[Path, int, int]]:
    files = [Path(folder, name) for folder, _, names in os.walk(path) for name in names] or [path]
    stats = ((file, file.stat()) for file in sorted(files) if file.exists())
    return [(file, stat.st_size, stat.st_mtime_ns) for file, stat in stats]
