"""A workspace's dvc.yaml and params.yaml: first copies from the package, and later upgrades."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from calibrant.io.artifacts import read_json, write_json
from calibrant.io.atomic import replacing
from calibrant.progress import log
from calibrant.tasks.graph import GRAPH, RECORD, TEMPLATES, templates_digest
from calibrant.tasks.settings.file import PARAMS, read_yaml, write_yaml

# Its entries are the user's own, named by them, so no template has a say below it.
_USERS_OWN = "runs"


def install(profile: str) -> None:
    write_yaml(_profile(profile), PARAMS)
    _copy_graph()
    _record(profile)


def installed_profile() -> str:
    return read_json(RECORD)["profile"] if RECORD.exists() else "demo"


def upgrade() -> None:
    """After a change of package: take its graph, and add the settings that are new."""
    if not RECORD.exists():  # A checkout of calibrant, whose own files are the templates.
        return
    record = read_json(RECORD)
    if record["templates"] == templates_digest():
        return
    values = read_yaml(PARAMS)
    if added := _add_missing(values, _profile(record["profile"])):
        write_yaml(values, PARAMS)
        log.info("New settings were added to params.yaml: %s.", ", ".join(added))
    if _digest(GRAPH) != _digest(TEMPLATES / "graph.yaml"):
        if _digest(GRAPH) != record["graph"]:
            kept = Path(f"dvc.yaml.{_digest(GRAPH)[:8]}.edited")
            kept.write_bytes(GRAPH.read_bytes())
            log.warning("Your edits to dvc.yaml are kept in %s: make them again.", kept)
        _copy_graph()
        log.info("dvc.yaml now holds the graph of this version of calibrant.")
    _record(record["profile"])


def _profile(name: str) -> Any:
    values = read_yaml(TEMPLATES / "demo.yaml")
    if name != "demo":
        _override(values, read_yaml(TEMPLATES / f"{name}.yaml"))
    return values


def _override(values: Any, changes: Mapping[str, Any]) -> None:
    for key, change in changes.items():
        if isinstance(change, Mapping) and isinstance(values.get(key), Mapping):
            _override(values[key], change)
        else:
            values[key] = change


def _add_missing(values: Any, template: Mapping[str, Any]) -> list[str]:
    added = []
    for key, default in template.items():
        if key not in values:
            values[key] = default
            added.append(key)
        elif (
            key != _USERS_OWN and isinstance(default, Mapping) and isinstance(values[key], Mapping)
        ):
            added += [f"{key}.{inner}" for inner in _add_missing(values[key], default)]
    return added


def _copy_graph() -> None:
    with replacing(GRAPH) as partial:
        partial.write_bytes((TEMPLATES / "graph.yaml").read_bytes())


def _record(profile: str) -> None:
    templates = templates_digest()
    with replacing(RECORD) as partial:
        write_json({"profile": profile, "templates": templates, "graph": _digest(GRAPH)}, partial)


def _digest(*files: Path) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
