"""The paper's study: FDR and power against alpha, over repeated patient-level splits."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from calibrant.alignment.evidence import Evidence, Labelled
from calibrant.alignment.image_score import ImageScore, Sight
from calibrant.alignment.predictors import PREDICTORS, auc
from calibrant.alignment.scorer import Inputs, tuned_columns
from calibrant.alignment.selector import Selector
from calibrant.alignment.splits import Shares
from calibrant.alignment.uncertainty import UNCERTAINTY_FEATURES, feature_of
from calibrant.conformal.selection.summary import outcome
from calibrant.progress import progress

LIKELIHOOD = "Likelihood per token"
BASELINE = "likelihood threshold"
NORMAL_DRAFT = "fixed normal draft"
THRESHOLD = "certified threshold"  # on the run's own score, where every other method has BH
MEASURES = ["fdr", "power", "aligned_passed_per_100", "passed_per_100", "abnormal_per_100"]


@dataclass(frozen=True)
class Method:
    families: Collection[str]
    predictor: str
    shares: Shares
    by_finding: bool = False  # control normal and abnormal drafts apart
    delta: float = 0.1
    break_ties: bool = False
    taught: ImageScore | None = None  # by the generator's training patients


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
    """A row for each size, split, method and alpha."""
    rounds = [(size, at) for size in design.sizes(len(studies)) for at in range(design.splits)]
    records = []
    for size, split in progress(rounds, "splits", len(rounds)):
        rng = np.random.default_rng([seed, size, split])
        parts = draw_split(studies, size, design.test, own.shares, rng)
        if len(parts[2]) and len(parts[3]):
            records += [
                {"labelled": size, "split": split, "method": method, "alpha": alpha}
                | _measures(method, selected, parts[3])
                for method, alpha, selected in _decisions(parts, own, design, seed + split)
            ]
    return pd.DataFrame(records, columns=["labelled", "split", "method", "alpha", *MEASURES])


def summarise(records: pd.DataFrame) -> pd.DataFrame:
    """Each measure's mean over splits, with its standard deviation and standard error."""
    grouped = records.groupby(["labelled", "method", "alpha"], sort=False)[MEASURES]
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


def _measures(method: str, selected: np.ndarray, test: Labelled) -> dict[str, float]:
    fixed = method == NORMAL_DRAFT
    return outcome(selected, test.normal_aligned if fixed else test.aligned) | {
        "passed_per_100": 100 * selected.mean(),
        "abnormal_per_100": 0 if fixed else 100 * (selected & test.evidence.abnormal).mean(),
    }


def _decisions(
    parts: list[Labelled], own: Method, design: Design, seed: int
) -> Iterator[tuple[str, float, np.ndarray]]:
    tuning, training, calibration, test = parts[0].unbarred(), parts[1].unbarred(), *parts[2:]
    sides, sight = (calibration.evidence, test.evidence), Sight.of(training, own.taught, seed)
    known_strata, strata = (
        side.annotator.strata(side.labels) if own.by_finding else None for side in sides
    )

    def fit(alpha: float, scores: np.ndarray, aligned: np.ndarray, strata: Any) -> Selector:
        selector = Selector(alpha, own.delta, break_ties=own.break_ties, random_state=seed)
        return selector.fit(scores, aligned, calibration.patients, strata=strata)

    for method, scores in _scores(tuning, training, sight, sides, own, design, seed):
        known, new = (side.gated(some) for side, some in zip(sides, scores, strict=True))
        given = known, calibration.aligned, known_strata
        selection = fit(design.alphas[0], *given).select(new, test.patients, strata=strata)
        for alpha in design.alphas:
            yield method, alpha, selection.at(alpha)
            if method == own.predictor:
                decided = fit(alpha, *given).decide(new, test.patients, strata=strata)
                yield THRESHOLD, alpha, decided["passed"].to_numpy()

    known, new = map(sight.normality, sides)
    selector = fit(design.alphas[0], known, calibration.normal_aligned, None)
    selection = selector.select(new, test.patients)
    for alpha in design.alphas:
        yield NORMAL_DRAFT, alpha, selection.at(alpha)

    confidence = np.exp(test.evidence.features([LIKELIHOOD])[:, 0])
    if design.compare and (confidence < 1).any():
        for alpha in design.alphas:
            yield BASELINE, alpha, test.evidence.gated(confidence) >= 1 - alpha


def _scores(
    tuning: Labelled,
    training: Labelled,
    sight: Sight,
    sides: Sequence[Evidence],
    own: Method,
    design: Design,
    seed: int,
) -> Iterator[tuple[str, list[np.ndarray]]]:
    """Each method's scores for both sides, from one fit for all alphas."""
    inputs, features = Inputs.fit(own.families, tuning, training, sight)
    matrices = [inputs.features(side) for side in sides]
    for name in dict.fromkeys([own.predictor, *(PREDICTORS if design.compare else ())]):
        predictor = inputs.fit_predictor(name, features, training, seed)
        yield name, [predictor.predict(matrix) for matrix in matrices]
    if design.compare:
        alone = (*UNCERTAINTY_FEATURES, LIKELIHOOD)
        columns = tuned_columns(alone, tuning if len(tuning) else training)
        # With one feature, all that is left to learn is its direction.
        signs = np.where(auc(training.evidence.features(columns), training.aligned) < 0.5, -1, 1)
        matrices = [signs * side.features(columns) for side in sides]
        for at, column in enumerate(columns):
            yield feature_of(column), [matrix[:, at] for matrix in matrices]
