"""Predictors of alignment. Each is stored as plain JSON."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

PREDICTORS = ("logistic", "forest", "xgboost")
UNLEARNED = "agreement"  # the name of a score whose weights were fixed beforehand
FOLDS = 4
PENALTIES = (10.0, 100.0, 1000.0)
MAX_CHOICE_ROWS = 5000  # more would only make the cross-validation slower


@dataclass(frozen=True)
class Logistic:
    weights: np.ndarray  # (k,)
    intercept: float
    name: str = "logistic"

    @classmethod
    def fit(
        cls, features: np.ndarray, outcomes: np.ndarray, penalty: float | np.ndarray
    ) -> "Logistic":
        """A ridge penalty on the standardised features: one for all, or one for each."""
        from sklearn.linear_model import LogisticRegression

        if outcomes.all() or not outcomes.any():
            odds = (outcomes.sum() + 1) / ((~outcomes).sum() + 1)
            return cls(np.zeros(features.shape[1]), float(np.log(odds)), "constant")
        mean, scale = features.mean(axis=0), features.std(axis=0)
        scale[scale <= 1e-12 * np.abs(mean)] = np.inf  # a constant feature gets no weight
        scale *= np.sqrt(penalty)
        model = LogisticRegression(C=1, solver="newton-cholesky")
        weights = model.fit((features - mean) / scale, outcomes).coef_[0] / scale
        return cls(weights, float(model.intercept_[0] - weights @ mean))

    def predict(self, features: np.ndarray) -> np.ndarray:
        # Not a matrix product, whose rounding depends on a row's place: equal rows must tie.
        return expit((np.ascontiguousarray(features) * self.weights).sum(axis=1) + self.intercept)

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "weights": self.weights.tolist(), "intercept": self.intercept}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Logistic":
        return cls(np.array(stored["weights"]), stored["intercept"], stored["name"])


@dataclass(frozen=True)
class Trees:
    """A random forest or boosted trees, both grown by XGBoost."""

    booster: Any
    name: str

    @classmethod
    def fit(cls, features: np.ndarray, outcomes: np.ndarray, name: str, seed: int) -> "Trees":
        import xgboost

        settings: dict[str, Any] = {"seed": seed, "nthread": 1, "max_bin": 32}
        if name == "forest":
            # Under squared error, one unshrunk round makes each leaf its share of aligned rows.
            rounds = 1
            settings |= {"objective": "reg:squarederror", "num_parallel_tree": 100, "eta": 1}
            settings |= {"subsample": 0.632, "colsample_bynode": features.shape[1] ** -0.5}
            settings |= {"lambda": 0, "max_depth": 8, "min_child_weight": 5}
        else:
            rounds = 100
            settings |= {"objective": "binary:logistic", "eta": 0.05, "max_depth": 3}
            settings |= {"subsample": 0.8, "colsample_bytree": 0.8}
        rows = xgboost.DMatrix(features, outcomes, nthread=1)
        return cls(xgboost.train(settings, rows, rounds), name)

    def predict(self, features: np.ndarray) -> np.ndarray:
        if not len(features):
            return np.zeros(0)
        return self.booster.inplace_predict(features).astype(np.float64)

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "trees": self.booster.save_raw("json").decode()}


Predictor = Logistic | Trees
Option = str | float | np.ndarray  # a kind of trees, or a logistic penalty


def fit_predictor(
    name: str,
    features: np.ndarray,
    aligned: np.ndarray,
    patients: np.ndarray,
    seed: int,
    shrinkage: float | np.ndarray = 1.0,
) -> Predictor:
    """Fit one of PREDICTORS, or with "auto" the one that cross-validates best on these rows.

    Rows that are all aligned, or all misaligned, give the same score to everything.
    shrinkage: (k,), each feature's share of the logistic penalty.
    """
    options: list[Option] = [trees for trees in PREDICTORS[1:] if name in ("auto", trees)]
    if name in ("auto", "logistic"):
        options[:0] = [penalty * shrinkage for penalty in PENALTIES]
    if len(options) > 1:
        rows = np.random.default_rng(seed).permutation(len(aligned))[:MAX_CHOICE_ROWS]
        sample = features[rows], aligned[rows], folds(patients[rows], seed)
        options.sort(key=lambda option: _held_out_error(option, *sample, seed))
    return _fit(options[0], features, aligned, seed)


def predictor_from_json(stored: dict[str, Any]) -> Predictor:
    if "trees" not in stored:
        return Logistic.from_json(stored)
    import xgboost

    trees = bytearray(stored["trees"].encode())
    return Trees(xgboost.Booster({"nthread": 1}, model_file=trees), stored["name"])


def folds(patients: np.ndarray, seed: int) -> np.ndarray:
    """Each row's fold, the same for all rows of a patient."""
    distinct, codes = np.unique(patients, return_inverse=True)
    return np.random.default_rng(seed).permutation(len(distinct))[codes] % FOLDS


def _fit(option: Option, features: np.ndarray, aligned: np.ndarray, seed: int) -> Predictor:
    if isinstance(option, str) and aligned.any() and not aligned.all():
        return Trees.fit(features, aligned, option, seed)
    return Logistic.fit(features, aligned, 1 if isinstance(option, str) else option)


def _held_out_error(
    option: Option, features: np.ndarray, aligned: np.ndarray, fold: np.ndarray, seed: int
) -> float:
    """The Brier score, summed over folds."""
    error = 0.0
    for held in (fold == at for at in np.unique(fold)):
        predictor = _fit(option, features[~held], aligned[~held], seed)
        error += ((predictor.predict(features[held]) - aligned[held]) ** 2).sum()
    return error


def auc(scores: np.ndarray, aligned: np.ndarray) -> np.ndarray:
    """The area under the ROC curve for scores, (n,), or for each of their columns, (n, k)."""
    from scipy.stats import rankdata

    good, bad = int(aligned.sum()), int((~aligned).sum())
    if not good or not bad:
        return np.full(scores.shape[1:], 0.5)
    return (rankdata(scores, axis=0)[aligned].mean(axis=0) - (good + 1) / 2) / bad
