"""The gate on images: is this one like those that the release has seen?

It looks at pixels alone. The outline and layout tell a chest from a photograph, the texture from
noise, a blank or a drawing, and the pose from a lateral, turned or inverted film. Where the
familiar images are equalised, the tones tell them from those that aren't.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import load_file, save

from calibrant.errors import InputError

BARRED_SHARE = 0.005  # of familiar images, by each cloud
FEWEST_PATIENTS = 20
MOST_IMAGES = 3000  # more add nothing to a covariance of this size
_THUMBNAIL = 16
_FOLDS = 5
# Spread that each feature is granted beyond what was seen. A DICOM file and its JPEG copy differ
# by some 6% in texture, which a cohort of one format would never show.
_SLACK = {"outline": 0.001, "layout": 0.001, "texture": 0.1, "tones": 0.01}


@dataclass(frozen=True)
class Cloud:
    """A Gaussian around familiar images' features."""

    centre: np.ndarray  # (k,)
    whitening: np.ndarray  # (k, k)

    @classmethod
    def fit(cls, features: np.ndarray, slack: float) -> "Cloud":
        from sklearn.covariance import ledoit_wolf

        variances, axes = np.linalg.eigh(ledoit_wolf(features)[0])
        return cls(features.mean(axis=0), axes / np.sqrt(variances + slack**2))

    def distances(self, features: np.ndarray) -> np.ndarray:
        return np.linalg.norm((features - self.centre) @ self.whitening, axis=1)


@dataclass(frozen=True)
class ImageGate:
    """Each cloud is scaled so that its edge lies at a distance of 1."""

    clouds: dict[str, Cloud]
    pose: "Pose | None"  # a gate of format 1 has none

    @classmethod
    def fit(cls, images: Iterable[np.ndarray], patients: np.ndarray) -> "ImageGate":
        """From square uint8 images and their patients, none of whom may calibrate."""
        names, numbers = np.unique(patients, return_inverse=True)
        if len(names) < FEWEST_PATIENTS:
            raise InputError(
                f"it takes the images of {FEWEST_PATIENTS} patients outside the calibration split "
                f"to learn what a familiar image is; there are {len(names)}."
            )
        measures, folds = _measure(images), numbers % _FOLDS
        kinds = [kind for kind in _SLACK if kind != "tones" or are_equalised(measures[kind])]
        clouds = {kind: _bounded(measures[kind], folds, _SLACK[kind]) for kind in kinds}
        return cls(clouds, Pose.fit(measures["pose"], folds))

    def strangeness(self, images: Iterable[np.ndarray]) -> np.ndarray:
        """(n,); an image above 1 is unfamiliar."""
        measures = _measure(images)
        each = [cloud.distances(measures[name]) for name, cloud in self.clouds.items()]
        if self.pose:
            each.append(self.pose.strangeness(measures["pose"]))
        return np.max(each, axis=0)

    def save(self, path: Path) -> None:
        parts = {**self.clouds, "pose": self.pose}
        arrays = {
            f"{name}.{part}": np.ascontiguousarray(array, np.float32)
            for name, fitted in parts.items()
            if fitted
            for part, array in vars(fitted).items()
        }
        path.write_bytes(save(arrays))

    @classmethod
    def load(cls, path: Path) -> "ImageGate":
        arrays = load_file(path)
        names = {key.partition(".")[0] for key in arrays}
        pose = Pose(arrays["pose.weights"], arrays["pose.offset"]) if "pose" in names else None
        clouds = {
            n: Cloud(arrays[f"{n}.centre"], arrays[f"{n}.whitening"]) for n in names - {"pose"}
        }
        return cls(clouds, pose)


def pictures(pixels: Iterable[bytes]) -> Iterable[np.ndarray]:
    return (np.frombuffer(one, np.uint8).reshape(math.isqrt(len(one)), -1) for one in pixels)


def _bounded(features: np.ndarray, folds: np.ndarray, slack: float) -> Cloud:
    """The edge is set on patients left out of the fit, who lie as far out as new ones will."""
    distances = [
        Cloud.fit(features[folds != fold], slack).distances(features[folds == fold])
        for fold in range(_FOLDS)
    ]
    edge = max(np.quantile(np.concatenate(distances), 1 - BARRED_SHARE, method="higher"), 1e-6)
    cloud = Cloud.fit(features, slack)
    return Cloud(cloud.centre, cloud.whitening / edge)


