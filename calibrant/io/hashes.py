"""Hashes that decide whether a stored result can be used again."""

import hashlib
import os
from pathlib import Path


def content_key(*parts: str | bytes) -> bytes:
    """Hash an item's content to 16 bytes; ("ab", "c") and ("a", "bc") differ."""
    digest = hashlib.sha256()
    for part in parts:
        data = part.encode() if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8, "little"))
        digest.update(data)
    return digest.digest()[:16]


def stamp(path: str | Path) -> str:
    """A file's times and size: while they stay the same, it need not be read again."""
    # The change time catches an edit that puts the size and the modification time back.
    status = os.stat(path)  # noqa: PTH116 (a Path costs more than the call)
    return f"{status.st_ctime_ns} {status.st_mtime_ns} {status.st_size}"


def hash_file(path: Path, algorithm: str = "sha256") -> str:
    """Return the file's hash, as `sha256sum` or `md5sum` prints it."""
    digest = hashlib.new(algorithm, usedforsecurity=False)
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: digest).hexdigest()


def hash_model(folder: Path) -> str:
    """Hash the names and contents of a model folder's files, wherever the folder lies."""
    files = sorted(path for path in folder.iterdir() if path.is_file())
    return content_key(*(f"{path.name} {hash_file(path)}" for path in files)).hex()
