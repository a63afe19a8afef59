"""Any radiograph as a small upright 8-bit square, with bone bright."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from calibrant.cohorts.images import dicom
from calibrant.cohorts.images.faults import DamagedImage, OversizedImage, check_size
from calibrant.errors import InputError
from calibrant.limits import IMAGE_PIXELS

_BYTES_PER_PIXEL = 8  # at most: four channels of 16 bits
# How far beyond the anatomy's range, as a share of it, a lone grey level is no longer anatomy.
_GAP = 0.25
_GAP_8_BIT = 1.0  # a finished picture, whose look releases are calibrated on

GreyRange = Callable[[np.ndarray], tuple[float, float]]


def load_image(path: str | os.PathLike[str], side: int) -> Image.Image:
    """The centre square of a JPEG, PNG, TIFF or DICOM image, `side` pixels wide, in mode L.

    Grey values are stretched over 0 to 255, so that bit depth makes no difference.
    """
    return _load(path, side, _anatomy_range)


def load_image_format_1(path: str | os.PathLike[str], side: int) -> Image.Image:
    """As releases of format 1 were calibrated: padding and markers count in the stretch."""
    return _load(path, side, _whole_range)


def load_original(path: str | os.PathLike[str]) -> tuple[np.ndarray, float, float]:
    """The whole image at its own size and depth, with bone bright, for a person to window.

    With it come the levels that `load_image` shows as black and as white.
    """
    with _decoding(path) as data:
        if dicom.is_dicom(data):
            stored, shown = dicom.stored_and_shown(data)
        else:
            stored = shown = _decode(data, IMAGE_PIXELS)
        inverted = shown.flat[stored.argmax()] < shown.flat[stored.argmin()]
        levels = np.multiply(stored, -1 if inverted else 1, dtype=np.float32)
        black, white = _anatomy_range(shown)
        return levels, float(levels[shown <= black].max()), float(levels[shown >= white].min())


def _load(path: str | os.PathLike[str], side: int, grey_range: GreyRange) -> Image.Image:
    with _decoding(path) as data:
        values = dicom.pixels(data) if dicom.is_dicom(data) else _decode(data, side)
        picture = _stretch(values, *grey_range(values))
    width, height = picture.size
    crop = min(width, height)
    box = ((width - crop) / 2, (height - crop) / 2, (width + crop) / 2, (height + crop) / 2)
    return picture.resize((side, side), Image.Resampling.BICUBIC, box, reducing_gap=2)


@contextmanager
def _decoding(path: str | os.PathLike[str]) -> Iterator[bytes]:
    try:
        check_size(Path(path).stat().st_size / _BYTES_PER_PIXEL)
        data = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"an image can't be read: {error.strerror}") from None
    try:
        yield data
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise OversizedImage from None
    except Exception:
        # Decoders raise many kinds of error, and some quote the file's header.
        raise DamagedImage("an image is damaged or cut off") from None


def _decode(data: bytes, side: int) -> np.ndarray:
    picture = Image.open(io.BytesIO(data))
    check_size(picture.width * picture.height)
    # A JPEG is decoded at 1/2, 1/4 or 1/8 of its size where that still covers `side`.
    picture.draft("L", (side, side))
    picture.load()
    ImageOps.exif_transpose(picture, in_place=True)
    deep = picture.mode.startswith(("I", "F"))
    return np.asarray(picture if deep else picture.convert("L"))


def _stretch(values: np.ndarray, low: float, high: float) -> Image.Image:
    if values.dtype == np.uint8 and (low, high) == (0, 255):
        return Image.fromarray(values)
    scaled = np.subtract(values, low, dtype=np.float32)
    scaled *= 255
    scaled /= high - low or 1
    return Image.fromarray(np.rint(scaled, out=scaled).clip(0, 255, out=scaled).astype(np.uint8))


def _whole_range(values: np.ndarray) -> tuple[float, float]:
    return float(values.min()), float(values.max())


def _anatomy_range(values: np.ndarray) -> tuple[float, float]:
    """The darkest and brightest level, less padding and markers: lone levels far from the rest."""
    gap = _GAP_8_BIT if values.dtype == np.uint8 else _GAP
    low, high = _whole_range(values)
    for _ in range(2):  # A border and a marker may lie at the same end.
        inner = values[(values > low) & (values < high)]
        if inner.size < values.size / 10:
            break
        darkest, brightest = float(inner.min()), float(inner.max())
        far = gap * (brightest - darkest) or np.inf
        if max(darkest - low, high - brightest) <= far:
            break
        low = darkest if darkest - low > far else low
        high = brightest if high - brightest > far else high
    return low, high
