"""The prediction sets report. It holds aggregates only."""

from collections.abc import Iterator

import pandas as pd

from calibrant.report.page import Page
from calibrant.report.sets import multilabel, single_label
from calibrant.report.sets.study import add_study
from calibrant.report.sets.tables import Run

_BLIND_SPOTS = (
    "These figures take the given labels as the truth, so they can't see a wrong or missing label, "
    "or anything outside the listed classes. They are averages, which say nothing of one row, and "
    "they hold only for new rows like these: not for another site, device or period."
)


def headlines(tested: dict[str, Run], trials: pd.DataFrame) -> Iterator[str]:
    for name, run in tested.items():
        kind = multilabel if run["multilabel"] else single_label
        for sentence in (*kind.answer(run, trials[trials["run"] == name]), *_notes(run)):
            yield f"{name}: {sentence}"


def sets_page(tested: dict[str, Run], trials: pd.DataFrame) -> Page:
    page = Page("Prediction sets")
    page.opening(list(headlines(tested, trials)), None, _BLIND_SPOTS)
    page.text(
        "A set is the list of classes that can't be ruled out for a row. Figures are means over "
        "random splits into rows that calibrate and rows that test, with the standard deviation "
        "in brackets or as a band. A finite test set scatters around the promise."
    )
    if any(run["grouped"] for run in tested.values()):
        page.text(
            "Patients repeat, and each is on one side of every split. Where they have unequal "
            "numbers of rows, the promise is shown by simulation, not proved. A frequent patient's "
            "later rows get every class, and count in coverage and size, unless a table says not."
        )
    single = {name: run for name, run in tested.items() if not run["multilabel"]}
    for name, run in tested.items():
        if name not in single:
            multilabel.add_run(page, name, run, trials[trials["run"] == name])
    if single:
        trials = trials[trials["run"].isin(single)]
        single_label.add_runs(page, single, trials)
        add_study(page, trials)
    return page


def _notes(run: Run) -> Iterator[str]:
    if run["over_limit"]:
        yield (
            f"{run['over_limit']:,} of {run['test_rows']:,} test rows come after their patient's "
            f"first {run['most_studies']}, so their sets hold every class."
        )
    if any((left_out := run["left_out"]).values()):
        yield (
            f"left out {left_out['unreadable']} images that can't be read, and "
            f"{left_out['trained_on']} that the classifier trained on."
        )
