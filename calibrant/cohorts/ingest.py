"""Turn a cohort into a study folder, decoding each image once."""

import itertools
import math
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from PIL import Image

from calibrant.artifacts import read_parquet, write_parquet
from calibrant.cohorts.images import DamagedImage, load_image
from calibrant.cohorts.label_origin import with_origin
from calibrant.cohorts.patients import one_spelling
from calibrant.cohorts.store import stream_images, write_images
from calibrant.cohorts.studies import Cohort, Reason
from calibrant.errors import InputError
from calibrant.fingerprint import digests
from calibrant.shards.identity import job_identity
from calibrant.shards.job import Work
from calibrant.shards.run import compute

_SHARD_SIZE = 256


@dataclass(frozen=True)
class Shrink:
    """From an image's path to its pixels at `side` x `side`; empty if the image is damaged."""

    side: int

    def identity(self) -> str:
        code = ["cohorts/images.py", "cohorts/dicom.py"]
        return job_identity({"side": self.side}, code, ["pillow", "pydicom"])

    def load(self) -> Work:
        return self._shrink_all

    def _shrink_all(self, paths: list[str]) -> list[bytes]:
        # Pillow and NumPy release the interpreter's lock while they work.
        with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
            return list(pool.map(self._shrink, paths))

    def _shrink(self, path: str) -> bytes:
        try:
            return load_image(path, self.side).tobytes()
        except DamagedImage:
            return b""


def ingest(
    cohort: Cohort, folder: Path, side: int, store: Path, memo: Path, additions: Path | None = None
) -> Cohort:
    """Write the study folder, and return the cohort less the studies with a damaged image.

    `store` keeps the small images by the content of the large ones, from one run to the next.
    `additions` is another study folder, whose studies join those of the cohort.
    """
    paths = cohort.studies["image"].dropna().tolist()
    added = _new_studies(additions, cohort) if additions else cohort.studies[:0]
    whole: set[str] = set()

    def images() -> Iterator[tuple[str, bytes]]:
        results = compute(Shrink(side), paths, digests(paths, memo), store, _SHARD_SIZE)
        rows: Iterator[tuple[str, bytes]] = zip(cohort.studies["study_id"], results, strict=True)
        if additions:
            rows = itertools.chain(rows, stream_images(additions, added["study_id"]))
        for study_id, pixels in rows:
            if pixels:
                whole.add(study_id)
                yield study_id, _at_side(pixels, side)

    joined = pd.concat([cohort.studies, added]).sort_values(["date", "study_id"], ignore_index=True)
    if paths:
        write_images(folder, images())
    damaged = ~joined["study_id"].isin(whole).to_numpy() & bool(paths)
    cohort = Cohort(joined, cohort.left_out, cohort.notes).without(damaged, Reason.DAMAGED_IMAGE)
    write_parquet(cohort.studies.drop(columns="image"), folder / "studies.parquet")
    write_parquet(cohort.left_out, folder / "left_out.parquet")
    return cohort


def _new_studies(additions: Path, cohort: Cohort) -> pd.DataFrame:
    """The folder's studies that the cohort lacks, with patients spelled as the cohort has them."""
    if not (additions / "studies.parquet").is_file():
        raise InputError(f"ingest.additions: {additions} is not a study folder")
    added = with_origin(read_parquet(additions / "studies.parquet"))
    added = added[~added["study_id"].isin(cohort.studies["study_id"])]
    patients = pd.concat([cohort.studies["patient_id"], added["patient_id"]], ignore_index=True)
    added["patient_id"] = one_spelling(patients).to_numpy()[len(cohort.studies) :]
    return added.assign(image=None).astype(cohort.studies.dtypes.to_dict())


def _at_side(pixels: bytes, side: int) -> bytes:
    if len(pixels) == side * side:
        return pixels
    image = Image.frombytes("L", (math.isqrt(len(pixels)),) * 2, pixels)
    return image.resize((side, side), Image.Resampling.BICUBIC).tobytes()
