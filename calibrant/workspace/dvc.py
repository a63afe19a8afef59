"""The graph as DVC sees it: each flow's stages in order, and what has changed for each."""

import hashlib
import json
import logging
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import networkx
from dvc.exceptions import DvcException
from dvc.repo import Repo, lock_repo
from dvc.stage.cache import _can_hash, _get_stage_hash
from dvc_data.hashfile.hash_info import HashInfo
from dvc_objects.fs.generic import copy
from dvc_objects.fs.utils import as_atomic, umask

from calibrant.errors import InputError
from calibrant.progress import log
from calibrant.tasks.guard import RUN_PID, kill_children
from calibrant.workspace import group_access

# A flow is these stages and everything that they depend on.
FLOWS = {"reports": ("report",), "sets": ("digits", "sets_report")}

# Made by `init --remote`. A default remote that DVC had before may be no place for patient data.
REMOTE = "calibrant"

logging.getLogger("dvc").setLevel(logging.CRITICAL)

_ONE_THREAD = threading.Lock()
_NEVER_RUN, _SOURCES = "has not run yet", "its code or outside input"


@dataclass(frozen=True)
class Stage:
    name: str
    upstream: tuple[str, ...]
    runs_network: bool
    fresh: bool  # It, and all that is upstream, matches dvc.lock, with its outputs in place.
    reasons: tuple[str, ...]  # Why dvc.lock's result won't do. Empty if it only needs fetching.
    missing: tuple[str, ...]  # Dependencies that are absent, and that no stage makes.
    outputs: tuple[str, ...]

    @property
    def has_new_sources(self) -> bool:
        return bool({_NEVER_RUN, f"{_SOURCES} changed"}.intersection(self.reasons))


@contextmanager
def open_repo() -> Iterator[Repo]:
    """A new Repo each time: one can't be shared between threads, and goes stale as stages end."""
    try:
        with _ONE_THREAD, Repo(_wait_for_lock=True) as repo, lock_repo(repo):
            yield repo
    except DvcException as error:
        raise InputError(f"DVC: {error}") from None


def read_flows(names: list[str]) -> dict[str, list[Stage]]:
    with open_repo() as repo:
        graph = repo.index.graph.copy()  # Edges point upstream.
        graph.remove_nodes_from([node for node in graph if node.addressing == "identity"])
        stages: dict[Any, Stage] = {}

        def describe(node: Any) -> Stage:
            if node not in stages:
                upstream = [describe(parent) for parent in graph.successors(node)]
                stages[node] = _describe(node, upstream, repo.index.outs)
            return stages[node]

        flows = {}
        for name in names:
            ends = [node for node in graph if node.addressing in FLOWS[name]]
            nodes = [node for end in ends for node in networkx.dfs_postorder_nodes(graph, end)]
            flows[name] = [describe(node) for node in dict.fromkeys(nodes)]
        return flows


def _describe(node: Any, upstream: list[Stage], outs: Any) -> Stage:
    made = [out.fs_path for out in outs]
    absent = [
        dep
        for dep in node.deps
        if not dep.exists and not any(dep.fs.overlaps(dep.fs_path, path) for path in made)
    ]
    reasons = _changes(node) or [f"follows {stage.name}" for stage in upstream if stage.reasons][:1]
    return Stage(
        name=node.addressing,
        upstream=tuple(stage.name for stage in upstream),
        runs_network=any("compute.precision" in getattr(dep, "params", ()) for dep in node.deps),
        fresh=not reasons and all(stage.fresh for stage in upstream) and not node.changed(),
        reasons=tuple(reasons),
        missing=tuple(dep.def_path for dep in absent),
        outputs=tuple(out.fs_path for out in node.outs if not node.is_data_source),
    )


def _changes(node: Any) -> list[str]:
    if not all(out.hash_info for out in node.outs):
        return [_NEVER_RUN]
    changed = ["its command"] if node.changed_stage() else []
    for dep in node.deps:
        for path, status in dep.status().items():
            if path.startswith("data/identity/"):
                changed.append(_SOURCES)
            elif isinstance(status, dict):
                changed += _changed_keys(dep.hash_info.value or {}, dep.read_params()) or status
            elif status != "deleted":
                changed.append(path)
    if not changed and REMOTE not in node.repo.config["remote"] and not node.outs_cached():
        return ["its result is not in the cache"]
    return [f"{what} changed" for what in changed]


