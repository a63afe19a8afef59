"""The sets demo's images: scikit-learn's UCI handwritten digits (Alpaydin and Kaynak)."""

from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

from calibrant.tasks.settings import Params

# Clean digits are classified so well that every set is one class, so noise is added, in units of
# the full ink. Per folder: how many images, and the noise's standard deviation.
_FOLDERS = {"train": (500, 0.3), "test": (900, 0.3), "shifted": (397, 0.45)}


def run(params: Params) -> None:
    """Write train/, test/ and shifted/, each with a folder per digit. They share no image."""
    digits, rng = load_digits(), np.random.default_rng(params.seed)
    order = iter(rng.permutation(len(digits.target)))
    for side, (count, noise) in _FOLDERS.items():
        for _, index in zip(range(count), order, strict=False):
            ink = digits.images[index] / 16 + rng.normal(0, noise, (8, 8))
            file = Path("data/digits", side, str(digits.target[index]), f"{index:04}.png")
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray((ink.clip(0, 1) * 255).round().astype(np.uint8)).save(file)
