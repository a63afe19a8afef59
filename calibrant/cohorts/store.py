"""A study folder: studies.parquet, and the studies' small images in images/*.parquet."""

import itertools
import math
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from calibrant.errors import InputError
from calibrant.io.artifacts import open_parquet, parquet_writer

_SCHEMA = pa.schema({"study_id": pa.string(), "pixels": pa.binary()})
_STUDIES_PER_FILE = 1024
_STUDIES_PER_GROUP = 128


def write_images(folder: Path, images: Iterable[tuple[str, bytes]]) -> None:
    """Write (study id, square 8-bit pixels) pairs, in order and in flat memory.

    A file ends after a study whose id's hash says so. Adding or dropping a study thus changes
    one file, and the cache keeps a single copy of all the others.
    """
    for number, rows in itertools.groupby(_numbered(images), key=lambda row: row[0]):
        with parquet_writer(folder / "images" / f"{number:05d}.parquet", _SCHEMA) as writer:
            while group := list(itertools.islice(rows, _STUDIES_PER_GROUP)):
                _, study_ids, pixels = zip(*group, strict=True)
                writer.write_table(pa.table([study_ids, pixels], schema=_SCHEMA))


def _numbered(images: Iterable[tuple[str, bytes]]) -> Iterator[tuple[int, str, bytes]]:
    number = 0
    for study_id, pixels in images:
        yield number, study_id, pixels
        number += zlib.crc32(study_id.encode()) % _STUDIES_PER_FILE == 0


def has_images(folder: Path) -> bool:
    return any(folder.glob("images/*.parquet"))


def stream_images(folder: Path, study_ids: Iterable[str]) -> Iterator[tuple[str, bytes]]:
    """(study id, pixels) of those among these studies that the folder has, in its own order."""
    wanted = set(study_ids)
    for path in sorted(folder.glob("images/*.parquet")):
        with open_parquet(path) as file:
            for group in range(file.num_row_groups):
                ids = file.read_row_group(group, ["study_id"])[0].to_pylist()
                if not wanted.isdisjoint(ids):
                    pixels = file.read_row_group(group, ["pixels"])[0].to_pylist()
                    yield from (row for row in zip(ids, pixels, strict=True) if row[0] in wanted)


@dataclass(frozen=True)
class MappedImages:
    """Memory-mapped images: `images[i]` is uint8, (side, side)."""

    pixels: np.ndarray
    places: list[slice]

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, position: int) -> np.ndarray:
        image = np.array(self.pixels[self.places[position]])
        return image.reshape(math.isqrt(image.size), -1)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[position] for position in range(len(self)))


@contextmanager
def open_images(folder: Path, study_ids: Iterable[str]) -> Iterator[MappedImages]:
    """The images of these studies, in this order, for random access."""
    study_ids = list(study_ids)
    if study_ids and not has_images(folder):
        raise InputError(
            "the cohort has no images: add them, or give your own drafts in generate.samples"
        )
    # The unpacked copy has no name, so that not even a killed run leaves it behind.
    with tempfile.TemporaryFile(dir=folder.parent) as file:
        places = {}
        for study_id, pixels in stream_images(folder, study_ids):
            start = file.tell()
            places[study_id] = slice(start, start + file.write(pixels))
        if absent := len(set(study_ids) - places.keys()):
            raise InputError(f"{folder} lacks the images of {absent:,} studies")
        file.flush()
        mapped = np.memmap(file, np.uint8, "r") if places else np.empty(0, np.uint8)
        yield MappedImages(mapped, [places[study] for study in study_ids])
