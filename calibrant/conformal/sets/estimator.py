"""Prediction sets for any classifier."""

import json
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, fields
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np

from calibrant.conformal.estimator import Estimator
from calibrant.conformal.inputs import as_column, as_counts, check_between, sorted_patients
from calibrant.conformal.patients import earlier_studies
from calibrant.conformal.sets import blocks, calibration, evidence, multilabel
from calibrant.conformal.sets import classes as naming
from calibrant.conformal.sets.blocks import Rows, Transform
from calibrant.conformal.sets.calibration import Rule
from calibrant.conformal.sets.multilabel import MultilabelRule
from calibrant.conformal.sets.reasons import MULTILABEL_REASON, reason
from calibrant.conformal.sets.scores import PENALTIES, TEMPERATURE_LIMITS, Score
from calibrant.conformal.sets.tuning import SCALINGS, spare_share, tune, tuning_rows
from calibrant.errors import InputError
from calibrant.io.atomic import write_whole
from calibrant.io.formats import FORMATS, check_format
from calibrant.limits import NESTING

_KIND = "calibrant.PredictionSets"
# What is saved beside the rule.
_RECORD = ("params", "rows", "rare_classes", "most_studies", "summing_to_one", "classes", "columns")
# The settings that mean something where each class is scored on its own.
_WITHOUT_SOFTMAX = {"score": ("auto", "lac"), "scaling": ("confts", None), "temperature": (None, 1)}