def _measure(images: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
    rows = ((_layout(image), _texture(image), tones(image), sketch(image)) for image in images)
    layouts, textures, all_tones, sketches = zip(*rows, strict=True)
    outlines = np.reshape(layouts, (-1, 4, _THUMBNAIL // 4, 4, _THUMBNAIL // 4)).mean(axis=(2, 4))
    return {
        "outline": outlines.reshape(len(layouts), -1),
        "layout": np.array(layouts),
        "texture": np.array(textures),
        "tones": np.array(all_tones),
        "pose": np.array(sketches),
    }


def _layout(image: np.ndarray) -> np.ndarray:
    """A thumbnail without its brightness and contrast, which vary with exposure."""
    small = Image.fromarray(image).convert("F").resize((_THUMBNAIL,) * 2, Image.Resampling.BOX)
    values = np.asarray(small, np.float64).ravel()
    return (values - values.mean()) / (values.std() + 1)


def _texture(image: np.ndarray) -> np.ndarray:
    """At four scales, the log of the mean step between neighbours, down and across."""
    picture, steps = Image.fromarray(image).convert("F"), []
    for factor in (1, 2, 4, 8):
        values = np.asarray(picture.reduce(factor))
        steps += [np.abs(np.diff(values, axis=axis)).mean(dtype=np.float64) for axis in (0, 1)]
    return np.log(np.array(steps) + 0.1)


# Histogram equalising, as of MIMIC-CXR's JPEGs, shows in a picture's grey levels.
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


_POSE_BARRED_SHARE = 0.01  # of familiar images
_SIDE, _CELLS = 32, 8
# Bounds on the edge, in log odds of a wrong film. Under the first, barring would be a waste; the
# second keeps a cohort's own turned films from making such films familiar.
_EDGES = (-3.0, 0.0)
_UNIT = 10.0  # log odds to a unit of strangeness


@dataclass(frozen=True)
class Pose:
    """Is this an upright frontal view? A linear classifier of the directions of a film's edges.

    Cohorts hold no wrong films to learn from, so it learns from spoiled copies of the right ones.
    """

    weights: np.ndarray  # (k,)
    offset: np.ndarray  # (1,)

    @classmethod
    def fit(cls, sketches: np.ndarray, folds: np.ndarray) -> "Pose":
        """The edge is set on patients left out of the fit, like that of a `Cloud`."""
        right = _edges(sketches)
        wrong = np.stack([_edges(copies) for copies in _spoiled(sketches)], axis=1)
        odds = np.empty(len(right))
        for fold in np.unique(folds):
            out = folds == fold
            weights, offset = _separate(right[~out], wrong[~out])
            odds[out] = right[out] @ weights + offset
        edge = np.clip(np.quantile(odds, 1 - _POSE_BARRED_SHARE), *_EDGES)
        weights, offset = _separate(right, wrong)
        return cls(weights / _UNIT, 1 + (offset - edge) / _UNIT)

    def strangeness(self, sketches: np.ndarray) -> np.ndarray:
        """(n,); above 1, the film is turned, inverted or no frontal view."""
        return _edges(sketches) @ self.weights + self.offset


def sketch(image: np.ndarray) -> np.ndarray:
    small = Image.fromarray(image).resize((_SIDE, _SIDE), Image.Resampling.BOX)
    return np.asarray(small, np.float32)


def _spoiled(sketches: np.ndarray) -> list[np.ndarray]:
    """Half a chest, stretched, stands in for a lateral: one lung, with the spine at its side."""
    halves = (sketches[:, :, start : start + _SIDE // 2] for start in (2, _SIDE // 2 - 2))
    copies = [np.rot90(sketches, axes=(1, 2)), sketches[:, ::-1], 255 - sketches]
    copies += [np.repeat(half, 2, axis=2) for half in halves]
    return [*copies, *(copy[:, :, ::-1] for copy in copies)]


def _edges(sketches: np.ndarray) -> np.ndarray:
    """(n, k): in each cell of a grid, how much the film brightens in each of eight directions."""
    down, across = np.gradient(sketches / (sketches.std((1, 2), keepdims=True) + 1), axis=(1, 2))
    slopes = (across, down, (across + down) / 2**0.5, (across - down) / 2**0.5)
    rises = np.stack([np.maximum(sign * slope, 0) for slope in slopes for sign in (1, -1)], axis=1)
    cells = rises.reshape(len(sketches), -1, _SIDE // _CELLS, _CELLS, _SIDE // _CELLS)
    return np.sqrt(cells.mean(axis=(2, 4))).reshape(len(sketches), -1)


def _separate(right: np.ndarray, wrong: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log odds of a wrong film, from features (n, k) and (n, copies, k)."""
    from sklearn.linear_model import LogisticRegression

    features = np.concatenate([right, wrong.reshape(-1, right.shape[1])])
    model = LogisticRegression(class_weight="balanced", max_iter=1000)
    model.fit(features, np.arange(len(features)) >= len(right))
    return model.coef_[0], model.intercept_
