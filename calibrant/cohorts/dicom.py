"""Pixels and headers of DICOM files."""

import functools
import io
import logging
import re
import warnings
from collections.abc import Mapping, Sequence
from types import ModuleType

import numpy as np

from calibrant.errors import InputError

NOT_CHEST, RAW = "not a chest", "not for presentation"
FITNESS_TAGS = ("BodyPartExamined", "Modality", "PresentationIntentType")
# Radiographs, and scanned or exported ones: "other" and "secondary capture".
_FILMS = ("", "CR", "DX", "DR", "RG", "XR", "OT", "SC")
_CHEST = re.compile("CHEST|THORA(?!CIC.?SPINE)|TORA[XC]|LUNG|PULM|POUMON|HEART|RIB|CXR")
_UNSTATED = ("", "UNKNOWN", "NONE", "OTHER", "UNDEFINED", "UNSPECIFIED")


def is_dicom(data: bytes) -> bool:
    return data[128:132] == b"DICM"


def pixels(data: bytes) -> np.ndarray:
    """The first frame as a viewer shows it: rescaled, windowed, and brighter where denser."""
    pydicom = _pydicom()
    dataset = pydicom.dcmread(io.BytesIO(data))
    syntax = dataset.file_meta.TransferSyntaxUID
    if not pydicom.pixels.get_decoder(syntax).is_available:
        raise InputError(f"DICOM images in {syntax.name} need: pip install 'pylibjpeg[all]'")
    values = pydicom.pixels.pixel_array(dataset, index=0)
    if values.ndim == 3:
        return values.mean(axis=2)
    shown = values
    if values.dtype.kind in "iu" and values.itemsize <= 2:
        # Looking each grey level up is several times quicker than windowing each pixel.
        shown = np.arange(256**values.itemsize).astype(values.dtype)
    shown = pydicom.pixels.apply_voi_lut(pydicom.pixels.apply_modality_lut(shown, dataset), dataset)
    shown = shown.astype(np.float32)
    if dataset.PhotometricInterpretation == "MONOCHROME1":
        shown = -shown
    return shown[values] if shown.ndim == 1 else shown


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
        dataset = _pydicom().dcmread(path, stop_before_pixels=True, specific_tags=list(tags))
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
    import pydicom.pixels

    # Its complaints about a header quote the values, which identify patients.
    logging.getLogger("pydicom").propagate = False
    warnings.filterwarnings("ignore", module="pydicom")
    return pydicom
