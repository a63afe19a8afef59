"""Keep the ledger whole: what was recorded comes back as it was, or nothing goes on."""

import hashlib
import os
import shutil
from contextlib import suppress
from pathlib import Path

from calibrant.errors import InputError
from calibrant.io.atomic import replacing, staging
from calibrant.io.hashes import content_key
from calibrant.live.ledger import HASHES, is_intact
from calibrant.progress import log
from calibrant.workspace.live_history import largest_versions
from calibrant.workspace.live_versions import (
    LEDGER,
    LEDGER_POINTERS,
    LIVE,
    STORE,
    Versions,
    entry_of,
    pointer_of,
    recorded,
)

ALTERED = STORE / "altered"
_SEEN_WHOLE = STORE / "whole"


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


def _refuse_older_checkout() -> None:
    for pointer, (files, commit) in sorted(largest_versions(LEDGER_POINTERS).items())[::-1]:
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
    stamps = (f"{s.st_ino} {s.st_ctime_ns} {s.st_size}" for s in map(os.stat, files))
    stamp = content_key(entry["md5"], *map(os.fsencode, files), *stamps)
    if memo.exists() and memo.read_bytes() == stamp:
        return True
    if _folder_hash(month, files) != entry["md5"]:
        return False
    with suppress(PermissionError), replacing(memo) as partial:
        partial.write_bytes(stamp)
    return True


def _mend(month: Path, versions: Versions) -> None:
    copies = versions.copies(month)
    if copies is None:
        raise InputError(
            f"files in {month} are missing or altered, and neither the cache nor the remote has "
            "them. Connect the remote, or put them back from a backup."
        )
    wrong = [file for file, (md5, _) in copies.items() if not file.exists() or _md5(file) != md5]
    for file in wrong:
        if file.name == HASHES and file.exists() and is_intact(file.parent):
            raise InputError(
                f"{file.parent} is not the batch that {LIVE}/ records: two workspaces have each "
                "added to the ledger. Go back to this one's own commit, and triage in only one."
            )
    for file in wrong:
        if file.exists():
            kept = ALTERED / file.parent.name / f"{_md5(file)[:8]}-{file.name}"
            kept.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, kept)
            log.warning("%s had changed, and is restored. What it held is in %s.", file, kept)
        with staging(LEDGER.folder) as partial:
            partial.mkdir()
            shutil.copyfile(copies[file][1], partial / file.name)
            file.parent.mkdir(parents=True, exist_ok=True)
            (partial / file.name).replace(file)


def _files(month: Path) -> list[Path]:
    return sorted(file for file in month.rglob("*") if file.is_file())


def _folder_hash(month: Path, files: list[Path]) -> str:
    """What DVC would record for a folder of just these files."""
    from dvc_data.hashfile.tree import Tree

    listing = [{"relpath": file.relative_to(month).as_posix(), "md5": _md5(file)} for file in files]
    tree = Tree.from_list(listing)
    tree.digest()
    return str(tree.oid)


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
