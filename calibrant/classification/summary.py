"""The study's trials, reduced to means and spreads."""

import re
from typing import Any

import pandas as pd

from calibrant.conformal.sets.experiments import CHOSEN

_KEYS = ["alpha", "score", "method"]
_EXTRA_KEYS = {"sweep": ["temperature"], "difficulty": ["lowest_rank"], "finding": ["finding"]}


def summarise(trials: pd.DataFrame, experiment: str) -> pd.DataFrame:
    """A row per setting (and per run, if there is such a column): each measure, and its _sd."""
    rows = trials[trials["experiment"] == experiment].drop(columns=["experiment", "trial"])
    keys = [key for key in ("run", *_KEYS, *_EXTRA_KEYS.get(experiment, ())) if key in rows]
    settings = rows.dropna(axis=1, how="all").groupby(keys, sort=False)
    summary = settings.mean().join(settings.std().fillna(0).add_suffix("_sd"))
    if "temperature" in summary:
        summary["temperature"] = settings["temperature"].median()
    return summary.reset_index()


def as_metrics(trials: pd.DataFrame) -> dict[str, Any]:
    """The study's tables, nested as experiment, alpha, score and method. Curves go in plots."""
    metrics: dict[str, Any] = {}
    for experiment in trials["experiment"].unique():
        if experiment in _EXTRA_KEYS:
            continue
        for row in summarise(trials, experiment).round(4).to_dict("records"):
            level = metrics
            for name in (experiment, f"alpha {row['alpha']}", row["score"], row["method"]):
                # DVC joins nested keys with dots.
                level = level.setdefault("_".join(re.findall(r"\w+", name.lower())), {})
            level.update({key: value for key, value in row.items() if key not in _KEYS})
    return metrics


def as_curves(trials: pd.DataFrame, experiment: str) -> pd.DataFrame:
    """A row per temperature or difficulty, with a column per measure of each score and method."""
    summary, (x,) = summarise(trials, experiment), _EXTRA_KEYS[experiment]
    chosen = summary["method"] == CHOSEN
    summary["curve"] = (summary["score"] + "_" + summary["method"].str.lower()).mask(
        chosen, "chosen"
    )
    wide = summary.drop(columns=_KEYS).pivot(index=x, columns="curve")
    wide.columns = pd.Index([f"{curve}_{measure}" for measure, curve in wide.columns])
    return wide.round(4).reset_index()
