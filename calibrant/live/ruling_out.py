"""The findings that can't be ruled out: a prediction set for each study, with a promise for each.

Studies come as a table with each finding's `chances`, the draft's labels, `score` and `patient`.
"""

import warnings
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from calibrant.alignment.evidence import stacked
from calibrant.conditions import CONDITIONS, reported
from calibrant.conformal.sets.estimator import PredictionSets
from calibrant.wording import percent

FINDINGS = list(CONDITIONS[:-1])  # The last says that nothing was found.
SEPARATOR = "; "
NOTHING_RULED_OUT = SEPARATOR.join(FINDINGS)


@dataclass(frozen=True)
class RulingOut:
    sets: PredictionSets

    @classmethod
    def fit(
        cls, studies: pd.DataFrame, alpha: float, most_studies: int, undetected: Collection[str]
    ) -> "RulingOut | None":
        """From studies that taught no part, oldest first. None if none has a report.

        `references` holds each one's class codes, or None where it has no report. Just as in
        triage, only a patient's first studies count, and of those only the ones that no gate bars.
        """
        studies = studies.groupby("patient", sort=False).head(most_studies)
        studies = studies[np.isfinite(studies["score"])]
        known = studies["references"].notna().to_numpy()
        if not known.any():
            return None
        patients = pd.factorize(studies["patient"])[0]
        present = np.zeros((len(studies), len(FINDINGS)), bool)
        present[known] = reported(stacked(studies[known], "references"))[:, :-1]
        present &= ~np.isin(FINDINGS, list(undetected))

        # A study without a report counts as a miss of each finding that it might be ruled out for,
        # so no choice of reports can flatter a threshold.
        chances = _chances(studies)
        feared = ~known[:, None] & ~_calibrate(chances, present, patients, alpha).predict(chances)
        return cls(_calibrate(np.where(feared, 0, chances), present | feared, patients, alpha))

    @classmethod
    def load(cls, path: Path) -> "RulingOut":
        return cls(PredictionSets.load(path))

    def save(self, path: Path) -> None:
        self.sets.save(path)

    @property
    def alpha(self) -> float:
        return self.sets.alpha

    @property
    def never(self) -> list[str]:
        """The findings that calibration saw too seldom, or that the labeler can't detect."""
        return list(self.sets.rare_classes_.tolist())

    def not_ruled_out(self, studies: pd.DataFrame) -> np.ndarray:
        """(n, findings) bool, for studies that the promise covers."""
        return self.sets.predict(_chances(studies))

    def promise(self) -> str:
        said = (
            f"Of the studies whose report would give a finding as present or uncertain, at most "
            f"{percent(self.alpha)} on average have it ruled out. That holds for each finding, "
            "while new studies are like those of calibration, and over all studies rather than "
            "for those that pass."
        )
        if self.never:
            said += (
                " Never ruled out, as calibration had too few cases or the labeler can't detect "
                f"them: {', '.join(self.never)}."
            )
        return said


def listed(studies: pd.DataFrame, covered: pd.Series, ruling_out: RulingOut | None) -> pd.Series:
    """Each study's findings that can't be ruled out, as text: all, unless it is `covered`."""
    texts = pd.Series(NOTHING_RULED_OUT, studies.index, "str")
    if ruling_out and covered.any():
        names = np.array(FINDINGS)
        sets = ruling_out.not_ruled_out(studies[covered])
        texts[covered] = [SEPARATOR.join(names[row]) for row in sets]
    return texts


def _chances(studies: pd.DataFrame) -> np.ndarray:
    """A finding that the draft names is certain, and so reaches any threshold."""
    named = reported(studies[FINDINGS].to_numpy())
    return np.where(named, 1.0, stacked(studies, "chances")[:, :-1])


def _calibrate(
    chances: np.ndarray, present: np.ndarray, patients: np.ndarray, alpha: float
) -> PredictionSets:
    with warnings.catch_warnings(action="ignore"):  # of rare findings, which the promise names
        sets = PredictionSets(alpha, class_conditional=True)
        return sets.fit(chances, present, patients, classes=FINDINGS)
