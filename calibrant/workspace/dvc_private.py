"""What DVC has no public call for. pyproject.toml bounds DVC to the versions tested with this."""

import io
import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from dvc.fs import LocalFileSystem
from dvc.repo import Repo
from dvc.stage.cache import _get_cache_hash
from dvc.stage.serialize import to_single_stage_lockfile
from dvc_data.hashfile.build import build


class PatientRepo(Repo):
    """Waits for DVC's lock, and reads the `unsaved` files from memory."""

    _site_caches: ClassVar[dict[str, str]] = {}

    def __init__(self, unsaved: Mapping[str, bytes]) -> None:
        files = _WithUnsaved(unsaved) if unsaved else None
        super().__init__(str(Path.cwd()), fs=files, _wait_for_lock=True)

    @cached_property
    def site_cache_dir(self) -> str:
        """Found once: DVC clears the umask for it, under any thread that is making a file."""
        if self.root_dir not in self._site_caches:
            self._site_caches[self.root_dir] = super().site_cache_dir
        return self._site_caches[self.root_dir]


class _WithUnsaved(LocalFileSystem):
    def __init__(self, unsaved: Mapping[str, bytes]) -> None:
        super().__init__()
        self._unsaved = unsaved

    def open(self, path: str, mode: str = "r", **options: Any) -> Any:
        if (content := self._unsaved.get(self.abspath(path))) is None:
            return super().open(path, mode, **options)
        return io.BytesIO(content) if "b" in mode else io.StringIO(content.decode())


def measure(entry: Any) -> tuple[Any, Any]:
    """The size and the hash that a dependency or an output has now. Neither is recorded."""
    if entry.hash_info:
        # Most of DVC's time over a folder goes on .dvcignore, which an unchanged one doesn't need.
        place = entry.local_cache, entry.fs_path, entry.fs, entry.hash_name
        _, size, found = build(*place, dry_run=True)
        if found.hash_info == entry.hash_info:
            return size, found.hash_info
    return entry._get_hash_meta()


def earlier_run(stage: Any) -> dict[str, Any] | None:
    """The run cache's newest entry for the hashes that the stage's dependencies hold.

    DVC's own look-up hashes every dependency four times over.
    """
    runs = stage.repo.stage_cache
    key = _get_cache_hash(to_single_stage_lockfile(stage), key=True)
    folder = Path(runs._get_cache_dir(key))
    # A crash can leave half an entry, or an empty folder, on which DVC would fail ever after.
    for partial in folder.glob("*.tmp"):
        partial.unlink(missing_ok=True)
    for file in sorted(folder.glob("*"), key=os.path.getmtime, reverse=True):
        if entry := runs._load_cache(key, file.name):  # It deletes one that it can't read.
            return entry
    if folder.is_dir():
        folder.rmdir()
    return None