@dataclass(eq=False, repr=False)
class PredictionSets(Estimator):
    """Sets of classes that hold the true one with probability at least 1 - alpha.

    That holds for new rows that are exchangeable with those given to `fit`, none of which the
    classifier trained on. It is an average over rows, not a promise for each. Where patients
    repeat, give `groups` to both `fit` and `predict`.

    Labels of shape (rows, classes) give a row any number of true classes, or findings. The sets
    then miss at most alpha of all true findings, or of each class's if `class_conditional`.
    Nothing is tuned, and a set may be empty.

    Args:
        alpha: The share of true labels that the sets may miss.
        score: "aps", "raps", "saps" or "lac"; or "auto", for whichever gives the smallest sets.
            With "confts", auto keeps untuned LAC unless another choice is clearly smaller.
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
        reason_: Why those are in use, as a sentence.
        multilabel_: Whether a row may have several true classes.
        n_tuning_, n_calibration_: How the rows were divided.
        rare_classes_: The classes too rare for a class-conditional threshold.
        most_studies_: How many rows of one patient count; None if fitted without `groups`.
    """

    alpha: float = 0.1
    score: str = "auto"
    scaling: str | None = "confts"
    temperature: float | None = None
    allow_empty: bool = False
    random_state: int | None = 0
    _: KW_ONLY
    class_conditional: bool = False
    pool_rare_classes: bool = False
    penalty: float | None = None
    entropy_weight: float = 0.2

    def fit(
        self, logits: Any, labels: Any, groups: Any = None, classes: Sequence[Any] | None = None
    ) -> Self:
        """Tune on up to about 30% of the rows, and calibrate on the rest.

        Args:
            logits: (rows, classes) logits or probabilities: an array, tensor or table.
            labels: (rows,) column numbers from 0, or class names. Where the names are numbers,
                labels are names. Or (rows, classes) of 1 and 0, where -1 (uncertain) counts as 1
                and an empty cell as 0.
            groups: (rows,) each row's patient, if patients repeat. Give the oldest rows first.
            classes: The columns' names. A DataFrame's own serve by default.
        """
        params = self._checked_params()
        several = multilabel.is_multilabel(logits, labels)
        matrix = blocks.as_matrix(logits, least_columns=1 if several else 2)
        n_rows, n_classes = matrix.shape
        if not n_rows:
            raise InputError("The logits have no rows to calibrate on.")
        names = naming.class_names(logits, classes, n_classes)
        if names and classes is None:
            naming.refuse_other_columns(names)
        if groups is not None:
            groups = sorted_patients(as_column(groups, "groups", n_rows, "rows"))
        rule: Rule | MultilabelRule
        if several:
            present, label_names = multilabel.true_findings(labels, matrix.shape, names)
            names = (label_names or names) if classes is None else names
            rule, record = self._fit_multilabel(matrix, present, groups)
        else:
            labels = naming.label_columns(labels, matrix.shape, names)
            rule, record = self._fit_single_label(matrix, labels, groups, params["random_state"])
        record |= {
            "params": params,
            "classes": names or list(range(n_classes)),
            "columns": naming.class_names(logits, None, n_classes),
        }
        self._adopt(rule, record)
        self._warn_of_rare_classes()
        return self

    def predict(self, logits: Any, groups: Any = None, *, earlier: Any = None) -> np.ndarray:
        """(rows, classes) bool: which classes are in each row's set, in the order of `classes_`.

        `groups` is each row's patient. A patient's rows after the first `most_studies_` get every
        class, with a warning: otherwise one patient's many wrong rows could outweigh all others.
        `earlier` counts the rows that each row's patient had in past calls.
        """
        sets = self._sets(logits)
        if groups is None and earlier is None:
            return sets
        patients = np.arange(len(sets)) if groups is None else groups
        later = self.over_limit(as_column(patients, "groups", len(sets), "rows"), earlier=earlier)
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

    def over_limit(self, groups: Any, *, earlier: Any = None) -> np.ndarray:
        """(rows,) bool: the rows that come after their patient's first `most_studies_`."""
        self._require_fit()
        patients = as_column(groups, "groups")
        if self.most_studies_ is None:
            return np.zeros(len(patients), dtype=bool)
        before = earlier_studies(sorted_patients(patients))
        if earlier is not None:
            counts = earlier if np.ndim(earlier) else np.full(len(patients), earlier)
            before = before + as_counts(counts, "earlier", len(patients))
        return before >= self.most_studies_

    def predict_classes(
        self, logits: Any, groups: Any = None, *, earlier: Any = None
    ) -> list[list[Any]]:
        """Each row's set, as a list of class names."""
        sets = self.predict(logits, groups, earlier=earlier)
        names = self.classes_[np.nonzero(sets)[1]].tolist()
        ends = np.cumsum(sets.sum(axis=1)).tolist()
        return [names[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def save(self, path: str | Path) -> None:
        """Write the fitted object as JSON. It holds no row of the data."""
        self._require_fit()
        content = {"kind": _KIND, "format": FORMATS["sets"], "rule": self.rule_.to_json()}
        content |= self._record
        text = json.dumps(content, indent=1, allow_nan=False, default=lambda value: value.item())
        write_whole(Path(path), text + "\n")

    @classmethod
    def load(cls, path: str | Path) -> Self:
        try:
            saved = _read_json(Path(path))
            if saved["kind"] == _KIND:
                if check_format("sets", saved["format"], path) == 1:
                    saved["most_studies"] = None
                record = {key: saved[key] for key in _RECORD}
                kind = MultilabelRule if "least_scores" in saved["rule"] else Rule
                return cls(**saved["params"])._adopt(kind.from_json(saved["rule"]), record)
        except InputError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError):
            pass
        raise InputError(f"{path} is not a saved PredictionSets.")

    def _checked_params(self) -> dict[str, Any]:
        params = self.get_params()
        seed = _seed(params.pop("random_state"))
        check_between(self.alpha, "alpha", 0, 1, margin=1e-9)
        check_between(self.entropy_weight, "entropy_weight", 0, 100)
        for name, limits in (("temperature", TEMPERATURE_LIMITS), ("penalty", (1e-6, 1e6))):
            if params[name] is not None:
                check_between(params[name], name, *limits)
        choices: dict[str, tuple[Any, ...]] = {"score": ("auto", *PENALTIES), "scaling": SCALINGS}
        choices |= {name: (False, True) for name in params if _DEFAULTS[name] is False}
        for name, allowed in choices.items():
            if params[name] not in allowed:
                raise InputError(f"{name} is {params[name]!r}, but must be one of {allowed}.")
        return params | {"random_state": seed}

    def _fit_single_label(
        self, matrix: np.ndarray, labels: np.ndarray, groups: np.ndarray | None, seed: int
    ) -> tuple[Rule, dict[str, Any]]:
        n_rows, n_classes = matrix.shape
        calibration.check_enough_rows(n_rows, self.alpha, groups)
        transform = Transform(seed, blocks.probability_total(matrix))
        tuning, transform, score = self._tune(matrix, labels, groups, transform)
        rows = Rows(matrix, transform, labels)
        limit, rare, most = self._calibrate(
            np.delete(rows.gather(lambda block: score.on(block).of_labels()), tuning),
            np.delete(labels.astype(np.min_scalar_type(n_classes)), tuning),
            None if groups is None else np.delete(groups, tuning),
            n_classes,
        )
        return Rule(transform, score, limit), {
            "rows": [len(tuning), n_rows - len(tuning)],
            "rare_classes": rare,
            "most_studies": most,
            "summing_to_one": blocks.share_summing_to_one(matrix),
        }

    def _fit_multilabel(
        self, matrix: np.ndarray, present: np.ndarray, groups: np.ndarray | None
    ) -> tuple[MultilabelRule, dict[str, Any]]:
        for name, allowed in _WITHOUT_SOFTMAX.items():
            if (value := getattr(self, name)) not in allowed:
                raise InputError(
                    f"{name} is {value!r}, which needs one label a row. Leave it at its default "
                    "for several."
                )
        multilabel.check_scores(matrix)
        if not self.class_conditional:
            multilabel.check_enough_findings(present, groups, self.alpha)
        most, parts = calibration.first_and_all(matrix, present, groups)
        options = self.alpha, self.class_conditional, self.pool_rare_classes
        least, few = zip(*(multilabel.thresholds(*part, *options) for part in parts), strict=True)
        return MultilabelRule(np.min(least, axis=0), multilabel.share_within_unit(matrix)), {
            "rows": [0, len(matrix)],
            "rare_classes": np.flatnonzero(np.any(few, axis=0)).tolist(),
            "most_studies": most,
            "summing_to_one": None,
        }

    def _tune(
        self,
        matrix: np.ndarray,
        labels: np.ndarray,
        groups: np.ndarray | None,
        transform: Transform,
    ) -> tuple[np.ndarray, Transform, Score]:
        """The rows that tuned, and what they chose. With none, the first score serves as it is."""
        temperature, allow_empty = float(self.temperature or 1), bool(self.allow_empty)
        scores = [
            Score(name, temperature, float(self.penalty or penalty), allow_empty)
            for name, penalty in PENALTIES.items()
            if self.score in ("auto", name)
        ]
        tuning = np.empty(0, dtype=np.intp)
        by_default = (self.score, self.scaling) == ("auto", "confts")
        if self.temperature is None and (self.scaling is not None or self.score == "auto"):
            rng = np.random.default_rng([transform.seed, 1])
            share = spare_share(len(labels), groups, self.alpha) if by_default else 1
            tuning = tuning_rows(labels, groups, self.alpha, self.class_conditional, rng, share)
        if not len(tuning):
            return tuning, transform, scores[0]
        rows = Rows(matrix, transform, labels, tuning)
        if by_default:
            patients = None if groups is None else groups[tuning]
            return tuning, transform, evidence.tune(scores, rows, patients, self.alpha)
        return tuning, *tune(scores, rows, self.scaling, self.alpha, self.entropy_weight)

    def _calibrate(
        self, scores: np.ndarray, labels: np.ndarray, groups: np.ndarray | None, n_classes: int
    ) -> tuple[float | np.ndarray, list[int], int | None]:
        """The threshold or each class's, the rare classes, and the limit on a patient's rows."""
        most, parts = calibration.first_and_all(scores, labels, groups)
        if not self.class_conditional:
            return max(calibration.threshold(own, self.alpha, of) for own, _, of in parts), [], most
        options = self.alpha, n_classes, self.pool_rare_classes
        limits, few = zip(*(calibration.class_thresholds(*p, *options) for p in parts), strict=True)
        return np.max(limits, axis=0), np.flatnonzero(np.any(few, axis=0)).tolist(), most

    def _warn_of_rare_classes(self) -> None:
        if len(self.rare_classes_) and not self.pool_rare_classes:
            warnings.warn(
                f"{len(self.rare_classes_)} of {len(self.classes_)} classes have too few "
                "calibration rows for a threshold of their own (each needs "
                f"{calibration.rows_needed(self.alpha)}), so they are in every set. Pooling the "
                "rare classes gives smaller sets, without a guarantee for each of them.",
                stacklevel=3,
            )

    def _sets(self, logits: Any) -> np.ndarray:
        self._require_fit()
        matrix = blocks.as_matrix(logits, least_columns=min(self.n_features_in_, 2))
        n_rows, n_classes = matrix.shape
        if n_classes != self.n_features_in_:
            raise InputError(
                f"The logits have {n_classes} columns, but calibration had {self.n_features_in_}."
            )
        matrix = naming.in_fitted_order(logits, matrix, self._record["columns"], self.classes_)
        # Coarse logits can sum to 1 by chance; calibration tells how often.
        if (
            isinstance(self.rule_, Rule)
            and self.rule_.transform.total is None
            and self._record["summing_to_one"] ** n_rows < 1e-6
            and blocks.share_summing_to_one(matrix) == 1
        ):
            raise InputError(
                "These rows are probabilities, but calibration was on logits. Give the same kind "
                "of output to both."
            )
        return self.rule_.sets(matrix)

    def _adopt(self, rule: Rule | MultilabelRule, record: dict[str, Any]) -> Self:
        self.rule_, self._record, self.most_studies_ = rule, record, record["most_studies"]
        self.n_tuning_, self.n_calibration_ = record["rows"]
        self.multilabel_ = isinstance(rule, MultilabelRule)
        if isinstance(rule, Rule):
            self.score_, self.temperature_ = rule.score.name, rule.score.temperature
            self.reason_ = reason(record["params"], rule.score, self.n_tuning_)
        else:
            self.score_, self.temperature_ = "lac", 1.0
            self.reason_ = MULTILABEL_REASON
        self.classes_, self.n_features_in_ = np.array(record["classes"]), len(record["classes"])
        self.rare_classes_ = self.classes_[record["rare_classes"]]
        return self

    def _require_fit(self) -> None:
        if not hasattr(self, "rule_"):
            raise InputError("This PredictionSets is not fitted yet: call fit first.")


_DEFAULTS = {field.name: field.default for field in fields(PredictionSets)}


def _read_json(path: Path) -> Any:
    with suppress(RecursionError):  # the parser's own, far past the limit
        level = [content := json.loads(path.read_bytes())]
        for _ in range(NESTING):
            inner = (item.values() if isinstance(item, dict) else item for item in level)
            level = [item for items in inner for item in items if isinstance(item, dict | list)]
        if not level:
            return content
    raise InputError(f"{path} is nested deeper than the limit of {NESTING} levels.")


def _seed(random_state: Any) -> int:
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return int(random_state)
    if isinstance(random_state, np.random.Generator | np.random.RandomState | None):
        return int(np.random.default_rng(random_state).integers(2**32))
    raise InputError(f"random_state is {random_state!r}, but must be a whole number from 0.")
