"""The paper's study: FDR and power against alpha, over repeated patient-level splits."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from calibrant.alignment.evidence import Evidence, Labelled
from calibrant.alignment.image_score import ImageScore, Sight
from calibrant.alignment.predictors import PREDICTORS, UNLEARNED, auc
from calibrant.alignment.scorer import Inputs, fewest_to_learn, tuned_columns, unlearned_score
from calibrant.alignment.selector import Selector
from calibrant.alignment.splits import Shares
from calibrant.alignment.uncertainty import UNCERTAINTY_FEATURES, feature_of
from calibrant.conformal.selection.summary import outcome
from calibrant.progress import progress

LIKELIHOOD = "Likelihood per token"
BASELINE = "likelihood threshold"
NORMAL_DRAFT = "fixed normal draft"
THRESHOLD = "certified threshold"  # on the run's own score, where every other method has BH
PAPER = "the paper's recipe"  # its features and splits, on the run's drafts and verdicts
MEASURES = ["fdr", "power", "aligned_passed_per_100", "passed_per_100", "abnormal_per_100"]

Scores = list[np.ndarray]


@dataclass(frozen=True)
class Method:
    families: Collection[str]
    predictor: str
    shares: Shares
    by_finding: bool = False  # control normal and abnormal drafts apart
    delta: float = 0.1
    break_ties: bool = False
    taught: ImageScore | None = None  # by the generator's training patients
    learn_from: int = 0  # labelled studies; with fewer, the score is the unlearned one


PAPERS_METHOD = Method(["uncertainty"], "logistic", Shares(0.2, 0.5, 0))


@dataclass(frozen=True)
class Design:
    labelled: Sequence[int]
    test: int
    splits: int
    alphas: Sequence[float]
    compare: bool = True  # with the other predictors, each feature alone, and the baseline

    def sizes(self, studies: int) -> list[int]:
        """The sizes that leave at least half of the test studies; failing all, one that fits."""
        fitting = sorted({size for size in self.labelled if size + self.test // 2 <= studies})
        return fitting or [studies * 7 // 10]


def run_study(studies: Labelled, own: Method, design: Design, seed: int) -> pd.DataFrame:
    """A row for each size, split, method and alpha.

    The run's own method goes by its predictor's name. `score` tells where it was UNLEARNED.
    """
    fewest = fewest_to_learn(own.learn_from, own.families, studies.evidence, own.taught)
    own = replace(own, learn_from=fewest)
    rounds = [(size, at) for size in design.sizes(len(studies)) for at in range(design.splits)]
    records = []
    for size, split in progress(rounds, "splits", len(rounds)):
        unlearned = (own.predictor, THRESHOLD) if size < own.learn_from else ()
        records += [
            (size, split, method, UNLEARNED if method in unlearned else method, alpha, *measures)
            for method, alpha, measures in _round(studies, own, design, size, seed, split)
        ]
    columns = ["labelled", "split", "method", "score", "alpha", *MEASURES]
    return pd.DataFrame(records, columns=columns)


def summarise(records: pd.DataFrame) -> pd.DataFrame:
    """Each measure's mean over splits, with its standard deviation and standard error."""
    grouped = records.groupby(["labelled", "method", "score", "alpha"], sort=False)[MEASURES]
    spreads = grouped.std().add_suffix("_sd"), grouped.sem().add_suffix("_se")
    return grouped.mean().join(list(spreads)).fillna(0).astype(float).round(5).reset_index()


def draw_split(
    studies: Labelled, labelled: int, test: int, shares: Shares, rng: np.random.Generator
) -> list[Labelled]:
    """Tuning, training, calibration and test studies.

    The numbers of patients are fixed and those of studies only expected: filling each part to a
    number of studies would let a patient's size decide where they go.
    """
    count = studies.patients.max() + 1
    ends = [
        shares.tuning * labelled,
        (1 - shares.calibration) * labelled,
        labelled,
        labelled + test,
    ]
    edges = np.round(np.array(ends) * count / len(studies))
    part = np.searchsorted(edges, rng.permutation(count), side="right")[studies.patients]
    return [studies.take(np.flatnonzero(part == at)) for at in range(4)]


