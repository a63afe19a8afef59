"""Pixels and headers of DICOM files."""

import functools
import io
import logging
import re
import warnings
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO

import numpy as np

from calibrant.cohorts.images.faults import UnsupportedImage, check_size

NOT_CHEST, RAW = "not a chest", "not for presentation"
FITNESS_TAGS = ("BodyPartExamined", "Modality", "PresentationIntentType")
# Radiographs, and scanned or exported ones: "other" and "secondary capture".
_FILMS = ("", "CR", "DX", "DR", "RG", "XR", "OT", "SC")
_CHEST = re.compile("CHEST|THORA(?!CIC.?SPINE)|TORA[XC]|LUNG|PULM|POUMON|HEART|RIB|CXR")
_UNSTATED = ("", "UNKNOWN", "NONE", "OTHER", "UNDEFINED", "UNSPECIFIED")
# Without its preamble, a file opens with an element of group 2 or 8: a tag, then a type or length.
_BARE = re.compile(rb"(DICM)?[\x02\x08]\0[\0-\x20]\0([A-Z]{2}.\0|.\0\0\0)", re.DOTALL)
_DEFLATED = b"1.2.840.10008.1.2.1.99"
# What pydicom can't decode with Pillow, by transfer syntax. Its plugin for JPEG is under the GPL.
_CODECS = {
    "1.2.840.10008.1.2.4.51": "jpeg8_decode",  # 12-bit JPEG
    "1.2.840.10008.1.2.4.57": "jpeg8_decode",  # JPEG Lossless
    "1.2.840.10008.1.2.4.70": "jpeg8_decode",
    "1.2.840.10008.1.2.4.80": "jpegls_decode",
    "1.2.840.10008.1.2.4.81": "jpegls_decode",
}


def is_dicom(data: bytes) -> bool:
    """From a file's first 132 bytes or more."""
    return data[128:132] == b"DICM" or bool(_BARE.match(data))


def pixels(data: bytes) -> np.ndarray:
    """The first frame as a viewer shows it: rescaled, windowed, and brighter where denser."""
    return stored_and_shown(data)[1]


def stored_and_shown(data: bytes) -> tuple[np.ndarray, np.ndarray]:
    """The first frame's own levels, which no window has clipped, and then its `pixels`."""
    dataset = _read(io.BytesIO(data))
    check_size(dataset.Rows * dataset.Columns)
    values = _first_frame(dataset)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        values = _pydicom().pixels.apply_color_lut(values, dataset)
    if values.ndim == 3:
        grey = values[..., :3].mean(axis=2)
        return grey, grey
    shown = _shown(values, dataset)
    # A MONOCHROME1 film usually says INVERSE as well, and means the same inversion by it.
    inverse = dataset.get("PresentationLUTShape") == "INVERSE"
    inverse |= dataset.PhotometricInterpretation == "MONOCHROME1"
    return values, -shown if inverse else shown


def _read(file: BinaryIO, **options: Any) -> Any:
    head = file.read(2048)
    if not is_dicom(head):
        raise ValueError("not DICOM")
    start = 132 if head[128:132] == b"DICM" else 4 if head[:4] == b"DICM" else 0
    if _DEFLATED in head:
        file.seek(start)
        _check_inflated_size(file)
    file.seek(4 if start == 4 else 0)
    return _pydicom().dcmread(
        io.BytesIO(file.read()) if start == 4 else file, force=True, **options
    )


def _check_inflated_size(file: BinaryIO) -> None:
    """pydicom inflates a whole file in memory, even for its header."""
    _pydicom().filereader.read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    while block := file.read(4096):
        size += len(inflater.decompress(block))
        check_size(size / 2)


