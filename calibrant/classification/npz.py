"""Logits in NumPy's files: the stages' own, and users', whose size is checked before unpacking."""

import math
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from calibrant.conformal.sets.sample import Sample
from calibrant.errors import InputError
from calibrant.io.atomic import replacing
from calibrant.io.formats import FORMATS, check_format
from calibrant.limits import ARCHIVE_BYTES, ARCHIVE_MEMBERS

LOGITS, SHIFTED = "logits.npz", "shifted.npz"
_FAULTS = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)


def write_sample(sample: Sample, path: Path) -> None:
    """Patients are stored as codes, never by id. `calibrant sets` can read the file too."""
    arrays = {name: value for name, value in vars(sample).items() if value is not None}
    with replacing(path) as partial:
        np.savez(partial, format=FORMATS["logits"], **arrays)


def read_sample(path: Path) -> Sample:
    with np.load(path, allow_pickle=False) as arrays:
        check_format("logits", int(arrays["format"]), path)
        classes = arrays["classes"].tolist() if "classes" in arrays else None
        return Sample(arrays["logits"], arrays["labels"], arrays.get("groups"), classes)


def read_arrays(path: Path, names: Collection[str | None]) -> dict[str, np.ndarray]:
    """An archive's arrays of these names. A lone array is called "logits"."""
    try:
        with path.open("rb") as file:
            if file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX:
                return {"logits": _read_array(file, path.stat().st_size)}
            with zipfile.ZipFile(file) as archive:
                return _read_members(archive, names, path.stat().st_size)
    except InputError as error:
        raise InputError(f"{path} can't be read: {error}.") from None
    except _FAULTS as error:
        cause = getattr(error, "strerror", "it is damaged, or holds Python objects (use dtype=str)")
        raise InputError(f"{path} can't be read: {cause}.") from None


def _read_members(
    archive: zipfile.ZipFile, names: Collection[str | None], n_bytes: int
) -> dict[str, np.ndarray]:
    if len(archive.infolist()) > ARCHIVE_MEMBERS:
        raise InputError(f"it holds more than the limit of {ARCHIVE_MEMBERS:,} files")
    members = {item.filename.removesuffix(".npy"): item for item in archive.infolist()}
    members = {name: item for name, item in members.items() if name in names}
    # The other methods unpack a block whole, whatever size the archive states.
    methods = {item.compress_type for item in members.values()}
    if methods - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise InputError("it is not compressed as NumPy does it; save it with numpy.savez")
    if sum(item.file_size for item in members.values()) > ARCHIVE_BYTES + n_bytes:
        raise InputError(
            f"unpacking it adds more than the limit of {ARCHIVE_BYTES / 1e9:g} GB; save it "
            "uncompressed, with numpy.savez"
        )
    arrays = {}
    for name, item in members.items():
        with archive.open(item) as file:
            arrays[name] = _read_array(file, item.file_size)
    return arrays


def _read_array(file: IO[bytes], n_bytes: int) -> np.ndarray:
    """NumPy allocates whatever the header claims, so the claim is checked first."""
    file.seek(0)
    short = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if short else npy.read_array_header_2_0)(file)
    if not dtype.hasobject and math.prod(shape) * max(dtype.itemsize, 1) > n_bytes:
        raise InputError("it is damaged: an array is shorter than its header says")
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)
