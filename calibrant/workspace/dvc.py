"""All that calibrant asks of DVC: the graph, stored results, the remote, and running a stage."""

import hashlib
import json
import logging
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from dvc.config import Config
from dvc.dependency import ParamsDependency
from dvc.exceptions import DvcException
from dvc.repo import Repo, lock_repo
from dvc.schema import COMPILED_LOCKFILE_SCHEMA
from dvc.stage.loader import StageLoader
from dvc.utils import strictyaml
from dvc.utils.serialize import load_path
from dvc_data.hashfile.hash_info import HashInfo
from dvc_objects.fs.generic import copy
from dvc_objects.fs.utils import as_atomic

from calibrant.errors import InputError
from calibrant.io.atomic import replacing
from calibrant.io.hashes import hash_file
from calibrant.progress import log
from calibrant.tasks import identity
from calibrant.tasks.graph import REMOTE
from calibrant.tasks.guard import RUN_PID, kill_children
from calibrant.workspace import group_access
from calibrant.workspace.dvc_private import PatientRepo, earlier_run, measure

# A flow is these stages and everything that they depend on.
FLOWS = {"reports": ("report",), "sets": ("digits", "sets_report")}

CONFIG = Path(".dvc/config")
DAMAGED_LOCK = Path(".dvc/tmp/damaged.lock")

logging.getLogger("dvc").setLevel(logging.CRITICAL)

_ONE_THREAD = threading.Lock()
_stopping = threading.Event()
NEVER_RUN = "has not run yet"
_IDENTITY = "identity"  # The first stage, which a plan does in its own process.
_IN_IDENTITY = "its code or outside input"
# The stage has given the cause by then, and this remark of DVC's would only bury it.
_STAGE_FAILED = re.compile(r"failed to run: .*, exited with (-?\d+)")


@dataclass(frozen=True)
class PlannedStage:
    name: str
    upstream: tuple[str, ...]
    fresh: bool  # It, and all that is upstream, matches dvc.lock, with its outputs in place.
    reasons: tuple[str, ...]  # Why dvc.lock's result won't do. Empty if it only needs fetching.
    missing: tuple[str, ...]  # Dependencies that are absent, and that no stage makes.
    outputs: tuple[str, ...]

    @property
    def has_new_sources(self) -> bool:
        return bool({NEVER_RUN, f"{_IN_IDENTITY} changed"}.intersection(self.reasons))


@contextmanager
def open_repo(unsaved: Mapping[str, bytes] | None = None) -> Iterator[Any]:
    """A new Repo each time: one can't be shared between threads, and goes stale as stages end."""
    try:
        with _ONE_THREAD, PatientRepo(unsaved or {}) as repo, lock_repo(repo):
            yield repo
    except DvcException as error:
        raise InputError(f"DVC: {error}") from None


def initialize() -> None:
    Repo.init(subdir=not Path(".git").exists(), force=True).close()


@contextmanager
def edit_config() -> Iterator[Any]:
    """Edit a copy: DVC rewrites the file in place, and a kill would leave it empty."""
    with open_repo() as repo, replacing(CONFIG) as partial:
        partial.write_bytes(CONFIG.read_bytes() if CONFIG.exists() else b"")
        repo.config.files["repo"] = str(partial)
        with repo.config.edit() as config:
            yield config


def mend() -> None:
    """DVC rewrites two files in place, and refuses to go on if a crash has cut either short."""
    if (readers_and_writers := Path(".dvc/tmp/rwlock")).exists():
        try:
            json.loads(readers_and_writers.read_bytes())
        except ValueError:
            readers_and_writers.unlink()
    if (record := Path("dvc.lock")).exists():
        try:
            strictyaml.load(str(record), schema=COMPILED_LOCKFILE_SCHEMA)
        except DvcException:
            record.replace(DAMAGED_LOCK)
            log.warning(
                "dvc.lock is damaged, and is moved to %s. A run rebuilds it from the cache.",
                DAMAGED_LOCK,
            )


