"""A run's logits as the stages keep them: an .npz that `calibrant sets` also reads."""

from pathlib import Path

import numpy as np

from calibrant.conformal.sets.sample import Sample
from calibrant.errors import InputError

_FORMAT = 1
LOGITS, SHIFTED = "logits.npz", "shifted.npz"


def write_sample(sample: Sample, path: Path) -> None:
    """Patients are stored as codes, never by id."""
    arrays = {name: value for name, value in vars(sample).items() if value is not None}
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, format=_FORMAT, **arrays)


def read_sample(path: Path) -> Sample:
    with np.load(path, allow_pickle=False) as arrays:
        if arrays["format"] > _FORMAT:
            raise InputError(f"{path} is from a newer calibrant: upgrade.")
        classes = arrays["classes"].tolist() if "classes" in arrays else None
        return Sample(arrays["logits"], arrays["labels"], arrays.get("groups"), classes)
