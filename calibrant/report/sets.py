"""The prediction sets report. It holds aggregates only."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from calibrant.classification.summary import summarise
from calibrant.conformal.sets.experiments import BASELINE, CHOSEN, CONFTS
from calibrant.conformal.sets.metrics import RANK_STRATA
from calibrant.report.page import Page

Tested = dict[str, dict[str, Any]]  # by run: its fitted sets, and how they did on the test rows

_COLOURS = {"aps": "#1f6fb2", "raps": "#d1701b", "lac": "#2d8a5b"}
_DASHES = {"float32": "--", "float64": ":", BASELINE: "--"}
_CONFIDENCE = {"accuracy": ("Accuracy", 3), "ece": ("ECE", 3)}
_MEASURES = {
    "coverage": ("Coverage", 3),
    "size": ("Size", 2),
    "size_violation": ("Size violation", 3),
    "class_gap": ("Class gap", 3),
    "worst_classes": ("Worst 5%", 3),
}


def headlines(tested: Tested, trials: pd.DataFrame) -> Iterator[str]:
    compared = summarise(trials, "confts").set_index(["run", "alpha", "score", "method"])["size"]
    chosen, n_trials = summarise(trials, "chosen").set_index("run"), trials["trial"].nunique()
    for name, run in tested.items():
        alpha = run["settings"]["alpha"]
        before, after = (compared[name, alpha, "aps", method] for method in (BASELINE, CONFTS))
        error = 2 * chosen["coverage_sd"][name] / n_trials**0.5
        yield (
            f"{name}: over {n_trials} splits, the sets hold the true class "
            f"{chosen['coverage'][name]:.1%} of the time (give or take {error:.1%}; the target is "
            f"{100 * (1 - alpha):g}%), with "
            f"{chosen['size'][name]:.2f} of {run['classes']:,} classes on average. ConfTS takes "
            f"APS sets from {before:.2f} classes to {after:.2f}."
        )
        yield from (f"{name}: {note}" for note in _notes(run))


def _notes(run: dict[str, Any]) -> Iterator[str]:
    settings, left_out = run["settings"], run["left_out"]
    if not settings["allow_empty"] and run["size"] == 1 and run["accuracy"] > 1 - settings["alpha"]:
        yield "the top class alone meets the target; a lower sets.alpha gives sets that say more."
    if run["rare_classes"]:
        yield f"{run['rare_classes']} classes have too few calibration rows, and are in every set."
    if run.get("over_limit"):
        yield (
            f"{run['over_limit']:,} of {run['test_rows']:,} test rows come after their patient's "
            f"first {run['most_studies']}, so their sets hold every class."
        )
    if any(left_out.values()):
        yield (
            f"left out {left_out['unreadable']} images that can't be read, and "
            f"{left_out['trained_on']} that the classifier trained on."
        )


def sets_page(tested: Tested, trials: pd.DataFrame) -> Page:
    page = Page("Prediction sets")
    page.summary(*headlines(tested, trials))
    _introduce(page, tested, trials)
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
    return page


def _introduce(page: Page, tested: Tested, trials: pd.DataFrame) -> None:
    by_class = any(run["settings"]["class_conditional"] for run in tested.values())
    page.text(
        "A new row's set holds its true class with probability at least 1 - alpha, if the row is "
        "exchangeable with the calibration rows. That is an average over "
        + ("the rows of each class" if by_class else "all rows, not a promise for each class")
        + ", and it doesn't survive a shift in the data. A finite test set scatters around it."
    )
    if any(run["grouped"] for run in tested.values()):
        page.text(
            "Patients repeat, and each is on one side of every split. Where they have unequal "
            "numbers of rows, coverage is shown by simulation, not proved. In the next two tables, "
            "a frequent patient's later rows get every class, and count in coverage and size."
        )
    fitted = pd.DataFrame(tested.values()).assign(run=list(tested))
    fitted["score"] = fitted["score"].map(_score_name)
    fitted["temperature"] = fitted["temperature"].map("{:.3g}".format)
    table = fitted[["run", "score", "temperature", "tuning_rows", "calibration_rows", "test_rows"]]
    table = table.join(fitted[["accuracy", "coverage", "size", "class_gap"]])
    table = table.rename(columns=lambda name: name.replace("_", " ").capitalize())
    page.table(table, "The sets in data/calibrate, on their own test rows.")
    for name, run in tested.items():
        page.text(f"{name} uses {_score_name(run['score'])}. {run['reason']}")
    _table(page, trials, "chosen", "The same settings, over random splits.")
    page.text(
        f"Figures are means over {trials['trial'].nunique()} splits, with the standard deviation "
        "in brackets or as a band; T is the median temperature. Smaller sets usually cover less "
        "evenly, so three measures stand beside every size. Size violation is the largest "
        "distance from the target coverage among sets of size 0-1, 2-3, 4-10, 11-100 and above. "
        "Class gap is the mean distance among classes. Worst 5% is the coverage of the least "
        "covered classes. With few test rows in a class or a size, these are mostly noise."
    )


def _compare(page: Page, trials: pd.DataFrame) -> None:
    page.heading("Baseline against ConfTS")
    page.text(
        "From here on the page repeats the experiments of arXiv 2402.04344, in which sets may be "
        "empty. The baseline leaves the logits as they are. ConfTS searches for the temperature "
        "with the smallest sets, on rows that then take no part in calibration."
    )
    _table(page, trials, "confts", "As the paper's Tables 2 and 7.")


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
    _table(page, trials, "calibration", "As the paper's Table 1.", _CONFIDENCE)
    _table(page, trials, "calibration", "The sets, as the paper's Tables 1 and 5.")
    page.heading("Other losses")
    page.text(
        "Entropy minimisation adds a multiple of the entropy to the likelihood loss. The signed "
        "gap is the paper's loss as printed, and the squared gap is its authors' code; both are "
        "minimised over temperatures from 0.01 to 10."
    )
    _table(page, trials, "loss", "As the paper's Table 4.")


def _shift(page: Page, trials: pd.DataFrame) -> None:
    page.heading("Shifted data")
    if not (trials["experiment"] == "unnoticed shift").any():
        page.text("No run has a second data set. Name one in a run's `shifted` setting.")
        return
    page.text("The guarantee holds on shifted data only after calibrating on that data.")
    _table(page, trials, "shift", "Calibrated on the shifted data, as the paper's Tables 3 and 6.")
    _table(page, trials, "unnoticed shift", "Calibrated before the shift: no guarantee.")


def _table(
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
            table["Method"] = rows["score"].map(_score_name) + ", " + rows["method"]
            table["Alpha"] = rows["alpha"].map("{:g}".format)
        table["T"] = rows["temperature"].map("{:.3g}".format).mask(rows["method"] == "vector")
        for key, (title, digits) in measures.items():
            pairs = zip(rows[key], rows[f"{key}_sd"], strict=True)
            table[title] = [f"{mean:.{digits}f}\xa0({sd:.{digits}f})" for mean, sd in pairs]
        page.table(table.drop_duplicates(), f"{name}. {caption}")


def _score_name(score: str) -> str:
    return "Auto" if score == "auto" else score.upper()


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
    label = f"{_score_name(score)}, {method}"
    axes.plot(x, mean, linestyle=_DASHES.get(method, "-"), marker=".", color=colour, label=label)
    low, high = (mean - spread).clip(lower=mean / 4), mean + spread
    high = high.clip(upper=None if measure == "size" else 1)
    axes.fill_between(x, low, high, color=colour, alpha=0.12, linewidth=0)