def _round(
    studies: Labelled, own: Method, design: Design, size: int, seed: int, split: int
) -> Iterator[tuple[str, float, list[float]]]:
    """Every method has the same labelled and test patients, and divides the labelled its way."""

    def trial(method: Method) -> Trial:
        rng = np.random.default_rng([seed, size, split])
        tuning, training, known, new = draw_split(studies, size, design.test, method.shares, rng)
        return Trial(method, tuning.unbarred(), training.unbarred(), known, new, seed + split)

    learned = mine = trial(own)
    if size < own.learn_from:
        mine = trial(replace(own, shares=Shares(0, 0, 0), break_ties=True))
    if not (len(mine.calibration) and len(mine.test)):
        return
    scores = mine.unlearned() if size < own.learn_from else mine.learned(own.predictor)
    alphas, test = design.alphas, mine.test
    decisions = {
        own.predictor: mine.selected(scores, alphas),
        THRESHOLD: mine.certified(scores, alphas),
        NORMAL_DRAFT: mine.normal_drafts(alphas),
    }
    if design.compare and len(learned.calibration):
        others = {name: learned.learned(name) for name in PREDICTORS if name != own.predictor}
        for name, scores in (others | learned.each_feature()).items():
            decisions[name] = learned.selected(scores, alphas)
        paper = trial(replace(PAPERS_METHOD, by_finding=own.by_finding, taught=own.taught))
        if len(paper.calibration):
            decisions[PAPER] = paper.selected(paper.learned(paper.method.predictor), alphas)
        confidence = np.exp(test.evidence.features([LIKELIHOOD])[:, 0])
        if (confidence < 1).any():
            decisions[BASELINE] = [test.evidence.gated(confidence) >= 1 - at for at in alphas]
    for name, passed in decisions.items():
        for alpha, selected in zip(alphas, passed, strict=True):
            yield name, alpha, _measures(name, selected, test)


def _measures(method: str, selected: np.ndarray, test: Labelled) -> list[float]:
    fixed = method == NORMAL_DRAFT
    measures = outcome(selected, test.normal_aligned if fixed else test.aligned) | {
        "passed_per_100": 100 * selected.mean(),
        "abnormal_per_100": 0 if fixed else 100 * (selected & test.evidence.abnormal).mean(),
    }
    return [measures[name] for name in MEASURES]


@dataclass(frozen=True)
class Trial:
    """One method on one split. Scores come in pairs: the calibration studies', then the test's."""

    method: Method
    tuning: Labelled
    training: Labelled
    calibration: Labelled
    test: Labelled
    seed: int

    def unlearned(self) -> Scores:
        inputs, predictor = unlearned_score(self.method.families, self._sight)
        return [predictor.predict(inputs.features(side)) for side in self._sides]

    def learned(self, name: str) -> Scores:
        inputs, features, matrices = self._features
        predictor = inputs.fit_predictor(name, features, self.training, self.seed)
        return [predictor.predict(matrix) for matrix in matrices]

    def each_feature(self) -> dict[str, Scores]:
        """With one feature, all that is left to learn is its direction."""
        training, alone = self.training, (*UNCERTAINTY_FEATURES, LIKELIHOOD)
        columns = tuned_columns(alone, self.tuning if len(self.tuning) else training)
        signs = np.where(auc(training.evidence.features(columns), training.aligned) < 0.5, -1, 1)
        matrices = [signs * side.features(columns) for side in self._sides]
        return {
            feature_of(column): [matrix[:, at] for matrix in matrices]
            for at, column in enumerate(columns)
        }

    def selected(self, scores: Scores, alphas: Sequence[float]) -> list[np.ndarray]:
        selector, new, strata = self._calibrated(scores, alphas[0])
        return list(map(selector.select(new, self.test.patients, strata=strata).at, alphas))

    def certified(self, scores: Scores, alphas: Sequence[float]) -> list[np.ndarray]:
        return [
            selector.decide(new, self.test.patients, strata=strata)["passed"].to_numpy()
            for selector, new, strata in (self._calibrated(scores, alpha) for alpha in alphas)
        ]

    def normal_drafts(self, alphas: Sequence[float]) -> list[np.ndarray]:
        known, new = map(self._sight.normality, self._sides)
        selector = self._selector(alphas[0])
        selector.fit(known, self.calibration.normal_aligned, self.calibration.patients)
        return list(map(selector.select(new, self.test.patients).at, alphas))

    def _calibrated(self, scores: Scores, alpha: float) -> tuple[Selector, np.ndarray, Any]:
        """A fitted selector, and the test studies' scores and strata."""
        known, new = (side.gated(some) for side, some in zip(self._sides, scores, strict=True))
        known_strata, strata = (
            side.annotator.strata(side.labels) if self.method.by_finding else None
            for side in self._sides
        )
        rows = known, self.calibration.aligned, self.calibration.patients
        return self._selector(alpha).fit(*rows, strata=known_strata), new, strata

    def _selector(self, alpha: float) -> Selector:
        own = self.method
        return Selector(alpha, own.delta, break_ties=own.break_ties, random_state=self.seed)

    @property
    def _sides(self) -> tuple[Evidence, Evidence]:
        return self.calibration.evidence, self.test.evidence

    @cached_property
    def _sight(self) -> Sight:
        return Sight.of(self.training, self.method.taught, self.seed)

    @cached_property
    def _features(self) -> tuple[Inputs, np.ndarray, list[np.ndarray]]:
        inputs, features = Inputs.fit(self.method.families, self.tuning, self.training, self._sight)
        return inputs, features, [inputs.features(side) for side in self._sides]
