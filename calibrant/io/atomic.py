"""Write a file or a folder so that it appears whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` if the block succeeds.

    It lies beside the file that `path` leads to. Where a killed run must leave nothing there,
    give a `scratch` folder on the same disk: a link is then replaced, not followed.
    """
    path = path if scratch else path.resolve()
    partial = (scratch or path.parent) / f".{secrets.token_hex(4)}.{path.name}"
    partial.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, partial)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, content: str | bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def staging(parent: Path) -> Iterator[Path]:
    """A path for a folder in the making, cleared of what a killed run left there."""
    partial = parent / ".partial"
    shutil.rmtree(partial, ignore_errors=True)
    parent.mkdir(parents=True, exist_ok=True)
    try:
        yield partial
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def copy_whole(source: Path, target: Path, parent: Path) -> None:
    """Put a copy into one of the folders that are staged in `parent`."""
    with staging(parent) as scratch, replacing(target, scratch) as partial:
        shutil.copyfile(source, partial)


def publish(partial: Path, folder: Path) -> None:
    """Put a finished folder in its place, so that it outlasts even a power cut."""
    for path in (*partial.rglob("*"), partial):
        _flush(path)
    folder.parent.mkdir(exist_ok=True)
    partial.rename(folder)
    _flush(folder.parent)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
