"""Prediction sets for any classifier."""

import inspect
import json
import warnings
from collections.abc import Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np

from calibrant.conformal.patients import earlier_studies
from calibrant.conformal.sets import inputs
from calibrant.conformal.sets.blocks import Reading
from calibrant.conformal.sets.fitting import Fit, Recipe, fit_rule
from calibrant.conformal.sets.rule import Rule
from calibrant.errors import InputError
from calibrant.io.atomic import replacing
from calibrant.limits import NESTING

_KIND, _FORMAT = "calibrant.PredictionSets", 2


class PredictionSets:
    """Sets of classes that hold the true one with probability at least 1 - alpha.

    That holds for new rows that are exchangeable with those given to `fit`, none of which the
    classifier trained on. It is an average over rows, not a promise for each. Where patients
    repeat, give `groups` to both `fit` and `predict`.

    Args:
        alpha: The share of sets that may miss.
        score: "aps", "raps", "saps" or "lac"; or "auto", for whichever gives the smallest sets.
        scaling: "confts" finds the temperature with the smallest sets. "temperature", "platt",
            "vector" and "entropy" fit the likelihood. None leaves the logits as they are.
        temperature: A fixed temperature. Nothing is then tuned, and "auto" means "lac".
        allow_empty: Whether a set may leave out even the top class.
        random_state: Seeds the choice of tuning rows, and each row's draw.
        class_conditional: Give the guarantee for each class apart. A class with too few rows for
            that is in every set, unless `pool_rare_classes` gives such classes one threshold.
        penalty: What a rank costs in RAPS (0.001 if None) and SAPS (0.2).
        entropy_weight: The weight of the entropy in `scaling="entropy"`.

    Attributes:
        classes_: (classes,) the name, or else the number, of each column.
        score_, temperature_: What is in use, after tuning.
        n_tuning_, n_calibration_: How the rows were divided.
        rare_classes_: The classes too rare for a class-conditional threshold.
        most_studies_: How many rows of one patient count; None if fitted without `groups`.
    """

    def __init__(
        self,
        alpha: float = 0.1,
        score: str = "auto",
        scaling: str | None = "confts",
        temperature: float | None = None,
        allow_empty: bool = False,
        random_state: int | None = 0,
        *,
        class_conditional: bool = False,
        pool_rare_classes: bool = False,
        penalty: float | None = None,
        entropy_weight: float = 0.2,
    ) -> None:
        self.alpha = alpha
        self.score = score
        self.scaling = scaling
        self.temperature = temperature
        self.allow_empty = allow_empty
        self.random_state = random_state
        self.class_conditional = class_conditional
        self.pool_rare_classes = pool_rare_classes
        self.penalty = penalty
        self.entropy_weight = entropy_weight

    def fit(
        self, logits: Any, labels: Any, groups: Any = None, classes: Sequence[Any] | None = None
    ) -> Self:
        """Tune on about 30% of the rows (fewer of a large set), and calibrate on the rest.

        Args:
            logits: (rows, classes) logits or probabilities: an array, tensor or table.
            labels: (rows,) column numbers from 0, or class names. Where the names are numbers,
                labels are names.
            groups: (rows,) each row's patient, if patients repeat. Give the oldest rows first.
            classes: The columns' names. A DataFrame's own serve by default.
        """
        params = self.get_params()
        seed = _seed(params.pop("random_state"))
        recipe, matrix = Recipe(**params), inputs.as_matrix(logits)
        n_rows, n_classes = matrix.shape
        if not n_rows:
            raise InputError("The logits have no rows to calibrate on.")
        names = inputs.class_names(logits, classes, n_classes)
        if names and classes is None:
            inputs.refuse_other_columns(names)
        columns = inputs.label_columns(inputs.as_vector(labels, "labels", n_rows), n_classes, names)
        if groups is not None:
            groups = inputs.group_codes(inputs.as_vector(groups, "groups", n_rows))
        reading = Reading(seed, inputs.probability_total(matrix))
        return self._adopt(
            fit_rule(recipe, matrix, columns, groups, reading),
            params | {"random_state": seed},
            names or list(range(n_classes)),
            inputs.class_names(logits, None, n_classes),
            inputs.share_summing_to_one(matrix),
        )

    def predict(self, logits: Any, groups: Any = None) -> np.ndarray:
        """(rows, classes) bool: which classes are in each row's set, in the order of `classes_`.

        `groups` is each row's patient. A patient's rows after the first `most_studies_` get every
        class, with a warning: otherwise one patient's many wrong rows could outweigh all others.
        """
        sets = self._sets(logits)
        if groups is None:
            return sets
        later = self.over_limit(inputs.as_vector(groups, "groups", len(sets)))
        sets[later] = True
        if self.most_studies_ is None:
            warnings.warn(
                "These sets were fitted with no limit on a patient's rows, so a frequent patient "
                "can lower their coverage. Fit them again, with the calibration rows' patients.",
                stacklevel=2,
            )
        elif later.any():
            warnings.warn(
                f"{later.sum():,} of {len(sets):,} rows come after their patient's first "
                f"{self.most_studies_}, so their sets hold every class.",
                stacklevel=2,
            )
        return sets

    def over_limit(self, groups: Any) -> np.ndarray:
        """(rows,) bool: the rows that come after their patient's first `most_studies_`."""
        self._require_fit()
        patients = inputs.as_vector(groups, "groups", len(groups))
        if self.most_studies_ is None:
            return np.zeros(len(patients), dtype=bool)
        return earlier_studies(inputs.group_codes(patients)) >= self.most_studies_

    def predict_classes(self, logits: Any, groups: Any = None) -> list[list[Any]]:
        """Each row's set, as a list of class names."""
        sets = self.predict(logits, groups)
        names = self.classes_[np.nonzero(sets)[1]].tolist()
        ends = np.cumsum(sets.sum(axis=1)).tolist()
        return [names[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def save(self, path: str | Path) -> None:
        """Write the fitted object as JSON. It holds no row of the data."""
        self._require_fit()
        content = {"kind": _KIND, "format": _FORMAT, "rule": self.rule_.to_json()} | self._saved
        text = json.dumps(content, indent=1, allow_nan=False, default=lambda value: value.item())
        with replacing(Path(path)) as partial:
            partial.write_text(text + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: str | Path) -> Self:
        try:
            saved = _read_json(Path(path))
            if saved["kind"] == _KIND and saved["format"] <= _FORMAT:
                rule, (n_tuning, n_calibration) = Rule.from_json(saved["rule"]), saved["rows"]
                most = saved["most_studies"] if saved["format"] > 1 else None
                fit = Fit(rule, n_tuning, n_calibration, saved["rare_classes"], most)
                described = (saved[key] for key in ("classes", "columns", "summing_to_one"))
                return cls(**saved["params"])._adopt(fit, saved["params"], *described)
        except RecursionError:
            raise InputError(
                f"{path} is nested deeper than the limit of {NESTING} levels."
            ) from None
        except (AttributeError, LookupError, TypeError, ValueError):
            pass
        raise InputError(f"{path} is not a saved PredictionSets, or is from a newer calibrant.")

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _DEFAULTS}

    def set_params(self, **params: Any) -> Self:
        if unknown := params.keys() - _DEFAULTS.keys():
            raise InputError(f"PredictionSets has no parameter {min(unknown)!r}.")
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        changed = (f"{k}={v!r}" for k, v in self.get_params().items() if v != _DEFAULTS[k])
        return f"PredictionSets({', '.join(changed)})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags  # only scikit-learn calls this

        return Tags(estimator_type=None, target_tags=TargetTags(required=True))

    def _sets(self, logits: Any) -> np.ndarray:
        self._require_fit()
        matrix = inputs.as_matrix(logits)
        n_rows, n_classes = matrix.shape
        if n_classes != self.n_features_in_:
            raise InputError(
                f"The logits have {n_classes} columns, but calibration had {self.n_features_in_}."
            )
        if names := inputs.class_names(logits, None, n_classes):
            matrix = inputs.in_fitted_order(matrix, names, self._columns, self.classes_.tolist())
        # Coarse logits can sum to 1 by chance; calibration tells how often.
        unlikely = self.rule_.reading.total is None and self._summing_to_one**n_rows < 1e-6
        if unlikely and inputs.share_summing_to_one(matrix) == 1:
            raise InputError(
                "These rows are probabilities, but calibration was on logits. Give the same kind "
                "of output to both."
            )
        return self.rule_.sets(matrix)

    def _adopt(
        self,
        fit: Fit,
        params: dict[str, Any],
        classes: list[Any],
        columns: list[Any] | None,
        summing_to_one: float,
    ) -> Self:
        self.rule_, self.n_tuning_, self.n_calibration_, rare, self.most_studies_ = fit
        self.score_, self.temperature_ = fit.rule.score.name, fit.rule.score.temperature
        self.classes_, self.n_features_in_ = np.array(classes), len(classes)
        self.rare_classes_ = self.classes_[rare]
        self._columns, self._summing_to_one = columns, summing_to_one
        self._saved = {
            "params": params,
            "rows": [fit.n_tuning, fit.n_calibration],
            "rare_classes": rare,
            "most_studies": fit.most_studies,
            "summing_to_one": summing_to_one,
            "classes": classes,
            "columns": columns,
        }
        return self

    def _require_fit(self) -> None:
        if not hasattr(self, "rule_"):
            raise InputError("This PredictionSets is not fitted yet: call fit first.")


_DEFAULTS = {
    name: parameter.default
    for name, parameter in inspect.signature(PredictionSets).parameters.items()
}


def _read_json(path: Path) -> Any:
    """Raises RecursionError past the limit on nesting, as the parser does far past it."""
    level = [content := json.loads(path.read_bytes())]
    for _ in range(NESTING):
        inner = (item.values() if isinstance(item, dict) else item for item in level)
        level = [item for items in inner for item in items if isinstance(item, dict | list)]
    if level:
        raise RecursionError
    return content


def _seed(random_state: Any) -> int:
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return int(random_state)
    if random_state is None or isinstance(
        random_state, np.random.Generator | np.random.RandomState
    ):
        return int(np.random.default_rng(random_state).integers(2**32))
    raise InputError(f"random_state is {random_state!r}, but must be a whole number from 0.")