def _changed_keys(old: dict[str, Any], new: dict[str, Any], prefix: str = "") -> list[str]:
    keys = []
    for key in {**old, **new}:
        if isinstance(old.get(key), dict) and isinstance(new.get(key), dict):
            keys += _changed_keys(old[key], new[key], f"{prefix}{key}.")
        elif key not in old or key not in new or old[key] != new[key]:
            keys.append(prefix + key)
    return keys


class Cache:
    """DVC's cache and the team's remote, for one run. A remote that fails is not asked again."""

    def __init__(self) -> None:
        self.remote_down = False
        self._damaged_on_remote: set[str] = set()
        with open_repo() as repo:
            self.has_remote = REMOTE in repo.config["remote"]
            is_shared = bool(repo.config["cache"].get("shared"))
            self._shared = Path(repo.cache.local_cache_dir) if is_shared else None
        self._remote_folder: Path | None = None
        if self._shared and self._shared.is_dir():
            group_access.mend(self._shared)

    def learn_runs(self) -> None:
        """Copy the remote's run cache: which inputs gave which outputs, for every teammate."""
        with self._remote() as repo:
            if repo:
                _copy_new_runs(_remote_runs(repo), repo.cache.legacy, self._shared)

    def fetch(self, stage: str) -> bool:
        """Whether the result for the stage's present inputs is now in the cache, undamaged."""
        with open_repo() as repo:
            known = _known_result(repo, repo.stage.get_target(stage))
            if known is None:
                return False
            cache = repo.cache.local
        hashes = [out.hash_info.value for out in known.outs]
        if not (
            self._obtain(cache, hashes, stage) and self._obtain(cache, _files(cache, hashes), stage)
        ):
            return False
        if known.is_data_source and not any(out.exists for out in known.outs):
            with open_repo() as repo:
                repo.checkout(stage)
        return True

    def publish(self, stages: Iterable[str]) -> None:
        """Send the stages' outputs to the remote, and then the run cache that points to them."""
        if not self.has_remote:
            return
        wanted = set(stages)
        with open_repo() as repo:
            outs = [out for out in repo.index.outs if out.stage.addressing in wanted]
        hashes = [out.hash_info.value for out in outs if out.hash_info]
        with self._remote() as repo:
            if not repo:
                return
            cache, remote = repo.cache.local, repo.cloud.get_remote_odb(REMOTE)
            hashes += _files(cache, hashes)
            if team := self._remote_folder:  # DVC would make these with the user's umask.
                for oid in hashes:
                    group_access.make_folder(team, Path(remote.oid_to_path(oid)).parent)
            for oid in self._damaged_on_remote.intersection(hashes):
                _put(cache, cache.oid_to_path(oid), remote, remote.oid_to_path(oid), team)
                self._damaged_on_remote.discard(oid)
            if repo.cloud.push([HashInfo("md5", oid) for oid in hashes], remote=REMOTE).failed:
                raise ConnectionError
            _copy_new_runs(repo.cache.legacy, _remote_runs(repo), team)

    def _obtain(self, cache: Any, hashes: list[str], stage: str) -> bool:
        lacking = _lacking(cache, hashes, stage)
        if lacking:
            with self._remote() as repo:
                if repo:
                    repo.cloud.pull([HashInfo("md5", oid) for oid in lacking], remote=REMOTE)
                    lacking = _lacking(cache, lacking, stage)
                    if damaged := lacking and list(
                        repo.cloud.get_remote_odb(REMOTE).oids_exist(lacking)
                    ):
                        self._damaged_on_remote.update(damaged)
                        log.warning("The remote's copy of an output of %s is damaged.", stage)
        return not lacking

    @contextmanager
    def _remote(self) -> Iterator[Any]:
        """A Repo to reach the remote through, or None. Transfers don't hold DVC's lock."""
        if self.remote_down or not self.has_remote:
            yield None
            return
        with open_repo() as repo:
            pass
        try:
            remote = repo.cloud.get_remote(REMOTE)
            # DVC would make the folder of an unmounted share anew, on the local disk.
            if remote.fs.protocol == "local" and not Path(remote.path).is_dir():
                raise FileNotFoundError
            if remote.fs.protocol == "local" and not self._remote_folder:
                self._remote_folder = Path(remote.path)
                group_access.mend(self._remote_folder)
        except Exception as error:
            self._give_up(error)
            yield None
            return
        try:
            yield repo
        except Exception as error:  # Each kind of remote has errors of its own.
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        self.remote_down = True
        log.warning(
            "The remote can't be used (%s; `dvc status --cloud` says more). Results stay in the "
            "local cache, and the next run pushes them.",
            type(error).__name__,
        )


