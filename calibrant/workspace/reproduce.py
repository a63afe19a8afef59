"""Bring one stage up to date through DVC, and show what it prints."""

import os
import re
import signal
import subprocess
import sys
import threading

from dvc_objects.fs.utils import umask

from calibrant.progress import log
from calibrant.tasks.guard import RUN_PID, kill_children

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
