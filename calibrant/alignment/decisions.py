"""From scored drafts to decisions on the test split, and a certificate for later drafts."""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from calibrant.alignment.criterion import NORMAL_REPORT, finding
from calibrant.alignment.splits import refuse_shared_patients
from calibrant.conditions import CONDITIONS
from calibrant.conformal.selection.bh import select
from calibrant.conformal.selection.certify import certify_threshold
from calibrant.conformal.selection.summary import outcome, shortfalls, without_calibration

ALL = "all"


@dataclass(frozen=True)
class Policy:
    alpha: float
    delta: float
    by_finding: bool = False
    break_ties: int | None = None


@dataclass(frozen=True)
class Decided:
    policy: Policy
    table: pd.DataFrame  # the test studies, with `p_value`, `selected`, `certified`, `over_limit`
    thresholds: dict[Hashable, float]  # by stratum: ALL, or "normal" and "abnormal"
    shortfalls: list[str]
    most_studies: int | None = None  # of one patient; later ones never pass

    def certificate(self) -> dict[str, Any]:
        """A threshold of None passes nothing."""
        thresholds = {name: t if t < math.inf else None for name, t in self.thresholds.items()}
        return {
            "alpha": self.policy.alpha,
            "delta": self.policy.delta,
            "thresholds": thresholds,
            "most_studies": self.most_studies,
        }

    def metrics(self) -> dict[str, Any]:
        aligned = self.table["aligned"].to_numpy()
        return {
            "alpha": self.policy.alpha,
            "candidates": len(self.table),
            "error_if_all_passed": 1 - aligned.mean() if len(aligned) else None,
            **outcome(self.table["selected"].to_numpy(), aligned),
            "certified": outcome(self.table["certified"].to_numpy(), aligned),
        }


def clears(
    scores: np.ndarray, strata: Iterable[Hashable], thresholds: Mapping[Hashable, float]
) -> np.ndarray:
    """A stratum without a threshold passes nothing."""
    return scores >= np.array([thresholds.get(stratum, math.inf) for stratum in strata])


def as_normal_drafts(scored: pd.DataFrame, normal: pd.DataFrame) -> pd.DataFrame:
    """The same studies for `decide`, with a fixed normal draft's `score` and `aligned`."""
    labels = dict(zip(CONDITIONS, NORMAL_REPORT.labels, strict=True))
    return scored.assign(score=normal["score"], aligned=normal["aligned"], **labels)


def decide(scored: pd.DataFrame, policy: Policy, calibration_share: float) -> Decided:
    """scored: each study's patient_id, split, aligned and score, and its draft's labels."""
    calibrates = (scored["split"] == "calibration").to_numpy()
    refuse_shared_patients(scored["patient_id"].to_numpy(), calibrates)
    scored = scored.assign(finding=finding(scored[list(CONDITIONS)].to_numpy()))
    known, new = scored[calibrates], scored[scored["split"] == "test"].drop(columns="split")
    if known.empty:
        reason = f"Nothing passed: {without_calibration(policy.alpha, calibration_share)}"
        return Decided(
            policy,
            new.assign(p_value=1.0, selected=False, certified=False, over_limit=False),
            {},
            [reason],
        )

    evidence, groups = (known["score"], known["aligned"]), known["patient_id"]
    selection = select(
        *evidence,
        new["score"],
        policy.alpha,
        groups,
        candidate_groups=new["patient_id"],
        calibration_strata=known["finding"] if policy.by_finding else None,
        strata=new["finding"] if policy.by_finding else None,
        break_ties=policy.break_ties,
    )
    strata = scored["finding"] if policy.by_finding else pd.Series(ALL, scored.index)
    thresholds = certify_threshold(
        *evidence,
        policy.alpha,
        policy.delta,
        groups,
        strata=strata[calibrates],
        most_studies=selection.most_studies,
    )
    certified = (
        clears(new["score"].to_numpy(), strata[new.index], thresholds) & ~selection.over_limit
    )
    table = new.assign(
        p_value=selection.p_values,
        selected=selection.selected,
        certified=certified,
        over_limit=selection.over_limit,
    )
    return Decided(
        policy, table, thresholds, shortfalls(selection, calibration_share), selection.most_studies
    )