def _known_result(repo: Any, stage: Any) -> Any:
    """The stage with its outputs' hashes, from dvc.lock or else the run cache, as DVC picks it."""
    if not stage.changed_stage() and not stage.changed_deps():
        return stage if all(out.hash_info for out in stage.outs) else None
    if not all(dep.exists for dep in stage.deps) or not _can_hash(stage):
        return None
    stage.save_deps()
    # A crash can leave half an entry, or an empty folder, on which DVC would fail ever after.
    folder = Path(repo.stage_cache._get_cache_dir(_get_stage_hash(stage)))
    for partial in folder.glob("*.tmp"):
        partial.unlink(missing_ok=True)
    while folder.is_dir():
        if not any(folder.iterdir()):
            folder.rmdir()
        elif entry := repo.stage_cache._load(stage):  # It deletes one that it can't read.
            return repo.stage_cache._create_stage(entry, wdir=stage.wdir)
    return None


def _files(cache: Any, hashes: list[str]) -> list[str]:
    """The hashes of the files in those outputs that are folders."""
    listings = (Path(cache.oid_to_path(oid)) for oid in hashes if oid.endswith(".dir"))
    return [file["md5"] for listing in listings for file in json.loads(listing.read_bytes())]


def _lacking(cache: Any, hashes: Iterable[str], stage: str) -> list[str]:
    """Those not in the cache. One whose content doesn't match its name is thrown out of it."""
    lacking = []
    for oid in dict.fromkeys(hashes):
        path = Path(cache.oid_to_path(oid))
        if path.exists():
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False))
            if digest.hexdigest() == oid.removesuffix(".dir"):
                continue
            log.warning("A cached output of %s is damaged, and is thrown away.", stage)
            path.unlink()
        lacking.append(oid)
    return lacking


def _remote_runs(repo: Any) -> Any:
    return repo.cloud.get_remote_odb(REMOTE, hash_name="md5-dos2unix")


def _copy_new_runs(source: Any, target: Any, team: Path | None) -> None:
    def entries(store: Any) -> set[tuple[str, ...]]:
        runs = store.fs.join(store.path, "runs")
        paths = store.fs.find(runs) if store.fs.exists(runs) else []
        return {store.fs.parts(path)[-4:] for path in paths if not path.endswith(".tmp")}

    for entry in sorted(entries(source) - entries(target)):
        destination = target.fs.join(target.path, *entry)
        _put(source, source.fs.join(source.path, *entry), target, destination, team)


def _put(source: Any, path: str, target: Any, destination: str, team: Path | None) -> None:
    """Copy between stores. `team` is the target's root, if that is a folder that others use."""
    if not team:
        target.makedirs(target.fs.parent(destination))
        copy(source.fs, path, target.fs, destination)
        return
    group_access.make_folder(team, Path(destination).parent)
    with as_atomic(target.fs, destination) as partial:
        copy(source.fs, path, target.fs, partial)
        target.protect(partial)


# The stage has given the cause by then, and this remark of DVC's would only bury it.
_STAGE_FAILED = re.compile(r"failed to run: .*, exited with (-?\d+)")

_stopping = threading.Event()


def stop() -> None:
    """Kill the stages that are running, and start no more."""
    _stopping.set()
    kill_children()


def reproduce(stage: str) -> int:
    """0 for success, EX_TEMPFAIL if another try may work, and otherwise 1.

    The stage's lines go to the terminal alone, never to Prefect.
    """
    if _stopping.is_set():
        return 1
    status = None
    with subprocess.Popen(
        [sys.executable, "-m", "dvc", "--wait-for-lock", "repro", "--single-item", stage],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env={**os.environ, RUN_PID: str(os.getpid())},
        umask=umask,  # The user's. While another thread opens a Repo, DVC sets the process's to 0.
        text=True,
        errors="replace",
    ) as dvc:
        for line in dvc.stderr or ():
            if failed := _STAGE_FAILED.search(line):
                status = int(failed[1])
            elif line.strip():
                log.info("%s: %s", stage, line.rstrip().removeprefix(f"{stage}: "))
    if dvc.returncode == 0:
        return 0
    if status in (-signal.SIGKILL, 128 + signal.SIGKILL):
        log.error("%s: It was killed, perhaps for want of memory.", stage)
    # Where DVC itself failed, it was at the disk or the cache.
    return 1 if status == 1 else os.EX_TEMPFAIL
