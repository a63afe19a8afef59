"""The stages as dvc.yaml declares them, read without DVC, and the package's own copy of it."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from calibrant.errors import InputError
from calibrant.io.code import PACKAGE
from calibrant.tasks.settings import Params

GRAPH = Path("dvc.yaml")
RECORD = Path("workspace.json")  # The profile, and the templates that the workspace has taken.
TEMPLATES = PACKAGE / "templates"
# Made by `init --remote`. A default remote that DVC had before may be no place for patient data.
REMOTE = "calibrant"


@dataclass(frozen=True)
class Stage:
    task: str  # its module
    key: str  # its entry in a `foreach`, or empty
    deps: list[str]
    settings: list[str]  # dotted keys of params.yaml
    outs: list[str]  # with metrics and plots

    @property
    def name(self) -> str:
        return f"{self.task}@{self.key}" if self.key else self.task

    @property
    def groups(self) -> list[str]:
        return sorted({key.partition(".")[0] for key in self.settings} & set(Params.model_fields))

    def values(self, params: Params) -> dict[str, Any]:
        values = params.model_dump(mode="json")
        found = {key: _look_up(values, key) for key in self.settings}
        if self.task == "classifier" and (run := values["sets"]["runs"].get(self.key)):
            del run["shifted"]
            found[f"sets.runs.{self.key}"] = run
        return found


def read_stages(params: Params) -> dict[str, Stage]:
    """Calibrant's stages after `identity`, by DVC's name for them, with `${...}` filled in."""
    values, stages = params.model_dump(mode="json"), {}
    for task, entry in definitions().items():
        if task == "identity" or "calibrant.tasks" not in str(entry.get("do", entry).get("cmd")):
            continue
        if "foreach" not in entry:
            stages[task] = _stage(task, entry, values)
            continue
        for key, item in _look_up(values, entry["foreach"][2:-1]).items():
            stages[f"{task}@{key}"] = _stage(task, entry["do"], values | {"key": key, "item": item})
    return stages


def definitions() -> dict[str, Any]:
    try:
        return _parse(GRAPH.read_bytes())["stages"]
    except (OSError, YAMLError, KeyError, TypeError):
        raise InputError(f"{GRAPH} is missing or damaged: restore it from git.") from None


def templates_digest() -> str:
    files = sorted(TEMPLATES.glob("*.yaml"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


@cache
def _parse(text: bytes) -> Any:
    return YAML(typ="safe").load(text)


def _stage(task: str, entry: Mapping[str, Any], scope: Mapping[str, Any]) -> Stage:
    def listed(*fields: str) -> list[str]:
        items = [item for field in fields for item in entry.get(field, [])]
        names = (item if isinstance(item, str) else next(iter(item)) for item in items)
        return [re.sub(r"\$\{(.+?)}", lambda m: str(_look_up(scope, m[1])), name) for name in names]

    outs = listed("outs", "metrics", "plots")
    return Stage(task, scope.get("key", ""), listed("deps"), listed("params"), outs)


def _look_up(values: Any, dotted: str) -> Any:
    for part in dotted.split("."):
        values = values.get(part) if isinstance(values, Mapping) else None
    return values
