"""Results that exist already, in the cache or on the remote: fetch, verify and publish them.

`dvc repro --pull` would do most of this, but it fails the stage when the remote is down, copies the
whole run cache for every stage, and trusts any read-only object without hashing it.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dvc.stage.cache import _can_hash, _get_stage_hash
from dvc_data.hashfile.hash_info import HashInfo
from dvc_objects.fs.generic import copy
from dvc_objects.fs.utils import as_atomic

from calibrant.progress import log
from calibrant.workspace import team_folder
from calibrant.workspace.graph import REMOTE, open_repo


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
            team_folder.mend(self._shared)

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
                    team_folder.make_folder(team, Path(remote.oid_to_path(oid)).parent)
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
                team_folder.mend(self._remote_folder)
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
    team_folder.make_folder(team, Path(destination).parent)
    with as_atomic(target.fs, destination) as partial:
        copy(source.fs, path, target.fs, partial)
        target.protect(partial)
