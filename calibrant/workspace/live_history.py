"""What git remembers of the ledger, whichever commit is checked out."""

import re
from pathlib import Path

from calibrant.workspace.history import git

_KEPT = "refs/calibrant/ledger"
_EVERY_VERSION = (
    *("log", "--all", "--reflog", "--full-history", "--root", "--patch", "--format=commit %H"),
    *("--relative", "--no-prefix", "--no-renames", "--no-color", "--no-textconv", "--no-ext-diff"),
)


def largest_versions(pointers: Path) -> dict[Path, tuple[int, str]]:
    """For each .dvc file that was ever in this folder: the most files it listed, and the commit."""
    largest: dict[Path, tuple[int, str]] = {}
    commit, pointer = "", pointers
    for line in git(*_EVERY_VERSION, "--", str(pointers), check=False).splitlines():
        if line.startswith("commit "):
            commit = line.removeprefix("commit ")
        elif line.startswith("+++ "):
            pointer = Path(line.removeprefix("+++ "))
        elif count := re.fullmatch(r"\+[ -]+nfiles: (\d+)", line):
            largest[pointer] = max(largest.get(pointer, (0, "")), (int(count[1]), commit))
    return largest


def keep_newest(pointers: Path) -> None:
    """So that git keeps that commit after its branch is reset or deleted."""
    if largest := largest_versions(pointers):
        git("update-ref", _KEPT, largest[max(largest)][1])
