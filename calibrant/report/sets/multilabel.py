"""The sets in use where a row has several labels: how often each finding is missed."""

from collections.abc import Iterator

import pandas as pd

from calibrant.classification.summary import summarise
from calibrant.conformal.sets.multilabel_study import METHODS
from calibrant.report.page import Page
from calibrant.report.sets.tables import Run, over_splits, with_spread
from calibrant.wording import percent

_SHIFTS = {"shift": "on the shifted data", "unnoticed shift": "before the shift: no promise"}


def answer(run: Run, trials: pd.DataFrame) -> Iterator[str]:
    (chosen, error), each = over_splits(trials), run["settings"]["class_conditional"]
    yield (
        f"the sets miss {1 - chosen['coverage']:.1%} of the true findings ({error}), and keep "
        f"{chosen['size']:.2f} of {run['classes']:,} findings a row on average. The promise is at "
        f"most {percent(run['settings']['alpha'])} "
        + ("of each finding." if each else "of all findings together, not of each.")
    )
    yield f"the method in use is {METHODS[each]}. {run['reason']}"
    missed = _by_finding(trials, each)["missed"].dropna()
    if missed.any():
        worst = f"the finding missed most is {missed.idxmax()}, in {missed.max():.0%} of its cases."
        yield worst + ("" if each else " For a promise for each, set sets.class_conditional.")
    if run["rare"]:
        yield f"these findings are too rare to be ruled out in any row: {', '.join(run['rare'])}."


def add_run(page: Page, name: str, run: Run, trials: pd.DataFrame) -> None:
    each = run["settings"]["class_conditional"]
    page.heading(f"{name}: each finding")
    page.text(
        "Missed is the share of true cases that the sets leave out, and ruled out is the share of "
        "all rows whose set leaves the finding out. An uncertain label counts as true. The saved "
        f"sets calibrated on {run['calibration_rows']:,} rows, and tested on {run['test_rows']:,}."
    )
    own, other = _by_finding(trials, each), _by_finding(trials, not each)
    table = pd.DataFrame({"Finding": own.index, "True cases": own["true"].map("{:,.0f}".format)})
    for rows, suffix in ((own, ""), (other, f" with {METHODS[not each]}")):
        for key, title in (("missed", "Missed"), ("ruled_out", "Ruled out")):
            table[title + suffix] = rows[key].map("{:.1%}".format, na_action="ignore")
    page.table(
        table.dropna(axis=1, how="all"),
        f"In use: {METHODS[each]}. True cases are those of an average test split.",
    )
    rows = summarise(trials, "thresholds")
    methods = [method + " (in use)" * (method == METHODS[each]) for method in rows["method"]]
    page.table(_totals(rows, "Method", methods), "All findings together.")
    shifts = trials[trials["experiment"].isin(_SHIFTS)]["experiment"].unique()
    if len(shifts):
        rows = pd.concat([summarise(trials, shift) for shift in shifts])
        table = _totals(rows, "Calibrated", [_SHIFTS[shift] for shift in shifts])
        page.table(table, "The shifted data.")


def _totals(rows: pd.DataFrame, title: str, names: list[str]) -> pd.DataFrame:
    rows = rows.assign(missed=1 - rows["coverage"], missed_sd=rows["coverage_sd"])
    missed, size = with_spread(rows, "missed", ".1%"), with_spread(rows, "size", ".2f")
    return pd.DataFrame({title: names, "Missed": missed, "Findings a set": size})


def _by_finding(trials: pd.DataFrame, each: bool) -> pd.DataFrame:
    rows = summarise(trials, "finding").set_index("finding")
    rows = rows[rows["method"] == METHODS[each]]
    return rows.assign(missed=rows["missed"] / rows["true"])
