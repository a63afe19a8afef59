"""From evidence to decisions. Every flow, command and release decides through `Selector`."""

import math
import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, replace
from enum import StrEnum
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from calibrant.alignment.features import as_studies
from calibrant.alignment.forms import Form
from calibrant.alignment.predictors import PREDICTORS, Predictor, fit_predictor, predictor_from_json
from calibrant.alignment.sampled_texts import LOTS, Nli, describe, text_lots
from calibrant.alignment.selector_file import read_selector, write_selector
from calibrant.alignment.splits import LEARN_FROM, half_of_patients, refuse_shared_patients
from calibrant.cohorts.patients import patient_key
from calibrant.conformal.estimator import Estimator
from calibrant.conformal.inputs import (
    as_codes,
    as_column,
    as_counts,
    as_flags,
    as_level,
    as_limit,
    as_patients,
)
from calibrant.conformal.patients import earlier_studies, study_limit
from calibrant.conformal.selection.bh import Selection, select
from calibrant.conformal.selection.certify import certify_threshold
from calibrant.conformal.selection.monitor import error_interval, is_breach, log_evidence
from calibrant.errors import InputError
from calibrant.io.hashes import content_key

TIE = 1e-10  # The most that a lot adds to a score. Unlearned scores have nine decimals.


class Decision(StrEnum):
    """Why a row passes or not. One with several reasons is given the first."""

    TRAINED = "the models trained on this patient"
    FREQUENT = "over the limit of studies for one patient"
    BARRED = "the draft is barred"
    CERTIFIED = "score at or above the threshold"
    NO_THRESHOLD = "no threshold is certified"
    LOW_SCORE = "score below the threshold"


_REASONS = pd.array(list(map(str, Decision)), "str")


class Audit(NamedTuple):
    error: float  # the share of misaligned rows; NaN without rows
    interval: tuple[float, float]  # 95%, for a number of rows that was fixed beforehand
    breach: bool  # whether the error is shown to be above alpha; it may be asked after every row


