"""Were images histogram-equalised, as MIMIC-CXR's JPEGs are? Their grey levels tell."""

from collections.abc import Iterable

import numpy as np

_SHARES = np.arange(1, 20) / 20
_BLACK = 4  # Equalising leaves a black border as it is, however wide.
# The median film is under 8 grey levels from even if equalised, and over 30 if not (NIH, Open-i).
_MOST_UNEVEN = 14 / 255


def tones(image: np.ndarray) -> np.ndarray:
    """How far each of 19 quantiles lies from where equalising puts it, on a scale of 1."""
    counts = np.bincount(image.ravel(), minlength=256)
    counts[: _BLACK + 1] = 0
    return np.searchsorted(counts.cumsum(), _SHARES * counts.sum()) / 255 - _SHARES


def are_equalised(all_tones: Iterable[np.ndarray]) -> bool:
    return bool(np.median([np.abs(one).mean() for one in all_tones]) < _MOST_UNEVEN)
