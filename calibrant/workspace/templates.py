"""A workspace's dvc.yaml and params.yaml: first copies from the package, and later upgrades."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from calibrant.errors import InputError
from calibrant.io.artifacts import read_json, write_json
from calibrant.io.atomic import write_whole
from calibrant.io.hashes import hash_file
from calibrant.progress import log
from calibrant.tasks import kept
from calibrant.tasks.graph import GRAPH, RECORD, TEMPLATES, Stage, read_stages, templates_digest
from calibrant.tasks.identity import runs_network
from calibrant.tasks.settings import Params
from calibrant.tasks.settings.file import PARAMS, read_yaml, validate, write_yaml
from calibrant.workspace.history import git
from calibrant.workspace.params import assign

_LOCK = Path("dvc.lock")
# What stands below these is the user's own choice, so no template has a say there.
_USERS_OWN = ("runs", "model", "rule")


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
    if (link := Path("calibrant")).is_symlink():  # Stages once depended on the files behind it.
        link.unlink()
    record = read_json(RECORD)
    if record["templates"] == templates_digest():
        return
    values = read_yaml(PARAMS)
    if added := _add_missing(values, _profile(record["profile"])):
        write_yaml(values, PARAMS)
        log.info("New settings were added to params.yaml: %s.", ", ".join(added))
    if hash_file(GRAPH) != hash_file(TEMPLATES / "graph.yaml"):
        if hash_file(GRAPH) != record["graph"]:
            edited = Path(f"dvc.yaml.{hash_file(GRAPH)[:8]}.edited")
            edited.write_bytes(GRAPH.read_bytes())
            log.warning("Your edits to dvc.yaml are kept in %s: make them again.", edited)
        _copy_graph()
        log.info("dvc.yaml now holds the graph of this version of calibrant.")
    _keep_trained_models(record["profile"])
    _record(record["profile"])


def _keep_trained_models(profile: str) -> None:
    """Point to each model that dvc.lock has from before stages had identities."""
    text = _LOCK.read_bytes() if _LOCK.exists() else git("show", f"HEAD:./{_LOCK}", check=False)
    for name, entry in (YAML(typ="safe").load(text) or {}).get("stages", {}).items():
        if not name.startswith(("finetune", "labeler", "logits@")) or "data/identity" in str(entry):
            continue
        then = assign(_profile(profile), entry["params"]["params.yaml"])
        _add_missing(then, _profile(profile))
        try:
            params = validate(then)
        except InputError:  # Settings that are now refused can't ask for this model either.
            continue
        stage = read_stages(params).get(name.replace("logits@", "classifier@"))
        if stage and _has_trained(stage, params):
            _point_to(stage, entry, stage.values(params))


def _has_trained(stage: Stage, params: Params) -> bool:
    if stage.task == "finetune":
        return not params.outside_generator
    if stage.task == "labeler":
        return params.labeler.weights == "train"
    if not runs_network(params, stage):
        return False
    # Images that have changed since may have moved from training to the held-out side.
    data = Path(params.sets.runs[stage.key].data)
    return f'"{data}": "modified"' not in kept.dvc("status", "--json", f"logits@{stage.key}")


def _point_to(stage: Stage, entry: Mapping[str, Any], settings: dict[str, Any]) -> None:
    """With the training studies, which say whom the model must never be calibrated on."""
    files = [*entry["outs"], *(dep for dep in entry["deps"] if "data/holdout/" in dep["path"])]
    copies = {Path(file["path"]): kept.old_copy(stage, file["path"]) for file in files}
    outs = [{**file, "path": f"../{copies[Path(file['path'])]}"} for file in files]
    pointer = kept.pointer(stage)
    header = f"The model that {stage.name} made before an upgrade. Delete this file to train anew."
    write_yaml({"outs": outs, "meta": {"settings": settings}}, pointer, header)
    git("add", "--", str(pointer), check=False)  # DVC's experiments copy only what git tracks.
    if not kept.dvc("checkout", "--force", pointer):  # Then the workspace may have the only copy.
        for path, copy in copies.items():
            if path.exists():
                kept.copy_out(path, copy)
        kept.dvc("commit", pointer)  # It refuses files that aren't those recorded.
    log.info("%s points to the model that %s has trained: commit it.", pointer, stage.name)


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
            key not in _USERS_OWN
            and isinstance(default, Mapping)
            and isinstance(values[key], Mapping)
        ):
            added += [f"{key}.{inner}" for inner in _add_missing(values[key], default)]
    return added


def _copy_graph() -> None:
    write_whole(GRAPH, (TEMPLATES / "graph.yaml").read_bytes())


def _record(profile: str) -> None:
    templates = templates_digest()
    write_json({"profile": profile, "templates": templates, "graph": hash_file(GRAPH)}, RECORD)