@dataclass(eq=False, repr=False)
class Selector(Estimator):
    """Passes outputs so that at most alpha of those passed are misaligned.

    Evidence is scores, (n,); a table of features, (n, k); or for each input a list of sampled
    texts, whose first is the draft. `groups` are patients, with each one's rows in order of time.
    A fitted selector changes no more, so threads may share it.

    Args:
        alpha: The share of passed rows that may be misaligned.
        delta: The chance that the threshold of `decide` breaks alpha.
        predictor: "logistic", "forest", "xgboost" or "auto", which half of the patients fit. None
            means "logistic", except that fewer than 800 lists of texts are scored by agreement,
            and all calibrate.
        nli: The name or folder of an NLI model, to compare texts by meaning too.
        break_ties: In `select`, order equal scores at random. Unequal lists of texts always are.
        random_state: Seeds the choice of training patients, and the order of ties.

    Attributes:
        thresholds_: The certified threshold by stratum, which is None without strata.
        most_studies_: How many rows of one patient count.
        form_: The kind of evidence that it takes.
        predictor_: What was learned; None if nothing was.
        n_training_, n_calibration_: How the rows were divided.
        n_features_in_, feature_names_in_: For a table of features.
    """

    alpha: float = 0.1
    delta: float = 0.1
    _: KW_ONLY
    predictor: str | None = None
    nli: str | os.PathLike[str] | None = None
    break_ties: bool = False
    random_state: int = 0

    def fit(
        self,
        evidence: Any,
        aligned: Any,
        groups: Any = None,
        *,
        strata: Any = None,
        training: Any = None,
        most_studies: int | None = None,
    ) -> Self:
        """Learn a score if one is needed, and calibrate it.

        Args:
            evidence, aligned: Of rows that the model never trained on.
            strata: (n,). Each is controlled apart.
            training: (n,) bool: your own choice of the rows that don't calibrate.
            most_studies: By default, as many as 98.5% of the calibration patients stay within.
        """
        new = type(self)(**self._checked_params())  # so that a refusal leaves this one as it was
        new._fit(evidence, aligned, groups, strata, training, most_studies)
        for stale in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, stale)
        vars(self).update(vars(new) | self.get_params())
        return self

    def score_samples(self, evidence: Any) -> np.ndarray:
        """Higher for a draft that is more likely aligned; minus infinity for a barred one."""
        return self._score(self._read(evidence))

    def decide(
        self, evidence: Any, groups: Any = None, *, strata: Any = None, earlier: Any = None
    ) -> pd.DataFrame:
        """Each row's `score`, `passed` and `reason` by the certified threshold.

        It holds at any batch size. `earlier` counts each row's patient's studies in past calls.
        """
        scores = self.score_samples(evidence)
        limited = groups is not None or earlier is not None
        thresholds = self.thresholds_ if limited else self.unlimited_thresholds_
        bars = np.array([thresholds.get(name, math.inf) for name in self._strata(strata, scores)])
        before = _earlier(earlier, len(scores))
        if groups is not None:
            before = before + earlier_studies(as_patients(groups, len(scores)))
        applies = {
            Decision.TRAINED: self.were_trained(groups, len(scores)),
            Decision.FREQUENT: before >= self.most_studies_,
            Decision.BARRED: scores == -math.inf,
            Decision.CERTIFIED: (scores >= bars) & (bars < math.inf),
            Decision.NO_THRESHOLD: bars == math.inf,
            Decision.LOW_SCORE: scores < bars,
        }
        first = np.array([applies[reason] for reason in Decision]).argmax(axis=0)
        passed = first == list(Decision).index(Decision.CERTIFIED)
        columns = {"score": scores, "passed": passed, "reason": _REASONS.take(first)}
        index = evidence.index if isinstance(evidence, pd.Series | pd.DataFrame) else None
        return pd.DataFrame(columns, index, copy=False)

    def select(
        self, evidence: Any, groups: Any = None, *, strata: Any = None, earlier: Any = None
    ) -> Selection:
        """Benjamini-Hochberg over one batch. For a stream of small batches, use `decide`."""
        rows = self._read(evidence)
        known, scores, seed = self.scores_, self._score(rows), self._fitted["random_state"]
        self._strata(strata, scores)
        if self.form_.kind == "samples" and not self._fitted["break_ties"]:
            known = known + self._lots * (TIE / LOTS)
            scores = scores + text_lots(rows, seed) * (TIE / LOTS)
        trained, limits = self.were_trained(groups, len(scores)), {}
        if groups is not None or earlier is not None:
            limits = {
                "candidate_groups": np.arange(len(scores)) if groups is None else groups,
                # Past the limit, the trained are left out of the batch.
                "earlier": _earlier(earlier, len(scores)) + self.most_studies_ * trained,
                "most_studies": self.most_studies_,
            }
        selection = select(
            known,
            self.aligned_,
            scores,
            self._fitted["alpha"],
            self.patients_,
            calibration_strata=self.strata_,
            strata=strata,
            break_ties=seed if self._fitted["break_ties"] else None,
            **limits,
        )
        return replace(selection, over_limit=selection.over_limit & ~trained)

    def audit(self, aligned: Any, groups: Any = None) -> Audit:
        """From all verdicts so far on passed rows, oldest first. With strata, audit each apart."""
        self._require_fit()
        aligned = as_column(aligned, "aligned")
        wrong, patients = (
            ~as_flags(aligned, "aligned", len(aligned)),
            as_patients(groups, len(aligned)),
        )
        return Audit(
            float(wrong.mean()) if len(wrong) else math.nan,
            error_interval(wrong, patients),
            is_breach(log_evidence(wrong, patients, self._fitted["alpha"])),
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as JSON: calibration's scores and verdicts, but no text, feature or id."""
        self._require_fit()
        if not all(isinstance(name, str | int | float | None) for name in self.thresholds_):
            raise InputError("only strata that are texts or numbers can be saved")
        content = {
            "params": self._fitted,
            "form": asdict(self.form_),
            "nli": self._nli and asdict(self._nli),
            "predictor": self.predictor_ and self.predictor_.to_json(),
            "scores": [score if score > -math.inf else None for score in self.scores_.tolist()],
            "aligned": self.aligned_.astype(int).tolist(),
            "lots": self._lots.tolist(),
            "patients": self.patients_.tolist(),  # numbered from 0
            "strata": None if self.strata_ is None else self.strata_.tolist(),
            "most_studies": self.most_studies_,
            "n_training": self.n_training_,
            "salt": self._salt,
            "trained": sorted(self._trained),
            "thresholds": [
                [[name, bar if bar < math.inf else None] for name, bar in thresholds.items()]
                for thresholds in (self.thresholds_, self.unlimited_thresholds_)
            ],
        }
        write_selector(content, Path(path))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        saved = read_selector(Path(path))
        self = cls(**saved["params"])
        self.form_, self._nli = Form(**saved["form"]), saved["nli"] and Nli(**saved["nli"])
        self.predictor_ = saved["predictor"] and predictor_from_json(saved["predictor"])
        self.scores_ = np.array([-math.inf if one is None else one for one in saved["scores"]])
        self.aligned_, self._lots = np.array(saved["aligned"], bool), np.array(saved["lots"])
        self.patients_ = np.array(saved["patients"])
        self.strata_ = saved["strata"] and np.array(saved["strata"], object)
        self.most_studies_, self.n_training_ = saved["most_studies"], saved["n_training"]
        self._salt, self._trained = saved["salt"], frozenset(saved["trained"])
        self.thresholds_, self.unlimited_thresholds_ = (
            {name: math.inf if bar is None else bar for name, bar in thresholds}
            for thresholds in saved["thresholds"]
        )
        self._finish()
        return self

    @property
    def counted_(self) -> np.ndarray:
        """Which calibration rows are among their patient's first `most_studies_`."""
        return earlier_studies(self.patients_) < self.most_studies_

    @cached_property
    def thresholds_(self) -> dict[Hashable, float]:
        """A stratum that has none, or an infinite one, passes nothing."""
        return self._certify(self.most_studies_)

    @cached_property
    def unlimited_thresholds_(self) -> dict[Hashable, float]:
        """For rows that name no patient, and so can't be limited."""
        return self._certify(None)

    def were_trained(self, groups: Any, rows: int) -> np.ndarray:
        """The score has seen these patients' labels, so they aren't like those of calibration."""
        if groups is None or not self._trained:
            return np.zeros(rows, bool)
        codes, names = as_codes(groups, "groups", rows)
        return np.array([self._mark(name) in self._trained for name in names], bool)[codes]

    def _fit(
        self,
        evidence: Any,
        aligned: Any,
        groups: Any,
        strata: Any,
        training: Any,
        most_studies: int | None,
    ) -> None:
        self.form_, rows = Form.read(evidence)
        if not len(rows):
            raise InputError("the evidence is empty")
        aligned = as_flags(aligned, "aligned", len(rows))
        patients = as_patients(groups, len(rows))
        if strata is not None:
            codes, names = as_codes(strata, "strata", len(rows))
            strata = np.fromiter(names, object)[codes]
        trains = self._training_rows(patients, training)
        self._learn(rows, aligned, patients, trains)
        self.aligned_, self.patients_ = aligned[~trains], patients[~trains]
        self.strata_ = None if strata is None else strata[~trains]
        self.most_studies_ = as_limit(most_studies) or study_limit(self.patients_)
        self.n_training_ = int(trains.sum())
        trained = [] if groups is None else as_column(groups, "groups")[trains].tolist()
        self._salt = content_key(self.scores_.tobytes()).hex()
        self._trained = frozenset(map(self._mark, set(trained)))
        self._finish()

    def _checked_params(self) -> dict[str, Any]:
        if self.predictor not in (None, "auto", *PREDICTORS):
            options = ", ".join(PREDICTORS)
            raise InputError(f"predictor must be auto or one of {options}, not {self.predictor!r}")
        if not isinstance(self.nli, str | os.PathLike | None):
            raise InputError("nli must be the name or the folder of an NLI model")
        if not (isinstance(self.random_state, Integral) and 0 <= self.random_state < 2**63):
            raise InputError("random_state must be a whole number from 0")
        return {
            "alpha": as_level(self.alpha, "alpha"),
            "delta": as_level(self.delta, "delta"),
            "predictor": self.predictor,
            "nli": self.nli and os.fspath(self.nli),
            "break_ties": bool(self.break_ties),
            "random_state": int(self.random_state),
        }

    def _training_rows(self, patients: np.ndarray, training: Any) -> np.ndarray:
        """No verdict has a say in this choice, or those that calibrate would be biased."""
        kind, rows = self.form_.kind, len(patients)
        if training is not None:
            trains = as_flags(training, "training", rows)
            refuse_shared_patients(patients, ~trains)
            if trains.all() or (kind == "features" and not trains.any()):
                raise InputError(
                    "training must leave rows to calibrate, and mark some for features"
                )
            return trains
        if kind == "features" or (kind == "samples" and (self.predictor or rows >= LEARN_FROM)):
            return half_of_patients(patients, self.random_state)
        return np.zeros(rows, bool)

    def _learn(
        self, rows: Any, aligned: np.ndarray, patients: np.ndarray, trains: np.ndarray
    ) -> None:
        """Fit the score on the rows that train, and score the others."""
        kind, seed = self.form_.kind, self.random_state
        if self.nli and kind != "samples":
            raise InputError(f"nli compares lists of texts, but the evidence is {self.form_}")
        self._nli = Nli.of(os.fspath(self.nli)) if self.nli else None
        learns = kind != "scores" and bool(trains.any())
        values, barred = self._describe(rows, learns)
        self.predictor_: Predictor | None = None
        if learns:
            taught = values[trains], aligned[trains], patients[trains]
            self.predictor_ = fit_predictor(self.predictor or "logistic", *taught, seed)
        self.scores_ = self._predict(values[~trains], barred[~trains])
        if np.isposinf(self.scores_).any():
            raise InputError("a labelled row's score is infinite, and would pass any threshold")
        self._lots = text_lots(rows, seed)[~trains] if kind == "samples" else np.zeros(0, int)

    def _finish(self) -> None:
        self._fitted = self.get_params()  # As in scikit-learn, new settings wait for the next fit.
        self.n_calibration_ = len(self.scores_)
        if self.form_.kind == "features":
            self.n_features_in_ = self.form_.most
        if self.form_.names:
            self.feature_names_in_ = np.array(self.form_.names, object)

    def _require_fit(self) -> None:
        if not hasattr(self, "scores_"):
            raise InputError("This Selector is not fitted yet: call fit first.")

    def _read(self, evidence: Any) -> Any:
        self._require_fit()
        return self.form_.more(evidence)

    def _describe(self, rows: Any, learned: bool) -> tuple[np.ndarray, np.ndarray]:
        """Scores or features, and which rows a gate bars."""
        if self.form_.kind == "samples":
            return describe(rows, self._nli, learned)
        return rows, np.zeros(len(rows), bool)

    def _predict(self, values: np.ndarray, barred: np.ndarray) -> np.ndarray:
        return np.where(
            barred, -np.inf, self.predictor_.predict(values) if self.predictor_ else values
        )

    def _score(self, rows: Any) -> np.ndarray:
        if not len(rows):
            return np.zeros(0)
        return self._predict(*self._describe(rows, self.predictor_ is not None))

    def _strata(self, strata: Any, scores: np.ndarray) -> list[Hashable]:
        if (strata is None) != (self.strata_ is None):
            raise InputError("give strata both to fit and with new rows, or to neither")
        return (
            [None] * len(scores)
            if strata is None
            else as_column(strata, "strata", len(scores)).tolist()
        )

    def _mark(self, patient: object) -> str:
        return content_key(self._salt, patient_key(patient)).hex()

    def _certify(self, most_studies: int | None) -> dict[Hashable, float]:
        levels = self._fitted["alpha"], self._fitted["delta"]
        known = self.scores_, self.aligned_, *levels, self.patients_
        if self.strata_ is None:
            return {None: certify_threshold(*known, most_studies=most_studies)}
        return certify_threshold(*known, strata=self.strata_, most_studies=most_studies)


def _earlier(earlier: Any, rows: int) -> np.ndarray:
    """One count may stand for all rows."""
    if earlier is None:
        return np.zeros(rows)
    return as_counts(earlier if np.ndim(earlier) else [earlier] * rows, "earlier", rows)


def select_drafts(
    samples: Sequence[Sequence[str]],
    references: Sequence[Any],
    new_samples: Sequence[Sequence[str]],
    criterion: Callable[[str, Any], bool],
    alpha: float = 0.1,
    groups: Any = None,
    *,
    candidate_groups: Any = None,
    nli: str | None = None,
    predictor: str | None = None,
    seed: int = 0,
) -> Selection:
    """Which drafts of `new_samples` can be passed. The first text of a list is its draft.

    The promise is for one batch. Called for one draft at a time, the error among all that pass can
    be far above alpha: fit a `Selector` once, and call its `decide`.

    samples, references, groups: the labelled studies. New studies should be of other patients.
    candidate_groups: each new study's patient. Only a patient's first few studies then count, as
        in `select`, and a patient who fitted the predictor never passes.
    criterion(draft, reference): whether a draft is aligned.
    nli, predictor: as in `Selector`.
    """
    as_level(alpha, "alpha")
    if len(references) != len(samples):
        raise InputError(
            f"there are {len(references)} references for {len(samples)} lists of samples"
        )
    if candidate_groups is not None and groups is None:
        raise InputError("candidate_groups needs groups, the labelled studies' patients")
    known = as_studies(samples)
    verdicts = list(map(criterion, (texts[0] for texts in known), references))
    aligned = as_flags(verdicts, "the criterion's result", len(known))
    selector = Selector(alpha, predictor=predictor, nli=nli, random_state=seed)
    return selector.fit(known, aligned, groups).select(new_samples, candidate_groups)
