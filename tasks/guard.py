"""DVC records a stage's inputs after it has run, so one edited meanwhile would pass for fresh."""

import os
import re
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
from ruamel.yaml import YAML

from calibrant.errors import InputError
from calibrant.tasks.settings import Params
from calibrant.tasks.settings.file import PARAMS, read_yaml, validate
from calibrant.tasks.sources import record_fingerprints

RUN_PID = "CALIBRANT_RUN_PID"


@contextmanager
def steady_inputs(stage: str) -> Iterator[Params]:
    """Give the stage its params, and fail it if anything that it depends on changes under it."""
    name, _, key = stage.partition("@")
    definition = YAML(typ="safe").load(Path("dvc.yaml"))["stages"][name]
    values = read_yaml(PARAMS)
    params = validate(values)

    def snapshot(values: Mapping[str, Any]) -> dict[str, Any]:
        paths, keys = _dependencies(definition, key, values)
        return {
            **{path: _stamps(Path(path)) for path in paths},
            **{dotted: _look_up(values, dotted) for dotted in keys},
            "Its input from outside the workspace": record_fingerprints(
                params, [stage], ask_hub=True
            ),
        }

    before = snapshot(values)
    yield params
    after = snapshot(read_yaml(PARAMS))
    for what in before:
        if before[what] != after.get(what):
            raise InputError(f"{what} changed while {stage} ran. Nothing was recorded: run again.")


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


def _dependencies(
    definition: Mapping[str, Any], key: str, values: Mapping[str, Any]
) -> tuple[list[str], list[str]]:
    """The stage's paths and its keys in params.yaml, with dvc.yaml's `${...}` filled in."""
    scope = dict(values)
    if key:
        scope |= {"key": key, "item": _look_up(values, f"{definition['foreach'][2:-1]}.{key}")}
        definition = definition["do"]

    def fill(text: str) -> str:
        return re.sub(r"\$\{(.+?)}", lambda match: str(_look_up(scope, match[1])), text)

    keys = [fill(entry) for entry in definition.get("params", []) if isinstance(entry, str)]
    return [fill(path) for path in definition.get("deps", [])], keys


def _look_up(values: Any, dotted: str) -> Any:
    for part in dotted.split("."):
        values = values.get(part) if isinstance(values, Mapping) else None
    return values


def _stamps(path: Path) -> list[tuple[Path, int, int]]:
    files = [Path(folder, name) for folder, _, names in os.walk(path) for name in names] or [path]
    stats = ((file, file.stat()) for file in sorted(files) if file.exists())
    return [(file, stat.st_size, stat.st_mtime_ns) for file, stat in stats]
