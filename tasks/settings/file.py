"""Read and write params.yaml as DVC does, and name the key of whatever is wrong in it."""

import io
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.representer import RoundTripRepresenter

from calibrant.errors import InputError
from calibrant.io.atomic import write_whole
from calibrant.limits import NESTING, YAML_VALUES
from calibrant.tasks.settings import Params

PARAMS = Path("params.yaml")


def read_yaml(path: Path) -> Any:
    """The file's content, which keeps its comments for writing back."""
    try:
        text = path.read_text(encoding="utf-8")
        refuse_vast_yaml(text, str(path))
        return _yaml().load(text)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8, which DVC needs: save it as UTF-8.") from None
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        raise InputError(f"{path}, line {line}, is not valid YAML: {error.problem}.") from None
    except YAMLError:
        raise InputError(f"{path} is not valid YAML: it holds control characters.") from None


def refuse_vast_yaml(text: str, name: str) -> None:
    """Measure it from the parser's events, without recursion. An alias counts as what it names."""
    named: dict[str | None, tuple[int, int]] = {}  # by anchor: levels, values
    # For each open list or mapping: its anchor, the values before it, the deepest level in it.
    opened: list[tuple[str | None, int, int]] = []
    values = 0
    for event in YAML().parse(text):
        levels, more = 0, 1
        if isinstance(event, events.CollectionStartEvent):
            opened.append((event.anchor, values, 0))
            named[event.anchor] = NESTING, 0  # inside itself, it is endless
        elif isinstance(event, events.CollectionEndEvent):
            anchor, before, deepest = opened.pop()
            levels, more = deepest - len(opened), 0
            named[anchor] = levels, values - before
        elif isinstance(event, events.AliasEvent):
            levels, more = named.get(event.anchor, (0, 1))
        values, depth = values + more, len(opened) + levels
        if depth > NESTING:
            raise InputError(f"{name} is nested deeper than the limit of {NESTING} levels.")
        if values > YAML_VALUES:
            raise InputError(f"{name} holds more than the limit of {YAML_VALUES:,} values.")
        if opened:
            opened[-1] = (*opened[-1][:2], max(opened[-1][2], depth))


def write_yaml(content: Any, path: Path, header: str = "") -> None:
    write_whole(path, (header and f"# {header}\n") + dump_yaml(content))


def dump_yaml(content: Any) -> str:
    _yaml().dump(content, text := io.StringIO())
    return text.getvalue()


class _SpellsNull(RoundTripRepresenter):
    """A class of our own, or DVC would spell dvc.lock differently in this process."""


_SpellsNull.add_representer(
    type(None), lambda dumper, _: dumper.represent_scalar("tag:yaml.org,2002:null", "null")
)


def _yaml() -> YAML:
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 200
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.Representer = _SpellsNull
    return yaml


def load_params(path: Path = PARAMS) -> Params:
    return validate(read_yaml(path))


def validate(values: Any) -> Params:
    if not isinstance(values, Mapping):
        raise InputError("params.yaml holds no settings.")
    try:
        return Params.model_validate(values)
    except ValidationError as error:
        raise InputError(f"params.yaml: {_describe(values, error.errors())}") from None


def _describe(values: Mapping[str, Any], faults: list[Any]) -> str:
    """The first fault. A mistyped key goes first: it also makes the right key look missing."""
    fault = min(faults, key=lambda fault: fault["type"] != "extra_forbidden")
    key = _key(values, fault["loc"])
    if fault["type"] == "extra_forbidden":
        missing = [_key(values, other["loc"]) for other in faults if other["type"] == "missing"]
        guess = get_close_matches(key.lower(), missing, n=1)
        return f"{key} is not a setting." + (f" Did you mean {guess[0]}?" if guess else "")
    if fault["type"] == "missing":
        return f"{key} is missing."
    cause = fault["msg"].removeprefix("Value error, ").rstrip(".")
    if isinstance(fault["input"], Mapping):
        return f"{key}: {cause}." if key else f"{cause}."
    return f"{key} is {fault['input']!r}: {cause[0].lower()}{cause[1:]}."


def _key(values: Any, location: tuple[str | int, ...]) -> str:
    """The dotted key, less the names of union members that pydantic puts in a location."""
    parts = []
    for depth, part in enumerate(location, 1):
        if isinstance(values, Mapping) and (part in values or depth == len(location)):
            parts.append(str(part))
            values = values.get(part)
    return ".".join(parts)
