"""From evidence to decisions. Every flow, command and release decides through `Selector`."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from enum import StrEnum
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from calibrant.alignment.features import as_studies, uncertainty_features
from calibrant.alignment.gates import MAX_REPETITION, gate
from calibrant.alignment.lexical import words
from calibrant.alignment.predictors import Predictor, fit_predictor
from calibrant.alignment.splits import half_of_patients, refuse_shared_patients
from calibrant.conformal.inputs import as_codes, as_flags, as_level, as_patients
from calibrant.conformal.patients import earlier_studies, study_limit
from calibrant.conformal.selection.bh import Selection, select
from calibrant.conformal.selection.certify import certify_threshold
from calibrant.errors import InputError


class Decision(StrEnum):
    """Why a row passes or not. One with several reasons is given the first."""

    TRAINED = "the models trained on this patient"
    FREQUENT = "over the limit of studies for one patient"
    BARRED = "the draft is barred"
    CERTIFIED = "score at or above the threshold"
    NO_THRESHOLD = "no threshold is certified"
    LOW_SCORE = "score below the threshold"


class Selector:
    """Gates, a score, its calibration and a threshold.

    Evidence is scores, (n,); features, (n, k); or for each input a list of sampled texts, whose
    first is the draft. `groups` are patients, with each one's rows in order of time.
    """

    def __init__(
        self,
        alpha: float = 0.1,
        delta: float = 0.1,
        *,
        predictor: str = "logistic",
        nli: str | None = None,
        break_ties: bool = False,
        random_state: int = 0,
    ) -> None:
        self.alpha = alpha
        self.delta = delta
        self.predictor = predictor
        self.nli = nli
        self.break_ties = break_ties
        self.random_state = random_state

    def fit(
        self,
        evidence: Any,
        aligned: Any,
        groups: Any = None,
        *,
        strata: Any = None,
        training: np.ndarray | None = None,
        most_studies: int | None = None,
    ) -> Self:
        """`training` marks the rows that don't calibrate. By default there are none for scores,
        and otherwise half of the patients, who fit the predictor."""
        as_level(self.alpha, "alpha")
        values, barred = self._read(evidence)
        aligned = as_flags(aligned, "aligned", len(values))
        patients = as_patients(groups, len(values))
        learns = values.ndim == 2
        if training is not None:
            refuse_shared_patients(patients, ~training)
        elif learns:
            training = half_of_patients(patients, self.random_state)
        else:
            training = np.zeros(len(values), bool)
        self.predictor_: Predictor | None = None
        if learns:
            taught = values[training], aligned[training], patients[training]
            self.predictor_ = fit_predictor(self.predictor, *taught, self.random_state)
        self.training_ = training
        self.trained_: set[Hashable] = set()
        if groups is not None and training.any():
            codes, names = as_codes(groups, "groups", len(values))
            self.trained_ = {names[code] for code in np.unique(codes[training])}
        self.scores_ = self._score(values[~training], barred[~training])
        self.aligned_, self.patients_ = aligned[~training], patients[~training]
        self.strata_ = None if strata is None else np.asarray(strata)[~training]
        self.most_studies_ = most_studies or study_limit(self.patients_)
        for cached in ("thresholds_", "unlimited_thresholds_"):
            vars(self).pop(cached, None)
        return self

    @property
    def counted_(self) -> np.ndarray:
        """Which calibration rows are among their patient's first `most_studies_`."""
        return earlier_studies(self.patients_) < self.most_studies_

    @cached_property
    def thresholds_(self) -> dict[Hashable, float]:
        """By stratum, which is None without strata. One that has none passes nothing."""
        return self._certify(self.most_studies_)

    @cached_property
    def unlimited_thresholds_(self) -> dict[Hashable, float]:
        """For rows that name no patient, and so can't be limited."""
        return self._certify(None)

    def score(self, evidence: Any) -> np.ndarray:
        """Higher for a draft that is more likely aligned; minus infinity for a barred one."""
        return self._score(*self._read(evidence))

    def select(
        self, evidence: Any, groups: Any = None, *, strata: Any = None, earlier: Any = None
    ) -> Selection:
        """Benjamini-Hochberg over one batch."""
        scores = self.score(evidence)
        trained, limits = self.were_trained(groups, len(scores)), {}
        if groups is not None:  # Past the limit, the trained are left out of the batch.
            earlier = (0 if earlier is None else np.asarray(earlier)) + self.most_studies_ * trained
            limits = {
                "candidate_groups": groups,
                "earlier": earlier,
                "most_studies": self.most_studies_,
            }
        selection = select(
            self.scores_,
            self.aligned_,
            scores,
            self.alpha,
            self.patients_,
            calibration_strata=self.strata_,
            strata=strata,
            break_ties=self.random_state if self.break_ties else None,
            **limits,
        )
        return replace(selection, over_limit=selection.over_limit & ~trained)

    def decide(
        self, evidence: Any, groups: Any = None, *, strata: Any = None, earlier: Any = None
    ) -> pd.DataFrame:
        """Each row's `score`, `passed` and `reason` by the certified threshold.

        It holds at any batch size. `earlier` counts each row's patient's studies in past calls.
        """
        scores = self.score(evidence)
        thresholds = self.unlimited_thresholds_ if groups is None else self.thresholds_
        names = [None] * len(scores) if strata is None else strata
        bars = np.array([thresholds.get(name, math.inf) for name in names])
        before = earlier_studies(as_patients(groups, len(scores)))
        applies = {
            Decision.TRAINED: self.were_trained(groups, len(scores)),
            Decision.FREQUENT: before + (0 if earlier is None else np.asarray(earlier))
            >= self.most_studies_,
            Decision.BARRED: np.isneginf(scores),
            Decision.NO_THRESHOLD: np.isinf(bars),
            Decision.CERTIFIED: scores >= bars,
        }
        reasons = np.select(
            list(applies.values()), list(map(str, applies)), str(Decision.LOW_SCORE)
        )
        passed = reasons == Decision.CERTIFIED.value
        return pd.DataFrame({"score": scores, "passed": passed, "reason": reasons})

    def were_trained(self, groups: Any, rows: int) -> np.ndarray:
        """The score has seen these patients' labels, so they aren't like those of calibration."""
        if groups is None or not self.trained_:
            return np.zeros(rows, bool)
        codes, names = as_codes(groups, "candidate_groups", rows)
        return np.array([name in self.trained_ for name in names], bool)[codes]

    def _read(self, evidence: Any) -> tuple[np.ndarray, np.ndarray]:
        """Scores or features, and which rows a gate bars."""
        if isinstance(evidence, np.ndarray | pd.Series) and evidence.dtype.kind in "fiu":
            return np.asarray(evidence, np.float64), np.zeros(len(evidence), bool)
        if not len(evidence):
            return np.zeros(0), np.zeros(0, bool)
        features = uncertainty_features(evidence, self.nli).to_numpy()
        drafts = (next(iter(texts)) for texts in evidence)
        return features, np.array(
            [bool(gate(text, words(text), MAX_REPETITION)) for text in drafts]
        )

    def _score(self, values: np.ndarray, barred: np.ndarray) -> np.ndarray:
        scores = self.predictor_.predict(values) if self.predictor_ and values.ndim == 2 else values
        return np.where(barred, -np.inf, scores)

    def _certify(self, most_studies: int | None) -> dict[Hashable, float]:
        known = self.scores_, self.aligned_, self.alpha, self.delta, self.patients_
        if self.strata_ is None:
            return {None: certify_threshold(*known, most_studies=most_studies)}
        return certify_threshold(*known, strata=self.strata_, most_studies=most_studies)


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
    predictor: str = "logistic",
    seed: int = 0,
) -> Selection:
    """Which drafts of `new_samples` can be passed. The first text of a list is its draft.

    samples, references: the labelled studies. Half of their patients (`groups`) fit a predictor
        on the uncertainty features, and half calibrate. New studies should be of other patients.
    candidate_groups: each new study's patient. Only a patient's first few studies then count, as
        in `select`, and a patient who fitted the predictor never passes.
    criterion(draft, reference): whether a draft is aligned.
    nli: the name or folder of an NLI model, for all 12 features instead of four.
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
    return selector.fit(known, aligned, groups).select(list(new_samples), candidate_groups)
