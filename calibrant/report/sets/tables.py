"""Tables of an experiment's means over the splits."""

from typing import Any

import pandas as pd

from calibrant.classification.summary import summarise
from calibrant.conformal.sets.experiments import CHOSEN, IN_USE
from calibrant.report.page import Page

Run = dict[str, Any]  # a run's fitted sets, and how they did on its test rows

_MEASURES = {
    "coverage": ("Coverage", 3),
    "size": ("Size", 2),
    "size_violation": ("Size violation", 3),
    "class_gap": ("Class gap", 3),
    "worst_classes": ("Worst 5%", 3),
}


def add_tables(
    page: Page,
    trials: pd.DataFrame,
    experiment: str,
    caption: str,
    measures: dict[str, tuple[str, int]] = _MEASURES,
) -> None:
    if not (trials["experiment"] == experiment).any():
        return
    for name, rows in summarise(trials, experiment).groupby("run", sort=False):
        table = pd.DataFrame({"Method": rows["method"]})
        if "size" in measures:
            table["Method"] = list(map(method_name, rows["score"], rows["method"]))
            table["Alpha"] = rows["alpha"].map("{:g}".format)
        table["T"] = rows["temperature"].map("{:.3g}".format).mask(rows["method"] == "vector")
        for key, (title, digits) in measures.items():
            table[title] = with_spread(rows, key, f".{digits}f")
        page.table(table.drop_duplicates(), f"{name}. {caption}")


def score_name(score: str) -> str:
    return "Auto" if score == "auto" else score.upper()


def method_name(score: str, method: str) -> str:
    return f"{score_name(score)}, {IN_USE if method == CHOSEN else method}"


def with_spread(rows: pd.DataFrame, key: str, spec: str) -> list[str]:
    pairs = zip(rows[key], rows[f"{key}_sd"], strict=True)
    return [f"{mean:{spec}} ({sd:{spec}})" for mean, sd in pairs]


def over_splits(trials: pd.DataFrame) -> tuple[pd.Series, str]:
    """One run's means with its own settings, and how far the mean coverage is settled."""
    chosen, n_trials = summarise(trials, "chosen").iloc[0], trials["trial"].nunique()
    error = 2 * chosen["coverage_sd"] / n_trials**0.5
    return chosen, f"give or take {error:.1%} over {n_trials} splits"
