"""Hashes that decide whether a stored result can be used again."""

import hashlib
from pathlib import Path


def content_key(*parts: str | bytes) -> bytes:
    """Hash an item's content to 16 bytes; ("ab", "c") and ("a", "bc") differ."""
    digest = hashlib.sha256()
    for part in parts:
        data = part.encode() if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8, "little"))
        digest.update(data)
    return digest.digest()[:16]


def hash_file(path: Path) -> str:
    """Return the file's SHA-256, as `sha256sum` prints it."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_model(folder: Path) -> str:
    """Hash the names and contents of a model folder's files, wherever the folder lies."""
    files = sorted(path for path in folder.iterdir() if path.is_file())
    return content_key(*(f"{path.name} {hash_file(path)}" for path in files)).hex()
