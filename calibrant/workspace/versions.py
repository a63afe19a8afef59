"""Version the folders of releases and of the ledger with DVC.

Git holds live/KIND/NAME.dvc, which has a hash and counts, for the folder data/KIND/NAME, and
live/release.json, which names the live release.
"""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ruamel.yaml import YAML, YAMLError

from calibrant.errors import InputError
from calibrant.io.artifacts import read_json, write_json
from calibrant.io.atomic import copy_whole, replacing

if TYPE_CHECKING:
    from calibrant.workspace.dvc import Cache

LIVE, DATA, STORE = Path("live"), Path("data"), Path("data/.store/live")
_PROMOTED = LIVE / "release.json"
_SCRATCH = Path(".dvc/tmp")  # where neither git nor DVC finds what a killed run leaves
_PUSHED = _SCRATCH / "calibrant-pushed.json"


def pointer_of(folder: Path) -> Path:
    return LIVE / folder.parent.name / f"{folder.name}.dvc"


def recorded(kind: str) -> list[Path]:
    """The folders of this kind that have a .dvc file, whether or not they are here."""
    return [DATA / kind / file.stem for file in sorted((LIVE / kind).glob("*.dvc"))]


def promoted_releases() -> list[str]:
    """Those that have been live, in order. Only `calibrant release` changes this."""
    return read_json(_PROMOTED)["promoted"] if _PROMOTED.exists() else []


def live_release() -> str | None:
    return next(reversed(promoted_releases()), None)


def write_promoted(names: list[str]) -> None:
    with replacing(_PROMOTED, _SCRATCH) as partial:
        write_json({"promoted": names}, partial)


class Versions:
    """Opens DVC only when there is something to do."""

    @cached_property
    def _cache(self) -> "Cache":
        from calibrant.workspace.dvc import Cache

        return Cache()

    def record(self, folder: Path) -> None:
        """Put the folder's files in the cache, and only then point to them."""
        pointer = pointer_of(folder)
        if pointer.exists() and _counts(folder) == _recorded_counts(pointer):
            return
        pointer.parent.mkdir(parents=True, exist_ok=True)
        entry = self._cache.add(folder, pointer) | {"path": f"../../{folder.as_posix()}"}
        with replacing(pointer, _SCRATCH) as partial:
            YAML().dump({"outs": [entry]}, partial)

    def restore(self, folder: Path) -> None:
        """Bring back any missing file of a release, which checks its own files' contents."""
        here, listed = _counts(folder), _recorded_counts(pointer_of(folder))
        if here == listed:
            return
        copies = self.copies(folder)
        if copies is None and here[0] < listed[0]:
            raise InputError(
                f"files are missing from {folder}, and neither the cache nor the remote has them."
            )
        for target, (_, copy) in (copies or {}).items():
            if not target.exists():
                copy_whole(copy, target, folder.parent)

    def copies(self, folder: Path) -> dict[Path, tuple[str, Path]] | None:
        """Each recorded file's MD5 and its sound copy in the cache; None if any can't be had."""
        folder.mkdir(parents=True, exist_ok=True)
        copies = self._cache.copies(pointer_of(folder))
        return None if copies is None else {folder / name: copies[name] for name in copies}

    def push(self) -> dict[str, bool]:
        """Send what the remote lacks. The result is for a summary, and empty without a remote."""
        remote = self._cache.remote_url
        if not remote:
            return {}
        pointers = sorted(LIVE.glob("*/*.dvc"))
        versions = {file.as_posix(): f"{remote} {file.read_text()}" for file in pointers}
        pushed = read_json(_PUSHED) if _PUSHED.exists() else {}
        if behind := [name for name in versions if pushed.get(name) != versions[name]]:
            self._cache.publish(behind)
            if self._cache.remote_down:
                return {"pushed": False}
            write_json(versions, _PUSHED)
        return {"pushed": True}


def entry_of(pointer: Path) -> dict[str, Any]:
    try:
        entry = YAML(typ="safe").load(pointer)["outs"][0]
        return {key: entry[key] for key in ("md5", "nfiles", "size")}
    except (YAMLError, LookupError, TypeError):
        raise InputError(f"{pointer} is damaged. To mend it: git checkout -- {pointer}") from None


def _recorded_counts(pointer: Path) -> tuple[int, int]:
    entry = entry_of(pointer)
    return entry["nfiles"], entry["size"]


def _counts(folder: Path) -> tuple[int, int]:
    sizes = [file.stat().st_size for file in folder.rglob("*") if file.is_file()]
    return len(sizes), sum(sizes)
