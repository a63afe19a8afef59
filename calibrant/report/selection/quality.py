"""Aggregates of how good the drafts are, and of what is wrong with those that passed."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from calibrant.annotators import CHEST
from calibrant.conditions import PATHOLOGIES, POSITIVE, reported
from calibrant.conformal.selection.summary import outcome
from calibrant.criteria import Criterion, Texts
from calibrant.criteria.findings import PAPER, Reading, invented, misplaced, missed

NOT_MEASURED = "not measured"


def by_finding(decisions: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {"Draft": finding.capitalize(), **errors(decisions[decisions["finding"] == finding])}
        for finding in ("normal", "abnormal")
    )


def errors(decisions: pd.DataFrame, of: str = "drafts") -> dict[str, float]:
    result = outcome(decisions["selected"].to_numpy(), decisions["aligned"].to_numpy())
    return {
        f"Test {of}": len(decisions),
        "Passed": result["passed"],
        "Misaligned among passed": int((decisions["selected"] & ~decisions["aligned"]).sum()),
        "Share misaligned": result["fdr"] if result["passed"] else np.nan,
        "Power": result["power"] if decisions["aligned"].any() else np.nan,
    }


def by_condition(
    drafts: Texts, references: Texts, blind: Collection[str], by_people: bool
) -> pd.DataFrame:
    """Counts for each pathology. Of those that the labeler is `blind` to, only people's labels of
    the references can tell anything."""
    counts = {
        "In the reference": reported(references.labels),
        "Missed": missed(drafts.labels, references.labels),
        "In the draft": reported(drafts.labels),
        "Invented": invented(drafts.labels, references.labels),
        "On the wrong side": misplaced(Reading.of(drafts), Reading.of(references)),
    }
    sums = {name: found.sum(axis=0)[: len(PATHOLOGIES)] for name, found in counts.items()}
    table = pd.DataFrame(sums, pd.Index(PATHOLOGIES, name="Condition"), dtype=object)
    table.loc[table.index.isin(blind), table.columns[2 * by_people :]] = NOT_MEASURED
    return table.reset_index()


def against_normal_report(drafts: Texts, references: Texts, criterion: Criterion) -> pd.DataFrame:
    """The share aligned, for the drafts and for one "normal" report given to every study."""
    ill, normal = CHEST.abnormal(references.labels), Texts.normal(CHEST.normal, len(drafts.texts))
    rules: dict[Criterion, str] = {PAPER: "the paper's 12 of 14"}
    if criterion.needs == "report":  # No verdict is about the fixed report.
        rules[criterion] = "this run's"
    rows = []
    for rule, name in reversed(rules.items()):
        for author, texts in (("The drafts", drafts), ("A fixed normal report", normal)):
            aligned = pd.Series(rule.aligned(texts, references))
            rows.append((author, name, aligned.mean(), aligned[ill].mean()))
    columns = ["Report", "Criterion", "Aligned, all studies", "Aligned, abnormal references"]
    return pd.DataFrame(rows, columns=columns)


def label_f1(drafts: np.ndarray, references: np.ndarray) -> dict[str, float | None]:
    """F1 of positive labels. The macro mean leaves out conditions that neither side ever has."""
    called, true = drafts == POSITIVE, references == POSITIVE
    hits, totals = (called & true).sum(axis=0), called.sum(axis=0) + true.sum(axis=0)
    if not totals.any():
        return {"label_f1_micro": None, "label_f1_macro": None}
    return {
        "label_f1_micro": float(2 * hits.sum() / totals.sum()),
        "label_f1_macro": float(np.mean(2 * hits[totals > 0] / totals[totals > 0])),
    }
