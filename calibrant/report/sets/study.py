"""The ConfTS paper's experiments, for the runs with one label a row."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from calibrant.classification.summary import summarise
from calibrant.conformal.sets.experiments import BASELINE, CHOSEN
from calibrant.conformal.sets.metrics import RANK_STRATA
from calibrant.report.page import Page
from calibrant.report.sets.tables import add_tables, method_name

_COLOURS = {"aps": "#1f6fb2", "raps": "#d1701b", "lac": "#2d8a5b"}
_DASHES = {"float32": "--", "float64": ":", BASELINE: "--"}
_CONFIDENCE = {"accuracy": ("Accuracy", 3), "ece": ("ECE", 3)}


def add_study(page: Page, trials: pd.DataFrame) -> None:
    _compare(page, trials)
    _sweep(page, trials)
    _other_tuning(page, trials)
    _shift(page, trials)
    page.heading("Size by difficulty")
    page.text(
        "A row's difficulty is the rank of its true class. Good sets grow with it; no method "
        "covers the hardest rows, since small sets come from giving those up."
    )
    for name, rows in summarise(trials, "difficulty").groupby("run", sort=False):
        page.figure(_difficulty_figure(rows), f"{name}: as the paper's Figure 3.")


def _compare(page: Page, trials: pd.DataFrame) -> None:
    page.heading("Baseline against ConfTS")
    page.text(
        "From here on the page repeats the experiments of arXiv 2402.04344, in which sets may be "
        "empty. The baseline leaves the logits as they are. ConfTS searches for the temperature "
        "with the smallest sets, on rows that then take no part in calibration."
    )
    add_tables(page, trials, "confts", "As the paper's Tables 2 and 7.")


def _sweep(page: Page, trials: pd.DataFrame) -> None:
    page.heading("Temperature")
    page.text(
        "At small temperatures a cumulative sum of probabilities rounds to 1, and APS sets "
        "computed that way collapse. The exact curves score by the log of the remaining mass."
    )
    for name, rows in summarise(trials, "sweep").groupby("run", sort=False):
        page.figure(_sweep_figure(rows), f"{name}: as the paper's Figures 1 and 2.")


def _other_tuning(page: Page, trials: pd.DataFrame) -> None:
    page.heading("Confidence calibration")
    page.text(
        "Fitting the likelihood aims at a lower expected calibration error (ECE, 15 bins), not at "
        "smaller sets. Platt scaling with a scalar bias is temperature scaling, as softmax "
        "ignores the bias."
    )
    add_tables(page, trials, "calibration", "As the paper's Table 1.", _CONFIDENCE)
    add_tables(page, trials, "calibration", "The sets, as the paper's Tables 1 and 5.")
    page.heading("Other losses")
    page.text(
        "Entropy minimisation adds a multiple of the entropy to the likelihood loss. The signed "
        "gap is the paper's loss as printed, and the squared gap is its authors' code; both are "
        "minimised over temperatures from 0.01 to 10."
    )
    add_tables(page, trials, "loss", "As the paper's Table 4.")


def _shift(page: Page, trials: pd.DataFrame) -> None:
    page.heading("Shifted data")
    if not (trials["experiment"] == "unnoticed shift").any():
        page.text("No run has a second data set. Name one in `sets.runs.RUN.shifted`.")
        return
    page.text("The guarantee holds on shifted data only after calibrating on that data.")
    add_tables(
        page, trials, "shift", "Calibrated on the shifted data, as the paper's Tables 3 and 6."
    )
    add_tables(page, trials, "unnoticed shift", "Calibrated before the shift: no guarantee.")


def _sweep_figure(rows: pd.DataFrame) -> Figure:
    titles = {"size": "Mean set size", "coverage": "Coverage", "class_gap": "Class gap"}
    figure = _curves(rows, rows["temperature"], titles)
    for axes in figure.axes:
        axes.set(xscale="log", xlabel="Temperature")
        axes.xaxis.set_major_formatter("{x:g}")
    figure.axes[0].set_yscale("log", base=2)
    figure.axes[0].yaxis.set_major_formatter("{x:g}")
    figure.axes[1].axhline(1 - rows["alpha"].iloc[0], color="black", linewidth=0.6)
    return figure


def _difficulty_figure(rows: pd.DataFrame) -> Figure:
    rows = rows.sort_values("lowest_rank", kind="stable")
    titles = {"size": "Mean set size", "coverage": "Coverage"}
    figure = _curves(rows, rows["lowest_rank"].map(_rank_range), titles)
    for axes in figure.axes:
        axes.set_xlabel("Rank of the true class")
    return figure


def _rank_range(lowest: float) -> str:
    """The name of the stratum of difficulty that starts at this rank."""
    at = int(np.searchsorted(RANK_STRATA, lowest))
    if at == len(RANK_STRATA):
        return f"{lowest:.0f}+"
    return "1" if lowest == 1 else f"{lowest:.0f}-{RANK_STRATA[at]}"


def _curves(rows: pd.DataFrame, x: pd.Series, titles: dict[str, str]) -> Figure:
    figure = Figure(figsize=(9.6, 3.4), layout="constrained")
    for axes, (measure, title) in zip(figure.subplots(1, len(titles)), titles.items(), strict=True):
        for _, curve in rows.groupby(["score", "method"], sort=False):
            _draw(axes, x[curve.index], curve, measure)
        axes.set_title(title, fontsize=11)
        axes.grid(alpha=0.25)
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=5, frameon=False)
    return figure


def _draw(axes: Axes, x: pd.Series, curve: pd.DataFrame, measure: str) -> None:
    score, method = curve["score"].iloc[0], curve["method"].iloc[0]
    colour = "#1c2430" if method == CHOSEN else _COLOURS[score]
    mean, spread = curve[measure], curve[f"{measure}_sd"]
    label = method_name(score, method)
    axes.plot(x, mean, linestyle=_DASHES.get(method, "-"), marker=".", color=colour, label=label)
    low, high = (mean - spread).clip(lower=mean / 4), mean + spread
    high = high.clip(upper=None if measure == "size" else 1)
    axes.fill_between(x, low, high, color=colour, alpha=0.12, linewidth=0)
