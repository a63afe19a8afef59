"""Changes to params.yaml. `--set` writes the file, or the next `dvc repro` would undo it."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ruamel.yaml import YAML, YAMLError

from calibrant.errors import InputError
from calibrant.io.atomic import write_whole
from calibrant.limits import NESTING
from calibrant.tasks.settings import Params
from calibrant.tasks.settings.file import PARAMS, dump_yaml, read_yaml, refuse_vast_yaml, validate


def parse_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    changes = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, such as select.alpha=0.1, not {key}.")
        if key.count(".") >= NESTING:
            raise InputError(f"A key of --set is nested deeper than the limit of {NESTING} levels.")
        try:
            refuse_vast_yaml(text, f"The value given for {key}")
            changes[key.strip()] = YAML(typ="safe").load(text)
        except YAMLError:
            raise InputError(f"The value given for {key} is not valid YAML.") from None
    return changes


def change_params(changes: Mapping[str, Any]) -> Params:
    """Write the changes only if all of params.yaml is then valid."""
    params, text = try_changes(changes)
    if changes:
        write_whole(PARAMS, text)
    return params


def try_changes(changes: Mapping[str, Any]) -> tuple[Params, bytes]:
    """The settings with these changes, and what params.yaml would then hold."""
    params = validate(values := assign(read_yaml(PARAMS), changes))
    return params, _quoted(dump_yaml(values).encode() if changes else PARAMS.read_bytes())


def assign(values: Any, changes: Mapping[str, Any]) -> Any:
    """Make the changes, given by dotted key, in `values`, and return those."""
    for key, value in changes.items():
        *groups, last = key.split(".")
        group = values
        for name in groups:
            group = group.setdefault(name, {}) if isinstance(group, dict) else None
        if not isinstance(group, dict):
            raise InputError(f"{key} is not a setting.")
        group[last] = value
    return values


def quote_dates() -> None:
    """YAML reads a bare 2026-01-31 as a date, and DVC crashes on any date in params.yaml."""
    text = PARAMS.read_bytes()
    quoted = _quoted(text)
    if quoted != text:
        write_whole(PARAMS, quoted)


def _quoted(text: bytes) -> bytes:
    return re.sub(rb"(cutoff:\s+)(\d{4}-\d\d-\d\d(?:[T ]\d[\d:.]*)?)", rb'\1"\2"', text)
