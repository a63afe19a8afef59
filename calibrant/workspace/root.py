"""Find the workspace, take turns in it, and make it ready for DVC."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from calibrant.errors import InputError
from calibrant.progress import log
from calibrant.tasks.sources import pin_models
from calibrant.workspace.params import quote_dates
from calibrant.workspace.templates import upgrade

SCRATCH = Path(".dvc/tmp")
UNFINISHED = Path(".calibrant-init")  # The first file that a new workspace gets, until it is whole.


@contextmanager
def enter(initializing: bool = False, wait: bool = True) -> Iterator[Path]:
    """Work in the workspace at or above this folder, once no other calibrant command does.

    Without `wait`, a busy workspace raises `filelock.Timeout`.
    """
    from calibrant.workspace import dvc

    root = find()
    os.chdir(root)
    if UNFINISHED.exists() and not initializing:
        raise InputError(f"`calibrant init` did not finish in {root}: run the same command again.")
    # The stages' commands say `python`, which must be this one even if it isn't activated.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    SCRATCH.mkdir(exist_ok=True)
    lock = FileLock(SCRATCH / "calibrant.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        if not wait:
            raise
        log.info("Another calibrant command is working here: waiting for it to finish.")
        lock.acquire()
    try:
        dvc.mend()
        upgrade()
        quote_dates()
        pin_models()
        yield root
    finally:
        lock.release()


def find() -> Path:
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / ".dvc").is_dir() and (folder / "params.yaml").is_file():
            return folder
    raise InputError("This folder is not in a workspace. Make one with `calibrant init DIR`.")
