"""The prediction sets report's figures."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from calibrant.classification.summary import rank_range
from calibrant.conformal.sets.experiments import BASELINE, CHOSEN

_COLOURS = {"aps": "#1f6fb2", "raps": "#d1701b", "lac": "#2d8a5b"}
_DASHES = {"float32": "--", "float64": ":", BASELINE: "--"}


def score_name(score: str) -> str:
    return "Auto" if score == "auto" else score.upper()


def sweep_figure(rows: pd.DataFrame) -> Figure:
    titles = {"size": "Mean set size", "coverage": "Coverage", "class_gap": "Class gap"}
    figure = _curves(rows, rows["temperature"], titles)
    for axes in figure.axes:
        axes.set(xscale="log", xlabel="Temperature")
        axes.xaxis.set_major_formatter("{x:g}")
    figure.axes[0].set_yscale("log", base=2)
    figure.axes[0].yaxis.set_major_formatter("{x:g}")
    figure.axes[1].axhline(1 - rows["alpha"].iloc[0], color="black", linewidth=0.6)
    return figure


def difficulty_figure(rows: pd.DataFrame) -> Figure:
    rows = rows.sort_values("lowest_rank", kind="stable")
    titles = {"size": "Mean set size", "coverage": "Coverage"}
    figure = _curves(rows, rows["lowest_rank"].map(rank_range), titles)
    for axes in figure.axes:
        axes.set_xlabel("Rank of the true class")
    return figure


def _curves(rows: pd.DataFrame, x: pd.Series, titles: dict[str, str]) -> Figure:
    figure = Figure(figsize=(9.6, 3.4), layout="constrained")
    for axes, (measure, title) in zip(figure.subplots(1, len(titles)), titles.items(), strict=True):
        for _, curve in rows.groupby(["score", "method"], sort=False):
            _draw(axes, x[curve.index], curve, measure)
        axes.set_title(title, fontsize=11)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=5, frameon=False)
    return figure


def _draw(axes: Axes, x: pd.Series, curve: pd.DataFrame, measure: str) -> None:
    score, method = curve["score"].iloc[0], curve["method"].iloc[0]
    colour = "#1c2430" if method == CHOSEN else _COLOURS[score]
    mean, spread = curve[measure], curve[f"{measure}_sd"]
    label = f"{score_name(score)}, {method}"
    axes.plot(x, mean, linestyle=_DASHES.get(method, "-"), marker=".", color=colour, label=label)
    low, high = (mean - spread).clip(lower=mean / 4), mean + spread
    axes.fill_between(
        x,
        low,
        high.clip(upper=None if measure == "size" else 1),
        color=colour,
        alpha=0.12,
        linewidth=0,
    )
