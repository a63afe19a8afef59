"""What can be deleted without loss to anyone.

`dvc gc` keeps what one repository refers to, so on a shared cache or a remote it deletes teammates'
results. Nothing here knows what they need, so nothing that they can reach is deleted.
"""

from pathlib import Path
from typing import Any

from calibrant.workspace.dvc import REMOTE, open_repo, read_flows
from calibrant.workspace.root import DAMAGED_LOCK

_RESUME_STORE = Path("data/.store")
_LIVE_INDEX = _RESUME_STORE / "live"  # By it, triage notices that decisions have gone missing.


def disposable_files() -> tuple[list[Path], str]:
    """The files, and a sentence on what was kept."""
    finished = all(stage.fresh for stage in read_flows(["reports"])["reports"])
    # An unfinished run resumes from the store. After that it only saves time as the cohort grows.
    files = [file for file in _RESUME_STORE.rglob("*") if finished and file.is_file()]
    files = [file for file in files if not file.is_relative_to(_LIVE_INDEX)]
    with open_repo() as repo:
        if DAMAGED_LOCK.exists() and not all(out.hash_info for out in repo.index.outs):
            return files, "The cache is kept until a run has rebuilt dvc.lock from it."
        cache = repo.cache.local
        private = Path(cache.path).resolve().is_relative_to(Path(repo.dvc_dir).resolve())
        if repo.config["cache"].get("shared") or not private:
            return files, "The cache is shared, so nothing in it is deleted."
        unused = set(cache.all()) - _used(repo)
        in_history = unused & _used(repo, all_commits=True, all_experiments=True)
        unused -= in_history - _on_remote(repo, in_history)
        files += [Path(cache.oid_to_path(oid)) for oid in unused]
    return files, "Every committed run can still be restored, and the remote is untouched."


def _used(repo: Any, **revisions: bool) -> set[str]:
    used = repo.used_objs(force=True, **revisions)
    return {hash_info.value for hashes in used.values() for hash_info in hashes}


def _on_remote(repo: Any, hashes: set[str]) -> set[str]:
    if REMOTE not in repo.config["remote"]:
        return set()
    try:
        return set(repo.cloud.get_remote_odb(REMOTE).oids_exist(hashes))
    except Exception:  # Each kind of remote has errors of its own. If in doubt, keep.
        return set()
