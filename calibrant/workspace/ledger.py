"""Keep the ledger whole: what was recorded comes back as it was, or nothing goes on."""

import hashlib
import json
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from calibrant.errors import InputError
from calibrant.io.atomic import copy_whole, replacing
from calibrant.io.hashes import content_key, hash_file, stamp
from calibrant.live.ledger import HASHES, Ledger, is_intact
from calibrant.progress import log
from calibrant.workspace import history
from calibrant.workspace.versions import (
    DATA,
    LIVE,
    STORE,
    Versions,
    entry_of,
    live_release,
    pointer_of,
    recorded,
)

LEDGER = Ledger(DATA / "ledger")
ALTERED = STORE / "altered"
_POINTERS = LIVE / LEDGER.folder.name
_SEEN_WHOLE = STORE / "whole"
_KEPT = "refs/calibrant/ledger"
_EVERY_VERSION = (
    *("log", "--all", "--reflog", "--full-history", "--root", "--patch", "--format=commit %H"),
    *("--relative", "--no-prefix", "--no-renames", "--no-color", "--no-textconv", "--no-ext-diff"),
)


def suspension() -> str | None:
    """Why the live release passes nothing: a breach or a hold. Restore the ledger first."""
    name = live_release()
    return name and (LEDGER.breach(name) or LEDGER.shift(name))


def is_whole() -> bool:
    """Whether all that was recorded is here. It changes no batch, and so needs no lock."""
    _refuse_older_checkout()
    return all(map(_is_as_recorded, recorded(LEDGER.folder.name)))


def restore(versions: Versions) -> None:
    """Call it before reading the ledger: it holds what was decided, and what stops passing."""
    _refuse_older_checkout()
    for month in recorded(LEDGER.folder.name):
        if not _is_as_recorded(month):
            _mend(month, versions)
    for batch in _unrecorded():
        if not is_intact(batch):
            raise InputError(
                f"{batch} was damaged before DVC had a copy. Put it back from a backup; or, to do "
                f"its work again, move it out of {LEDGER.folder} and delete {STORE}."
            )


def record(versions: Versions) -> None:
    restore(versions)  # A file may have changed while the command ran.
    for month in LEDGER.months():
        if any(month.iterdir()):
            versions.record(month)


def commit(message: str) -> None:
    """Or a `git stash` would take the only pointer to the newest decisions with it."""
    history.commit([LIVE], message)
    # So that git keeps the newest ledger's commit after its branch is reset or deleted.
    if largest := _largest_versions():
        history.git("update-ref", _KEPT, largest[max(largest)][1])


def try_commit(message: str) -> None:
    try:
        commit(message)
    except InputError as error:
        log.warning("Commit %s/ yourself, as %s", LIVE, error)


def _largest_versions() -> dict[Path, tuple[int, str]]:
    """For each .dvc file that was ever in git: the most files it listed, and the commit."""
    largest: dict[Path, tuple[int, str]] = {}
    commit, pointer = "", _POINTERS
    for line in history.git(*_EVERY_VERSION, "--", str(_POINTERS), check=False).splitlines():
        if line.startswith("commit "):
            commit = line.removeprefix("commit ")
        elif line.startswith("+++ "):
            pointer = Path(line.removeprefix("+++ "))
        elif count := re.fullmatch(r"\+[ -]+nfiles: (\d+)", line):
            largest[pointer] = max(largest.get(pointer, (0, "")), (int(count[1]), commit))
    return largest


def _refuse_older_checkout() -> None:
    for pointer, (files, commit) in sorted(_largest_versions().items())[::-1]:
        if not pointer.exists() or entry_of(pointer)["nfiles"] < files:
            raise InputError(
                f"{LIVE}/ is older than the ledger that git has, whose later decisions and "
                "suspensions would be lost. Go back to the newest commit, or bring it here: "
                f"git checkout {commit[:12]} -- {LIVE}"
            )


def _unrecorded() -> list[Path]:
    """Batches only ever follow each other, so these are what lies past each month's count."""
    found: set[Path] = set()
    for month in LEDGER.months():
        pointer = pointer_of(month)
        count = entry_of(pointer)["nfiles"] if pointer.exists() else 0
        found.update(file.parent for file in _files(month)[count:])
    return [batch for name in LEDGER.batches() if (batch := LEDGER.folder / name) in found]


def _is_as_recorded(month: Path) -> bool:
    """Hashes the files only if any has been touched since they were last found whole."""
    entry, memo = entry_of(pointer_of(month)), _SEEN_WHOLE / month.name
    files = _files(month)[: entry["nfiles"]]
    seen = content_key(entry["md5"], *map(os.fsencode, files), *map(stamp, files))
    if memo.exists() and memo.read_bytes() == seen:
        return True
    if _folder_hash(month, files) != entry["md5"]:
        return False
    with suppress(PermissionError), replacing(memo) as partial:
        partial.write_bytes(seen)
    return True


def _mend(month: Path, versions: Versions) -> None:
    copies = versions.copies(month)
    if copies is None:
        raise InputError(
            f"files in {month} are missing or altered, and neither the cache nor the remote has "
            "them. Connect the remote, or put them back from a backup."
        )
    found = {file: hash_file(file, "md5") for file in copies if file.exists()}
    wrong = [file for file, (md5, _) in copies.items() if found.get(file) != md5]
    for file in wrong:
        if file.name == HASHES and file.exists() and is_intact(file.parent):
            raise InputError(
                f"{file.parent} is not the batch that {LIVE}/ records: two workspaces have each "
                "added to the ledger. Go back to this one's own commit, and triage in only one."
            )
    for file in wrong:
        if file.exists():
            kept = ALTERED / file.parent.name / f"{found[file][:8]}-{file.name}"
            kept.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, kept)
            log.warning("%s had changed, and is restored. What it held is in %s.", file, kept)
        copy_whole(copies[file][1], file, LEDGER.folder)


def _files(month: Path) -> list[Path]:
    return sorted(file for file in month.rglob("*") if file.is_file())


def _folder_hash(month: Path, files: list[Path]) -> str:
    """What DVC would record for a folder of just these files."""
    named = sorted((file.relative_to(month).as_posix(), file) for file in files)
    listing = json.dumps([{"md5": hash_file(file, "md5"), "relpath": name} for name, file in named])
    return f"{hashlib.md5(listing.encode(), usedforsecurity=False).hexdigest()}.dir"