def _first_frame(dataset: Any) -> np.ndarray:
    pydicom = _pydicom()
    # A bare data set names no syntax, and pydicom has already told its two kinds apart.
    syntax = dataset.file_meta.get("TransferSyntaxUID") or pydicom.uid.ExplicitVRLittleEndian
    dataset.file_meta.TransferSyntaxUID = syntax
    if syntax in _CODECS:
        return _decompress(dataset, _CODECS[syntax])
    with suppress(NotImplementedError):
        if pydicom.pixels.get_decoder(syntax).is_available:
            return pydicom.pixels.pixel_array(dataset, index=0)
    if "PixelData" not in dataset:
        raise ValueError("cut off")
    raise UnsupportedImage("a DICOM image has a compression that can't be read")


def _decompress(dataset: Any, codec: str) -> np.ndarray:
    import imagecodecs

    frames = int(dataset.get("NumberOfFrames") or 1)
    frame = _pydicom().encaps.get_frame(dataset.PixelData, 0, number_of_frames=frames)
    # With room for no more than the header announces, a larger frame fails before it is decoded.
    room = np.empty(dataset.Rows * dataset.Columns * min(dataset.SamplesPerPixel, 4) * 2, np.uint8)
    values = getattr(imagecodecs, codec)(frame, out=room.data)
    if dataset.get("PixelRepresentation"):  # JPEG knows no sign
        spare = max(0, 8 * values.itemsize - dataset.BitsStored)
        return (values << spare).view(f"i{values.itemsize}") >> spare
    return values


def _shown(values: np.ndarray, dataset: Any) -> np.ndarray:
    """Rescaled and windowed, as float32. A step that the header garbles is skipped."""
    levels = values
    if values.dtype.kind in "iu" and values.itemsize <= 2:
        # Looking each grey level up is several times quicker than windowing each pixel.
        levels = np.arange(256**values.itemsize).astype(values.dtype)
    steps = [levels]
    if "VOILUTFunction" in dataset and not dataset.VOILUTFunction:
        del dataset.VOILUTFunction
    for step in (_pydicom().pixels.apply_modality_lut, _pydicom().pixels.apply_voi_lut):
        with suppress(ValueError, TypeError, AttributeError, IndexError):
            steps.append(step(steps[-1], dataset))
    for result in reversed(steps):
        shown = result.astype(np.float32)
        shown = shown[values] if shown.ndim == 1 else shown
        if shown.min() < shown.max():  # else a slope of 0, or a window beside the film
            break
    return shown


def unfit(path: str) -> str:
    """NOT_CHEST or RAW if the header says so; "" for a finished chest film or an unstated one."""
    return unfit_header(read_tags(path, FITNESS_TAGS) or {})


def unfit_header(tags: Mapping[str, str]) -> str:
    """As `unfit`, from the values of FITNESS_TAGS."""
    part, modality, intent = (tags.get(tag, "").strip().upper() for tag in FITNESS_TAGS)
    if modality not in _FILMS or not (part in _UNSTATED or _CHEST.search(part)):
        return NOT_CHEST
    return RAW if "PROCESSING" in intent else ""


def read_tags(path: str, tags: Sequence[str]) -> dict[str, str] | None:
    """The values of these keywords, "" where absent; None if the header is damaged or not DICOM.

    A code sequence gives the meaning of its first code.
    """
    try:
        with Path(path).open("rb") as file:
            dataset = _read(file, stop_before_pixels=True, specific_tags=list(tags))
        values = {tag: dataset.get(tag) for tag in tags}
        return {
            tag: str((value[0].get("CodeMeaning") if value and "Sequence" in tag else value) or "")
            for tag, value in values.items()
        }
    except Exception:
        return None


@functools.cache
def _pydicom() -> ModuleType:
    import pydicom
    import pydicom.encaps
    import pydicom.pixels

    # Its complaints about a header quote the values, which identify patients.
    logging.getLogger("pydicom").propagate = False
    warnings.filterwarnings("ignore", module="pydicom")
    return pydicom


def mostly_dicom(paths: Sequence[str]) -> bool:
    """By the headers of up to about 50 of these files."""
    headers = [read_tags(path, ["Rows"]) for path in paths[:: len(paths) // 50 + 1]]
    return sum(bool(header and header["Rows"]) for header in headers) > len(headers) / 2
