"""Group an inbox's files into studies, and read each study's frontal image."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import pandas as pd
from PIL import Image

from calibrant.cohorts.images.faults import DamagedImage
from calibrant.cohorts.images.views import UNKNOWN, best_first
from calibrant.cohorts.patients import study_keys
from calibrant.errors import InputError
from calibrant.live.intake.arrivals import Arrival, Intake, keys_of
from calibrant.live.intake.inbox import Inbox
from calibrant.live.intake.listing import ImageFile, opened
from calibrant.live.reasons import Reason
from calibrant.progress import progress

_STUDIES_AT_ONCE = 256

Load = Callable[[str], Image.Image]
Study = tuple[Arrival, list[ImageFile]]  # its files, the best view first


def image_arrivals(
    listed: list[ImageFile], inbox: Inbox, intake: Intake, load: Load, bars_dicom: bool
) -> Iterator[Arrival]:
    """The new studies that are whole, or have been broken for so long that they go to review."""
    # Decoders and hashes release the interpreter's lock while they work.
    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
        studies = _new_studies(listed, inbox, intake, pool, bars_dicom)
        # A file too short to name its study may be the frontal view of any other.
        nameless = any(not files[0].study_id and not files[0].is_picture for _, files in studies)
        for start in range(0, len(studies), _STUDIES_AT_ONCE):
            some = studies[start : start + _STUDIES_AT_ONCE]
            pixels = pool.map(partial(_read_frontal, load=load), (files for _, files in some))
            for study, read in zip(some, pixels, strict=True):
                if arrival := _when_whole(study, read, inbox, load, nameless):
                    yield arrival
                else:
                    intake.waiting += 1
                    intake.tables = []
                    inbox.remember(study[0].paths, done=False)


def _new_studies(
    listed: list[ImageFile],
    inbox: Inbox,
    intake: Intake,
    pool: ThreadPoolExecutor,
    bars_dicom: bool,
) -> list[Study]:
    # A study that a manifest names is known without opening its files.
    done: list[str] = []
    fresh = [file for file in listed if not file.study_id and inbox.needs(file.path)]
    for _, files in _unseen([file for file in listed if file.study_id], intake, done):
        fresh += files
    inbox.settle([file.path for file in fresh])
    opening = pool.map(lambda file: opened(file, bars_dicom), fresh)
    images = list(progress(opening, "files opened", len(fresh)))
    others = [file.path for file, image in zip(fresh, images, strict=True) if not image]
    if others and not inbox.is_folder:
        raise InputError(f"{inbox.source} is no image, and no table in CSV, xlsx or Parquet")
    intake.ignored += len(others)
    studies = list(_unseen([image for image in images if image], intake, done))
    inbox.remember(done + others, done=True)
    return sorted(studies, key=lambda study: study[0].turn)


def _unseen(files: list[ImageFile], intake: Intake, done: list[str]) -> Iterator[Study]:
    """Group by study and patient, and add to `done` the paths of the studies that are decided."""
    patients: dict[str, str] = {}
    for file in files:  # A study's later rows often leave blank what its first row gave.
        if file.study_id and file.patient_id:
            patients.setdefault(file.study_id, file.patient_id)
    files = [
        replace(file, patient_id=patients[file.study_id], fault="")
        if file.study_id in patients and not file.patient_id
        else file
        for file in files
    ]
    groups = _by_study(files)
    keys = study_keys(pd.Series([group[0].study_id for group in groups.values()], dtype="str"))
    for ((sent_as, patient), group), key in zip(groups.items(), keys.tolist(), strict=True):
        paths = [file.path for file in group]
        if intake.is_repeat(sent_as, patient, key):
            done += paths
            continue
        best = group[0]
        day = next((file.day for file in group if file.day), "")
        inputs = next((file.inputs for file in group if file.inputs is not None), None)
        fault = Reason.UNLISTED if inputs is None else best.fault
        about = best.study_id or best.name, best.patient_id, patient, day, best.accession, fault
        yield Arrival(sent_as, *about, inputs=inputs or {}, paths=paths), group


def _by_study(files: list[ImageFile]) -> dict[tuple[str, str], list[ImageFile]]:
    """By what each was sent as, and by patient; the best view first."""
    patients = keys_of(file.patient_id for file in files)
    studies = [(file.sent_as, patient) for file, patient in zip(files, patients, strict=True)]
    # Files that share a study without naming it are copies of one image.
    rows = [(file.study_id and file.path, file.rank, not file.unfit) for file in files]
    images = pd.DataFrame(rows, columns=["image", "rank", "fit"])
    images["study_id"] = list(map(str, studies))
    groups: dict[tuple[str, str], list[ImageFile]] = {study: [] for study in studies}
    for at, rank, usable in best_first(images, images["fit"])[["rank", "usable"]].itertuples():
        groups[studies[at]].append(replace(files[at], rank=rank, is_usable=usable))
    return groups


def _read_frontal(files: list[ImageFile], load: Load) -> bytes | None:
    return _read(files[0], load) if files[0].is_usable else None


def _read(file: ImageFile, load: Load) -> bytes | None:
    try:
        return load(file.path).tobytes()
    except DamagedImage:
        return None
    except InputError:
        if file.content:  # It could be read a moment ago, so the fault is not the file's.
            raise
        return None


def _why_unread(file: ImageFile, load: Load) -> Reason:
    """Only a damaged file may be a copy in progress."""
    try:
        load(file.path)
    except DamagedImage as fault:
        return Reason(fault.reason)
    except InputError:
        pass
    return Reason.DAMAGED


def _when_whole(
    study: Study, pixels: bytes | None, inbox: Inbox, load: Load, nameless: bool
) -> Arrival | None:
    """The study with its image or its fault; None while it should wait."""
    arrival, files = study
    best = files[0]
    if any(map(inbox.is_changing, arrival.paths)):
        return None
    overdue = all(map(inbox.is_overdue, arrival.paths))
    if best.unfit:
        unsure, fault = nameless, Reason(best.unfit)
    elif not best.is_usable:
        unsure = nameless or not all(_read(f, load) for f in files)
        fault = Reason.UNKNOWN_VIEW if files[-1].rank == UNKNOWN else Reason.NO_FRONTAL
        fault = fault if best.study_id or _read(best, load) else Reason.DAMAGED
    else:
        unsure = pixels is None or arrival.fault == Reason.UNLISTED
        for other in files[1:] if overdue else ():
            if pixels is None and other.is_usable:
                best, pixels = other, _read(other, load)
        fault = Reason.DAMAGED if pixels else _why_unread(best, load)
        unsure = unsure and fault == Reason.DAMAGED
    if unsure and not overdue:
        return None
    return replace(
        arrival,
        file=best.name,
        content=best.content if pixels else "",
        fault=arrival.fault or ("" if pixels else fault if best.content else Reason.MISSING),
        inputs=arrival.inputs | {"pixels": pixels, "path": os.fsencode(best.path)},
    )
