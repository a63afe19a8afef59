"""Make a folder a workspace, and connect it to a cohort, a remote or a shared cache."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from calibrant.cohorts.formats.questions import prompt_places
from calibrant.errors import InputError
from calibrant.generators.table import holds_samples
from calibrant.io.artifacts import read_json, write_json
from calibrant.io.atomic import replacing, write_whole
from calibrant.tasks.graph import GRAPH, RECORD, TEMPLATES
from calibrant.tasks.settings.file import PARAMS, read_yaml
from calibrant.workspace import dvc, group_access, templates
from calibrant.workspace.history import commit, git
from calibrant.workspace.params import change_params
from calibrant.workspace.root import UNFINISHED

_IGNORED = {
    ".gitignore": "/dvc_plots/\n",
    "data/.gitignore": "# Artifacts hold patient data: DVC versions them, git never does.\n"
    "*\n!.gitignore\n",
}
_FILES = (".dvc", ".dvcignore", *_IGNORED, "dvc.yaml", "params.yaml", "fingerprints.yaml")


def is_workspace(folder: Path) -> bool:
    graph = folder / GRAPH
    return graph.exists() and b"calibrant.tasks" in graph.read_bytes()


def refuse_to_overwrite(folder: Path) -> None:
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give a new or empty folder.")
    graph = (TEMPLATES / "graph.yaml").read_text(encoding="utf-8")
    outputs = sorted(set(re.findall(r"\bdata/\w+", graph)))  # DVC would delete what is there.
    for name in map(str, (GRAPH, PARAMS, RECORD, "calibrant", *outputs)):
        if (folder / name).exists():
            raise InputError(f"{folder} has a {name} of its own. Give a new or empty folder.")
    if not shutil.which("git"):
        raise InputError("A workspace needs git, which is not on PATH.")


def create(profile: str) -> None:
    """In the current folder, beside whatever else it holds. It goes on from a killed attempt."""
    if not UNFINISHED.exists():
        inside = git("rev-parse", "--show-toplevel", check=False)
        new_git = not inside or bool(git("check-ignore", ".", check=False))
        write_json(
            {"profile": profile, "new_git": new_git, "new_dvc": not Path(".dvc").exists()},
            UNFINISHED,
        )
    begun = read_json(UNFINISHED)
    _clear_leftovers(begun["new_git"])
    if RECORD.exists():
        return
    if begun["new_git"]:
        git("init", "--quiet")
    if begun["new_dvc"]:
        dvc.initialize()
    with dvc.edit_config() as config:
        config["core"].update(analytics=False, check_update=False)
    for name, lines in _IGNORED.items():
        _append_once(Path(name), lines.encode())
    templates.install(begun["profile"])


def connect_cohort(paths: Sequence[Path], questions: pd.DataFrame | None = None) -> None:
    """Through links, so that params.yaml, and with it every hash, is the same on each machine."""
    links = []
    for number, path in enumerate(paths, 1):
        name = Path("data", "cohort" if number == 1 else f"cohort-{number}")
        if name.resolve() != path.resolve():
            if name.exists() and not name.is_symlink():
                raise InputError(f"{name.absolute()} is in the way of a link: move it away.")
            name.unlink(missing_ok=True)
            name.symlink_to(path)
        links.append(name.as_posix())
    change_params(
        {"ingest.cohort": links[0] if len(links) == 1 else links}
        | ({} if questions is None else _generator_for(questions, links[0]))
    )


def _generator_for(questions: pd.DataFrame, link: str) -> dict[str, Any]:
    """The table's own samples, or else the profile's model, asked by the table's column names.

    A generator that the user has chosen stays.
    """
    settings = read_yaml(PARAMS)["generate"]
    if settings["model"] != read_yaml(TEMPLATES / "answers.yaml")["generate"]["model"]:
        return {}
    if holds_samples(questions):
        return {"generate.samples": link, "generate.model": None}
    passage, question = prompt_places(questions)
    prompt = passage + settings["model"]["prompt"].replace("{question}", question)
    return {"generate.model.prompt": prompt}


def connect_remote(url: str) -> None:
    if "://" not in url:
        group_access.create(Path(url))
    with dvc.edit_config() as config:
        # Its other options, such as an endpoint, outlive a change of URL.
        config["remote"].setdefault(dvc.REMOTE, {}).update(url=url, verify=True)
        config["core"].setdefault("remote", dvc.REMOTE)


def connect_shared_cache(folder: Path) -> None:
    group_access.create(folder)
    old = dvc.Cache().folder
    if old.is_dir() and old.resolve() != folder.resolve():
        _share(old, folder)
    with dvc.edit_config() as config:
        config["cache"].update(dir=str(folder), shared="group")


def finish() -> None:
    """`dvc exp run` and `dvc params diff` need a commit. Only a new repository is given one."""
    if not git("rev-parse", "--verify", "--quiet", "HEAD", check=False):
        commit([*_FILES, str(RECORD)], "Create the workspace")
    UNFINISHED.unlink(missing_ok=True)


def _clear_leftovers(new_git: bool) -> None:
    """Half-written files, and the locks of a killed git in a repository that is init's own."""
    for path in (*map(Path, _FILES), dvc.CONFIG, RECORD, UNFINISHED):
        for partial in path.parent.glob(f".{'[0-9a-f]' * 8}.{path.name}"):  # from `replacing`
            partial.unlink()
    if new_git:
        for lock in Path(".git").rglob("*.lock"):
            lock.unlink()


def _append_once(path: Path, lines: bytes) -> None:
    old = path.read_bytes() if path.exists() else b""
    if lines not in old:
        write_whole(path, old + b"\n" + lines if old else lines)


def _share(old: Path, new: Path) -> None:
    """Bring earlier results along, or they would be computed again."""
    for source in sorted(filter(Path.is_file, old.rglob("*"))):
        if not (target := new / source.relative_to(old)).exists():
            group_access.make_folder(new, target.parent)
            with replacing(target) as partial:
                shutil.copyfile(source, partial)
                partial.chmod(0o444)
