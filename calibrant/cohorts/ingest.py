"""Turn a cohort into a study folder, decoding each image once."""

import itertools
import math
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import xxhash
from PIL import Image

from calibrant.cohorts.formats.questions import added_keys, asked_by_another
from calibrant.cohorts.images import dicom, load_image
from calibrant.cohorts.images.faults import DamagedImage
from calibrant.cohorts.labels import with_origin
from calibrant.cohorts.patients import one_spelling
from calibrant.cohorts.store import stream_images, write_images
from calibrant.cohorts.studies import CONTENT, Cohort, Exclusion, field_columns
from calibrant.errors import InputError
from calibrant.io.artifacts import read_parquet, write_parquet
from calibrant.io.fingerprint import digests
from calibrant.prompts import FIELD
from calibrant.shards.job import Work, job_identity
from calibrant.shards.run import compute

_SHARD_SIZE = 256
_REASONS = {reason.encode(): reason for reason in Exclusion}


@dataclass(frozen=True)
class Shrink:
    """From an image's path to its pixels at `side` x `side`, or the reason why it has none."""

    side: int

    def identity(self) -> str:
        libraries = ("pillow", "pydicom", "imagecodecs")
        return job_identity({"side": self.side}, "calibrant.cohorts.images", *libraries)

    def load(self) -> Work:
        return self._shrink_all

    def _shrink_all(self, paths: list[str]) -> list[bytes]:
        # Pillow and NumPy release the interpreter's lock while they work.
        with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
            return list(pool.map(self._shrink, paths))

    def _shrink(self, path: str) -> bytes:
        if unfit := dicom.unfit(path):
            return unfit.encode()
        try:
            return load_image(path, self.side).tobytes()
        except DamagedImage as fault:
            return fault.reason.encode()


class _Sieve:
    """Lets through the studies that have a picture which no other patient had before."""

    def __init__(self, studies: pd.DataFrame) -> None:
        self._patients = dict(zip(studies["study_id"], studies["patient_id"], strict=True))
        # Each counts as damaged until its picture comes.
        self.faults = dict.fromkeys(self._patients, Exclusion.DAMAGED_IMAGE)
        self._holders: dict[int, list[str]] = {}  # the kept studies, by their picture's hash
        self._copies: list[tuple[int, str]] = []

    def sift(self, rows: Iterable[tuple[str, bytes]], side: int) -> Iterator[tuple[str, bytes]]:
        for study_id, result in rows:
            if result in _REASONS:
                self.faults[study_id] = _REASONS[result]
                continue
            pixels, patient = _at_side(result, side), self._patients[study_id]
            picture = xxhash.xxh3_128_intdigest(pixels)
            earlier = self._holders.setdefault(picture, [])
            if earlier and self._patients[earlier[0]] != patient:
                self.faults[study_id] = Exclusion.COPY
                self._copies.append((picture, patient))
            else:
                earlier.append(study_id)
                del self.faults[study_id]
                yield study_id, pixels

    def shared(self) -> pd.DataFrame:
        """Each kept study whose image had a copy, with the copy's patient."""
        rows = [(study, patient) for key, patient in self._copies for study in self._holders[key]]
        return pd.DataFrame(rows, columns=["study_id", "patient_id"], dtype="str")


def ingest(
    cohort: Cohort, folder: Path, side: int, store: Path, memo: Path, additions: Path | None = None
) -> Cohort:
    """Write the study folder, and return the cohort less the studies whose image can't be used.

    `store` keeps the small images by the content of the large ones, from one run to the next.
    `additions` is another study folder, whose studies join those of the cohort.
    """
    paths = cohort.studies["image"].dropna().tolist()
    added = _new_studies(additions, cohort) if additions else cohort.studies[:0]
    joined = pd.concat([cohort.studies, added]).sort_values(["date", "study_id"], ignore_index=True)
    kept, sieve = Cohort(joined, cohort.left_out, cohort.notes), _Sieve(joined)
    if paths:
        results = compute(Shrink(side), paths, digests(paths, memo), store, _SHARD_SIZE)
        rows: Iterator[tuple[str, bytes]] = zip(cohort.studies["study_id"], results, strict=True)
        if additions:
            rows = itertools.chain(rows, stream_images(additions, added["study_id"]))
        write_images(folder, sieve.sift(rows, side))
        kept = kept.without(sieve.faults)
    if cohort.askers and len(added):  # One question must never lie on both sides of a split.
        repeats = added.loc[asked_by_another(added, cohort.askers), "study_id"]
        kept = kept.without(dict.fromkeys(repeats, Exclusion.REPEATED_QUESTION))
    write_parquet(kept.studies.drop(columns="image"), folder / "studies.parquet")
    write_parquet(kept.left_out, folder / "left_out.parquet")
    write_parquet(sieve.shared(), folder / "copies.parquet")
    return kept


def _new_studies(additions: Path, cohort: Cohort) -> pd.DataFrame:
    """The folder's studies that the cohort lacks, with patients spelled as the cohort has them."""
    if not (additions / "studies.parquet").is_file():
        raise InputError(f"ingest.additions: {additions} is not a study folder")
    added = with_origin(read_parquet(additions / "studies.parquet"))
    wanted = field_columns(cohort.studies)
    if absent := [column.removeprefix(FIELD) for column in wanted if column not in added]:
        raise InputError(f"the prompt names {{{absent[0]}}}, which ingest.additions lacks")
    if CONTENT in cohort.studies:
        added[CONTENT] = added_keys(added)
    added = added.drop(columns=[name for name in field_columns(added) if name not in wanted])
    added = added[~added["study_id"].isin(cohort.studies["study_id"])]
    patients = pd.concat([cohort.studies["patient_id"], added["patient_id"]], ignore_index=True)
    added["patient_id"] = one_spelling(patients).to_numpy()[len(cohort.studies) :]
    return added.assign(image=None).astype(cohort.studies.dtypes.to_dict())


def _at_side(pixels: bytes, side: int) -> bytes:
    if len(pixels) == side * side:
        return pixels
    image = Image.frombytes("L", (math.isqrt(len(pixels)),) * 2, pixels)
    return image.resize((side, side), Image.Resampling.BICUBIC).tobytes()
