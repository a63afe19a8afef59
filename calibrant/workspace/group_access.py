"""A folder remote or a shared cache: open to its Unix group, whatever each member's umask."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from calibrant.progress import log


def create(root: Path) -> None:
    """It will hold patient data: its group may use it, and nobody else."""
    root.mkdir(parents=True, exist_ok=True)
    if root.stat().st_uid == os.geteuid() and not any(root.iterdir()):
        root.chmod(0o2770)
    if root.stat().st_mode & 0o005:
        log.warning("Any user can enter %s, which will hold patient data: `chmod o=` it.", root)


def make_folder(root: Path, folder: Path) -> None:
    """With the root's group and mode, and likewise each folder on the way to it."""
    if folder == root or folder.is_dir():
        return
    make_folder(root, folder.parent)
    folder.mkdir(exist_ok=True)
    like = root.stat()
    _set(folder, like.st_gid, stat.S_IMODE(like.st_mode) | stat.S_ISGID | stat.S_IRWXU)


def mend(root: Path) -> None:
    """Open to the group what this user left closed: by `dvc push`, a kill or a later `chgrp`."""
    like = root.stat()
    if not os.access(root, os.W_OK):  # One who may only read can still pull.
        return
    for top in (root / "files", root / "runs"):
        make_folder(root, top)
        for path in (top, *top.rglob("*")):
            with suppress(FileNotFoundError):  # a teammate's temporary file
                _open_to_group(path, like)


def _open_to_group(path: Path, root: os.stat_result) -> None:
    now = path.lstat()
    if now.st_uid != os.geteuid() or stat.S_ISLNK(now.st_mode):
        return
    is_folder = stat.S_ISDIR(now.st_mode)
    wanted = (root.st_mode & 0o070 | stat.S_ISGID) if is_folder else root.st_mode & 0o040
    if now.st_gid != root.st_gid or wanted & ~now.st_mode:
        _set(path, root.st_gid, stat.S_IMODE(now.st_mode) | wanted)


def _set(path: Path, group: int, mode: int) -> None:
    with suppress(OSError):  # Some shares have no modes, and the user may be outside the group.
        os.chown(path, -1, group)
        path.chmod(mode)
