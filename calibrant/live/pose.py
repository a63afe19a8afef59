"""Is this an upright frontal view? A linear classifier of the directions of a film's edges.

Cohorts hold no wrong films to learn from, so it learns from spoiled copies of the right ones.
"""

from dataclasses import dataclass

import numpy as np
from PIL import Image

BARRED_SHARE = 0.01  # of familiar images
_SIDE, _CELLS = 32, 8
# Bounds on the edge, in log odds of a wrong film. Under the first, barring would be a waste; the
# second keeps a cohort's own turned films from making such films familiar.
_EDGES = (-3.0, 0.0)
_UNIT = 10.0  # log odds to a unit of strangeness


@dataclass(frozen=True)
class Pose:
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
        edge = np.clip(np.quantile(odds, 1 - BARRED_SHARE), *_EDGES)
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
