"""The figures of the selection report. `curves` is the study's summary."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from calibrant.alignment.predictors import PREDICTORS
from calibrant.alignment.study import BASELINE, NORMAL_DRAFT, PAPER, THRESHOLD

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
LEGEND: dict[str, Any] = {"frameon": False, "fontsize": 9}
GREY = "#6b7480"
TITLES = {"fdr": "False discovery rate", "power": "Power"}


def fdr_and_power(lines: Mapping[str, pd.DataFrame], alpha: float) -> Figure:
    """Each line with a band of one standard deviation over splits."""
    figure = Figure(figsize=(9.6, 3.8), layout="constrained")
    for axes, measure in zip(figure.subplots(1, 2), TITLES, strict=True):
        for at, (name, line) in enumerate(lines.items()):
            line = line.sort_values("alpha")
            mean, spread = line[measure], line[f"{measure}_sd"]
            colour, dashes = (GREY, "-.") if name == BASELINE else (COLOURS[at % len(COLOURS)], "-")
            axes.plot(line["alpha"], mean, dashes, color=colour, marker=".", label=name)
            band = (mean - spread).clip(lower=0), (mean + spread).clip(upper=1)
            axes.fill_between(line["alpha"], *band, color=colour, alpha=0.12, linewidth=0)
        axes.axvline(alpha, color=GREY, linewidth=0.8, linestyle=":")
        axes.set(xlabel="alpha", title=TITLES[measure], xlim=(0, None), ylim=(0, None))
    limit, power = figure.axes
    limit.axline((0, 0), slope=1, color="black", linewidth=0.8, linestyle="--", label="alpha")
    figure.legend(*limit.get_legend_handles_labels(), loc="outside lower center", **LEGEND, ncols=6)
    power.set_ylim(0, 1.02)
    return figure


def single_features(curves: pd.DataFrame, predictor: str) -> pd.DataFrame:
    others = [*PREDICTORS, predictor, BASELINE, NORMAL_DRAFT, PAPER, THRESHOLD]
    return curves[~curves["method"].isin(others)]


def each_feature(curves: pd.DataFrame, predictor: str) -> Figure:
    """A small panel for each feature alone, with the power of the run's score behind it."""
    alone = single_features(curves, predictor)
    fitted = curves[curves["method"] == predictor].sort_values("alpha")
    panels = alone.groupby("method", sort=False)
    rows = -(-len(panels) // 5)
    height = 1.9 * rows + 0.6
    figure = Figure(figsize=(9.6, height))
    figure.subplots_adjust(0.05, 0.7 / height, 0.98, 1 - 0.35 / height, wspace=0.25, hspace=0.45)
    for at, (name, line) in enumerate(panels, 1):
        line = line.sort_values("alpha")
        axes = figure.add_subplot(rows, 5, at)
        ends = [0, line["alpha"].max()]
        axes.plot(ends, ends, "k--", linewidth=0.6, label="alpha")
        axes.plot(
            fitted["alpha"], fitted["power"], color="#b9c3cf", label="power, this run's score"
        )
        for measure, colour in zip(("power", "fdr"), COLOURS, strict=False):
            mean, spread = line[measure], line[f"{measure}_sd"]
            axes.plot(line["alpha"], mean, color=colour, label=TITLES[measure].lower())
            band = mean - spread, mean + spread
            axes.fill_between(line["alpha"], *band, color=colour, alpha=0.12, linewidth=0)
        axes.set(ylim=(0, 1.02), xlim=ends, xticks=[0, ends[1] / 2, ends[1]], yticks=[0, 0.5, 1])
        axes.set_title(str(name), fontsize=9, y=1)
        axes.tick_params(labelsize=8)
    figure.legend(*axes.get_legend_handles_labels(), loc="lower center", **LEGEND, ncols=4)
    return figure


def importance_bars(falls: Mapping[str, float]) -> Figure:
    ordered = pd.Series(falls).sort_values(kind="stable")
    figure = Figure(figsize=(9.6, 0.9 + 0.22 * len(ordered)), layout="constrained")
    axes = figure.subplots()
    axes.barh(ordered.index, ordered, color=COLOURS[0])
    axes.set(xlabel="Fall in AUC when the feature is shuffled", ylim=(-0.7, len(ordered) - 0.3))
    axes.tick_params(labelsize=9)
    return figure
