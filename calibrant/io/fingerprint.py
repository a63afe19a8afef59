"""Fingerprints of files by their content: equal on every machine, and quick the second time."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import xxhash

from calibrant.errors import InputError
from calibrant.io.artifacts import open_parquet, write_parquet
from calibrant.io.atomic import replacing
from calibrant.io.hashes import stamp
from calibrant.progress import progress

# A file may change twice within one tick of a coarse clock, so a fresh one isn't remembered.
SETTLE_NANOSECONDS = 2_000_000_000
_FILES_PER_TASK = 500
_TASKS_BETWEEN_SAVES = 200
_BLOCK_BYTES = 1 << 20
_LITTER = ("__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini", "lost+found")

Memo = dict[str, tuple[str, str]]  # path -> (size and times, digest)


def fingerprint(paths: Iterable[str | os.PathLike[str]], memo: Path) -> str:
    """Hash files or whole folders, through links, wherever they lie.

    `memo` is a file that remembers digests by size and times. It may be shared or deleted.
    """
    files = {}
    for at, root in enumerate(paths):
        if not Path(root).exists():
            raise InputError(f"{root} does not exist")
        files.update({f"{at}/{name}": path for name, path in walk(Path(root))})
    return fingerprint_named(files, memo)


def fingerprint_named(files: Mapping[str, str], memo: Path) -> str:
    """Hash the contents at some paths, each under a name that is the same on every machine."""
    names = sorted(files)
    total = xxhash.xxh3_128()
    for name, digest in zip(names, digests([files[name] for name in names], memo), strict=True):
        total.update(os.fsencode(f"{name}\0{digest}\0"))
    return total.hexdigest()


def walk(root: Path) -> Iterator[tuple[str, str]]:
    """(name relative to `root`, path) of each file that isn't hidden, in no set order."""
    if not root.is_dir():
        yield "", str(root.resolve())
        return
    # Each with the folders from which links led to it: a link back to one of them is a loop.
    folders: list[tuple[str, str, tuple[str, ...]]] = [("", str(root.resolve()), ())]
    while folders:
        prefix, folder, trail = folders.pop()
        for entry in _entries(folder):
            if entry.is_file():
                yield prefix + entry.name, entry.path
            elif entry.is_dir() and not entry.is_symlink():
                folders.append((f"{prefix}{entry.name}/", entry.path, trail))
            elif entry.is_dir():
                target = os.path.realpath(entry.path)
                if not any(Path(inner).is_relative_to(target) for inner in (folder, *trail)):
                    folders.append((f"{prefix}{entry.name}/", target, (*trail, folder)))


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return [e for e in entries if e.name[0] != "." and e.name not in _LITTER]
    except OSError as error:
        raise InputError(f"a folder among the inputs can't be listed: {error.strerror}") from None


def digests(paths: Sequence[str], memo: Path) -> list[str]:
    """Each file's digest, reading only those whose size or times differ from the memo's."""
    known = _load(memo)
    started = time.time_ns()
    try:
        stamps = {path: stamp(path) for path in paths}
        stale = [path for path in stamps if known.get(path, ("",))[0] != stamps[path]]
        tasks = [stale[at : at + _FILES_PER_TASK] for at in range(0, len(stale), _FILES_PER_TASK)]
        pool = ThreadPoolExecutor(4)
        try:
            finished = progress(pool.map(_digest_all, tasks), "batches of files hashed", len(tasks))
            for done, results in enumerate(finished, 1):
                for path, digest in results.items():
                    fresh = abs(int(stamps[path].split()[0]) - started) < SETTLE_NANOSECONDS
                    known[path] = ("" if fresh else stamps[path], digest)
                if done % _TASKS_BETWEEN_SAVES == 0 or done == len(tasks):
                    _save(known, memo)
        finally:
            pool.shutdown(cancel_futures=True)
    except OSError as error:
        raise InputError(f"a file among the inputs can't be read: {error.strerror}") from None
    return [known[path][1] for path in paths]


def digest_file(path: str) -> str:
    digest = xxhash.xxh3_128()
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path costs more than the call)
        while block := file.read(_BLOCK_BYTES):
            digest.update(block)
    return digest.hexdigest()


def _digest_all(paths: list[str]) -> dict[str, str]:
    return {path: digest_file(path) for path in paths}


def _load(memo: Path) -> Memo:
    known: Memo = {}
    with suppress(OSError, ValueError, pa.ArrowException), open_parquet(memo) as file:
        for batch in file.iter_batches():
            paths, stamps, values = (column.to_pylist() for column in batch.columns)
            known.update(zip(paths, zip(stamps, values, strict=True), strict=True))
    return known


def _save(known: Memo, memo: Path) -> None:
    stamps, values = zip(*known.values(), strict=True)
    # The memo only saves time: a full or read-only disk is no reason to stop.
    with suppress(OSError, UnicodeError), replacing(memo) as partial:
        write_parquet(pa.table({"path": list(known), "stamp": stamps, "digest": values}), partial)