def read_flows(
    names: Iterable[str], unsaved: Mapping[Path, bytes] | None = None
) -> dict[str, list[PlannedStage]]:
    """Each flow's stages in order, as they would be if the `unsaved` files were written."""
    contents = {str(path.absolute()): content for path, content in (unsaved or {}).items()}
    with open_repo(contents) as repo:
        graph, files = repo.index.graph, _Files(contents)  # Edges point upstream.
        graph = graph.subgraph(node for node in graph if node.addressing != _IDENTITY)
        stages: dict[Any, PlannedStage] = {}
        flows = {}
        for name in names:
            ends = [node for node in graph if node.addressing in FLOWS[name]]
            nodes = [node for end in ends for node in _upstream_first(graph, end)]
            for node in nodes:
                if node not in stages:
                    upstream = [stages[parent] for parent in graph.successors(node)]
                    stages[node] = _describe(node, upstream, files)
            flows[name] = [stages[node] for node in dict.fromkeys(nodes)]
        return flows


def _upstream_first(graph: Any, node: Any) -> list[Any]:
    before = (one for parent in graph.successors(node) for one in _upstream_first(graph, parent))
    return [*dict.fromkeys(before), node]


class _Files:
    """The workspace beside dvc.lock. DVC would read a path anew for each stage that names it."""

    def __init__(self, unsaved: Mapping[str, bytes] | None = None) -> None:
        self._measured: dict[str, tuple[Any, Any]] = {
            path: (None, HashInfo("md5", hashlib.md5(content, usedforsecurity=False).hexdigest()))
            for path, content in (unsaved or {}).items()
        }
        self._settings: dict[str, Any] = {}

    def measure(self, entry: Any) -> tuple[Any, Any]:
        """Its size and its hash. The hash of settings is their values."""
        path = entry.fs_path
        if isinstance(entry, ParamsDependency):
            if path not in self._settings:
                self._settings[path] = load_path(path, entry.repo.fs)
            values: Any = _pick(self._settings[path], entry.params)
            return entry.meta, HashInfo("params", values)
        if path not in self._measured:
            self._measured[path] = measure(entry)
        return self._measured[path]

    def exists(self, entry: Any) -> bool:
        return entry.fs_path in self._measured or entry.exists

    def matches(self, entry: Any) -> bool:
        return self.exists(entry) and self.measure(entry)[1] == entry.hash_info

    def in_place(self, out: Any) -> bool:
        return self.matches(out) and not (out.use_cache and out.changed_cache())

    def changes(self, node: Any) -> list[str]:
        """Why the result in dvc.lock won't do. An absent dependency may yet be restored."""
        if not all(out.hash_info for out in node.outs):
            return [NEVER_RUN]
        changed = ["its command"] if node.changed_stage() else []
        for dep in () if node.frozen else node.deps:
            if not self.exists(dep) or self.matches(dep):
                continue
            if Path(dep.def_path).is_relative_to(identity.FOLDER):
                changed.append(_IN_IDENTITY)
            elif isinstance(dep, ParamsDependency):
                changed += _changed_keys(dep.hash_info.value or {}, self.measure(dep)[1].value)
            else:
                changed.append(dep.def_path)
        return [f"{what} changed" for what in changed]

    def adopt_earlier_run(self, node: Any) -> bool:
        """Give the node the run cache's hashes for its present inputs, if there are any."""
        for dep in node.deps:
            dep.meta, dep.hash_info = self.measure(dep)
        entry = earlier_run(node) if node.cmd else None
        StageLoader.fill_from_lock(node, entry)
        return bool(entry)

    def check_out(self, out: Any) -> None:
        out.remove()
        out.checkout(force=True)
        out.ignore()
        self._measured[out.fs_path] = out.meta, out.hash_info


