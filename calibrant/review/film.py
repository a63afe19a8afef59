"""A study's image as the page gets it: grey levels at their own depth, and a first window."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from calibrant.cohorts.images import load_original
from calibrant.errors import InputError

_DEEPEST = 65535


@dataclass(frozen=True)
class Film:
    levels: np.ndarray  # (rows, columns) of uint8, or of little-endian uint16
    black: float
    white: float
    notice: str = ""


def film_of(image: Path | None, pixels: bytes | None) -> Film:
    """The original; or, with a notice, the small picture that was stored."""
    why = "its file is gone or has changed"
    if image and image.exists():
        try:
            return _whole_numbers(*load_original(image))
        except InputError as error:
            why = str(error)
    side = math.isqrt(len(pixels or b""))
    stored = np.frombuffer(pixels or b"", np.uint8).reshape(side, side)
    instead = f" This is the picture of {side} by {side} pixels that the models saw."
    return Film(stored, 0, 255, f"The original can't be shown: {why}.{instead if side else ''}")


def _whole_numbers(levels: np.ndarray, black: float, white: float) -> Film:
    low, span = float(levels.min()), float(np.ptp(levels))
    exact = span <= _DEEPEST and bool((levels == np.rint(levels)).all())
    scale = 1 if exact else _DEEPEST / (span or 1)
    kind = "u1" if exact and span < 256 else "<u2"
    whole = np.rint((levels - low) * scale).astype(kind)
    black, white = sorted((black, white))
    return Film(whole, (black - low) * scale, (white - low) * scale)