def _describe(node: Any, upstream: list[PlannedStage], files: _Files) -> PlannedStage:
    made = [out.fs_path for out in node.repo.index.outs]
    absent = [dep for dep in node.deps if not files.exists(dep)]
    missing = [dep for dep in absent if not any(dep.fs.overlaps(dep.fs_path, p) for p in made)]
    reasons = files.changes(node)
    fresh = not reasons and not absent and all(stage.fresh for stage in upstream)
    fresh = fresh and all(map(files.in_place, node.outs))
    if not (fresh or reasons or REMOTE in node.repo.config["remote"] or node.outs_cached()):
        reasons = ["its result is not in the cache"]
    return PlannedStage(
        name=node.addressing,
        upstream=tuple(stage.name for stage in upstream),
        fresh=fresh,
        reasons=tuple(reasons or [f"follows {s.name}" for s in upstream if s.reasons][:1]),
        missing=tuple(dep.def_path for dep in missing),
        outputs=tuple(out.fs_path for out in node.outs if not node.is_data_source),
    )


def _pick(settings: dict[str, Any], keys: list[str]) -> dict[str, Any]:
    """The values of those dotted keys that exist, or of all if none is named."""
    picked = {}
    for key in keys:
        with suppress(LookupError, TypeError):
            picked[key] = reduce(getitem, key.split("."), settings)
    return picked if keys else settings


def _changed_keys(old: dict[str, Any], new: dict[str, Any], prefix: str = "") -> list[str]:
    keys = []
    for key in {**old, **new}:
        if isinstance(old.get(key), dict) and isinstance(new.get(key), dict):
            keys += _changed_keys(old[key], new[key], f"{prefix}{key}.")
        elif key not in old or key not in new or old[key] != new[key]:
            keys.append(prefix + key)
    return keys


class Cache:
    """DVC's cache and the team's remote, for one run. A remote that fails is not asked again.

    `dvc repro --pull` would do most of this, but it fails the stage when the remote is down, copies
    the whole run cache for every stage, and trusts any read-only object without hashing it.
    """

    def __init__(self) -> None:
        config = Config(".dvc")
        self.folder = Path(config["cache"].get("dir") or ".dvc/cache").absolute()
        self.is_shared = bool(config["cache"].get("shared"))
        self.remote_url: str | None = config["remote"].get(REMOTE, {}).get("url")
        self.remote_down = False
        self._remote_folder: Path | None = None
        self._damaged_on_remote: set[str] = set()

    def open_to_team(self) -> None:
        if self.is_shared and self.folder.is_dir():
            group_access.mend(self.folder)

    def learn_runs(self) -> None:
        """Copy the remote's run cache: which inputs gave which outputs, for every teammate."""
        if self.remote_url:
            with open_repo() as repo, self._remote(repo) as remote:
                if remote:
                    shared_root = self.folder if self.is_shared else None
                    _copy_new_runs(_remote_runs(repo), repo.cache.legacy, shared_root)

    def restore(self, stages: Sequence[PlannedStage]) -> list[str]:
        """In order, bring up to date those that need not run for it, and return their names."""
        waiting, restored = {stage.name for stage in stages}, []
        with open_repo() as repo:
            nodes, files = {node.addressing: node for node in repo.index.stages}, _Files()
            first = nodes[_IDENTITY]
            unrecorded = [] if all(map(files.matches, first.outs)) else [first]
            for out in first.outs:
                out.meta, out.hash_info = files.measure(out)
            for stage in stages:
                node = nodes[stage.name]
                if _stopping.is_set() or waiting.intersection(stage.upstream):
                    continue
                if not all(dep.exists for dep in node.deps):
                    continue
                changed = bool(files.changes(node))
                if (not changed or files.adopt_earlier_run(node)) and self._place(node, files):
                    unrecorded += [node] * changed
                    waiting.remove(stage.name)
                    restored.append(stage.name)
            _record(unrecorded)
        return restored

    def _place(self, node: Any, files: _Files) -> bool:
        """Check out the outputs whose hashes the node holds, if all can be had undamaged."""
        wanted = [out for out in node.outs if not files.in_place(out)]
        if node.is_data_source and any(out.exists and not files.matches(out) for out in wanted):
            return False  # The user's own file, which they have edited.
        if not all(out.use_cache for out in wanted) or not self._obtain(node, wanted):
            return False
        for out in wanted:
            files.check_out(out)
        return True

    def add(self, folder: Path, pointer: Path) -> dict[str, Any]:
        """Put the folder's files in the cache, and return the entry for its .dvc file."""
        self.open_to_team()
        with open_repo() as repo:
            (out,) = repo.stage.create(
                single_stage=True, validate=False, fname=str(pointer), outs=[str(folder)]
            ).outs
            out.save()
            out.commit(relink=False)
            return out.dumpd()

    def copies(self, pointer: Path) -> dict[str, tuple[str, Path]] | None:
        """By path in a .dvc file's folder: its MD5 and its sound copy. None if any can't be had."""
        self.open_to_team()
        with open_repo() as repo:
            node, cache = repo.stage.get_target(pointer.as_posix()), repo.cache.local
            if not self._obtain(node, node.outs):
                return None
        listed = _listing(cache, node.outs[0].hash_info.value)
        return {name: (md5, Path(cache.oid_to_path(md5))) for name, md5 in listed.items()}

    def publish(self, stages: Iterable[str]) -> None:
        """Send the stages' outputs to the remote, and then the run cache that points to them."""
        if not self.remote_url or self.remote_down:
            return
        wanted = set(stages)
        with open_repo() as repo:
            outs = [out for out in repo.index.outs if out.stage.addressing in wanted]
        hashes = [out.hash_info.value for out in outs if out.hash_info]
        with self._remote(repo) as remote:  # It may take long, and so doesn't hold DVC's lock.
            if not remote:
                return
            cache = repo.cache.local
            hashes += _files_in(cache, hashes)
            if shared_root := self._remote_folder:  # DVC would make these with the user's umask.
                for oid in hashes:
                    group_access.make_folder(shared_root, Path(remote.oid_to_path(oid)).parent)
            for oid in self._damaged_on_remote.intersection(hashes):
                _put(cache, cache.oid_to_path(oid), remote, remote.oid_to_path(oid), shared_root)
                self._damaged_on_remote.discard(oid)
            if repo.cloud.push([HashInfo("md5", oid) for oid in hashes], remote=REMOTE).failed:
                raise ConnectionError
            _copy_new_runs(repo.cache.legacy, _remote_runs(repo), shared_root)

    def unused(self) -> list[Path]:
        """Objects that neither the workspace needs, nor any commit unless the remote has them."""

        def used(**revisions: bool) -> set[str]:
            objects = repo.used_objs(force=True, **revisions)
            return {hash_info.value for hashes in objects.values() for hash_info in hashes}

        with open_repo() as repo:
            cache = repo.cache.local
            unused = set(cache.all()) - used()
            kept = unused & used(all_commits=True, all_experiments=True)
            with self._remote(repo) as remote:
                if remote:
                    kept -= set(remote.oids_exist(kept))
        return [Path(cache.oid_to_path(oid)) for oid in unused - kept]

    def _obtain(self, node: Any, outs: list[Any]) -> bool:
        """Whether these outputs are now in the cache, undamaged."""
        hashes = [out.hash_info.value for out in outs]
        return self._pull(node, hashes) and self._pull(
            node, _files_in(node.repo.cache.local, hashes)
        )

    def _pull(self, node: Any, hashes: list[str]) -> bool:
        repo, name = node.repo, node.addressing
        if not (lacking := _lacking(repo.cache.local, hashes, name)):
            return True
        with self._remote(repo) as remote:
            if remote:
                repo.cloud.pull([HashInfo("md5", oid) for oid in lacking], remote=REMOTE)
                lacking = _lacking(repo.cache.local, lacking, name)
                if damaged := lacking and list(remote.oids_exist(lacking)):
                    self._damaged_on_remote.update(damaged)
                    log.warning("The remote's copy of an output of %s is damaged.", name)
        return not lacking

    @contextmanager
    def _remote(self, repo: Any) -> Iterator[Any]:
        """The remote's store, or None. An error in the block gives the remote up."""
        remote = None
        if self.remote_url and not self.remote_down:
            with self._giving_up():
                remote = self._connect(repo)
        with self._giving_up():
            yield remote

    def _connect(self, repo: Any) -> Any:
        remote = repo.cloud.get_remote(REMOTE)
        if remote.fs.protocol == "local":
            # DVC would make the folder of an unmounted share anew, on the local disk.
            if not Path(remote.path).is_dir():
                raise FileNotFoundError
            if not self._remote_folder:
                self._remote_folder = Path(remote.path)
                group_access.mend(self._remote_folder)
        return remote.odb

    @contextmanager
    def _giving_up(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each kind of remote has errors of its own.
            self.remote_down = True
            log.warning(
                "The remote can't be used (%s; `dvc status --cloud` says more). Results stay in "
                "the local cache, and the next run pushes them.",
                type(error).__name__,
            )


def _record(nodes: list[Any]) -> None:
    """In one go: DVC parses and writes the whole of dvc.lock each time."""
    for path in {node.path for node in nodes}:
        same = [node for node in nodes if node.path == path]
        with same[0].repo.scm_context(quiet=True):
            same[0].dvcfile.dump_stages(same, update_pipeline=False)


def _listing(cache: Any, oid: str) -> dict[str, str]:
    files = json.loads(Path(cache.oid_to_path(oid)).read_bytes())
    return {file["relpath"]: file["md5"] for file in files}


def _files_in(cache: Any, hashes: list[str]) -> list[str]:
    """The hashes of the files in those outputs that are folders."""
    return [md5 for oid in hashes if oid.endswith(".dir") for md5 in _listing(cache, oid).values()]


def _lacking(cache: Any, hashes: Iterable[str], stage: str) -> list[str]:
    """Those not in the cache. One whose content doesn't match its name is thrown out of it."""
    lacking = []
    for oid in dict.fromkeys(hashes):
        path = Path(cache.oid_to_path(oid))
        if path.exists():
            if hash_file(path, "md5") == oid.removesuffix(".dir"):
                continue
            log.warning("A cached output of %s is damaged, and is thrown away.", stage)
            path.unlink()
        lacking.append(oid)
    return lacking


def _remote_runs(repo: Any) -> Any:
    return repo.cloud.get_remote_odb(REMOTE, hash_name="md5-dos2unix")


def _copy_new_runs(source: Any, target: Any, shared_root: Path | None) -> None:
    def entries(store: Any) -> set[tuple[str, ...]]:
        runs = store.fs.join(store.path, "runs")
        paths = store.fs.find(runs) if store.fs.exists(runs) else []
        return {store.fs.parts(path)[-4:] for path in paths if not path.endswith(".tmp")}

    for entry in sorted(entries(source) - entries(target)):
        destination = target.fs.join(target.path, *entry)
        _put(source, source.fs.join(source.path, *entry), target, destination, shared_root)


def _put(source: Any, path: str, target: Any, destination: str, shared_root: Path | None) -> None:
    """Copy between stores. `shared_root` is the target's, if it is a folder that others use."""
    if not shared_root:
        target.makedirs(target.fs.parent(destination))
        copy(source.fs, path, target.fs, destination)
        return
    group_access.make_folder(shared_root, Path(destination).parent)
    with as_atomic(target.fs, destination) as partial:
        copy(source.fs, path, target.fs, partial)
        target.protect(partial)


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
