"""The sets in use where a row has one label: how they did, and what they cost hard cases."""

from collections.abc import Iterator

import pandas as pd

from calibrant.classification.summary import summarise
from calibrant.conformal.sets.experiments import IN_USE, UNTUNED
from calibrant.report.page import Page
from calibrant.report.sets.tables import Run, add_tables, over_splits, score_name
from calibrant.wording import percent

_SCORES = {
    "lac": "which keeps every class whose probability passes a threshold",
    "aps": "which adds classes, likeliest first, until their probabilities sum to enough",
    "raps": "which adds classes, likeliest first, with a small cost for each one added",
    "saps": "which adds classes, likeliest first, by the top probability and their rank",
}
_HARD_CASES = {
    "size": ("Size", 2),
    "worst_classes": ("Coverage of the worst 5% of classes", 3),
    "largest_coverage": ("Coverage of the largest sets", 3),
    "largest_size": ("Their size", 2),
}


def answer(run: Run, trials: pd.DataFrame) -> Iterator[str]:
    (chosen, error), settings = over_splits(trials), run["settings"]
    yield (
        f"the sets hold the true class {chosen['coverage']:.1%} of the time ({error}; the target "
        f"is {percent(1 - settings['alpha'])}), with {chosen['size']:.2f} of "
        f"{run['classes']:,} classes on average."
    )
    yield (
        f"the method in use is {score_name(run['score'])}, {_SCORES[run['score']]}, at temperature "
        f"{run['temperature']:.3g}. {run['reason']}"
    )
    hard = summarise(trials, "hard cases").set_index("method")
    own, plain = hard.loc[IN_USE], hard.loc[UNTUNED]
    yield (
        f"the least covered classes are held {own['worst_classes']:.0%} of the time, and the "
        f"tenth of rows with the largest sets {own['largest_coverage']:.0%}. Untuned LAC gives "
        f"{plain['worst_classes']:.0%} and {plain['largest_coverage']:.0%}, with sets of "
        f"{plain['size']:.2f} against {own['size']:.2f}."
    )
    if not settings["allow_empty"] and run["size"] == 1 and run["accuracy"] > 1 - settings["alpha"]:
        yield "the top class alone meets the target; a lower sets.alpha gives sets that say more."
    if run["rare_classes"]:
        yield f"{run['rare_classes']} classes have too few calibration rows, and are in every set."


def add_runs(page: Page, tested: dict[str, Run], trials: pd.DataFrame) -> None:
    page.heading("The sets in use")
    by_class = any(run["settings"]["class_conditional"] for run in tested.values())
    page.text(
        "A new row's set holds its true class with probability at least 1 - alpha, if the row is "
        "exchangeable with the calibration rows. That is an average over "
        + ("the rows of each class." if by_class else "all rows, not a promise for each class.")
    )
    fitted = pd.DataFrame(tested.values()).assign(run=list(tested))
    fitted["score"] = fitted["score"].map(score_name)
    fitted["temperature"] = fitted["temperature"].map("{:.3g}".format)
    table = fitted[["run", "score", "temperature", "tuning_rows", "calibration_rows", "test_rows"]]
    table = table.join(fitted[["accuracy", "coverage", "size", "class_gap"]])
    table = table.rename(columns=lambda name: name.replace("_", " ").capitalize())
    page.table(table, "The saved sets, on their own test rows.")
    add_tables(page, trials, "chosen", "The same settings, over random splits.")
    page.text(
        "T is the median temperature. Smaller sets usually cover less "
        "evenly, so three measures stand beside every size. Size violation is the largest "
        "distance from the target coverage among sets of size 0-1, 2-3, 4-10, 11-100 and above. "
        "Class gap is the mean distance among classes. Worst 5% is the coverage of the least "
        "covered classes. With few test rows in a class or a size, these are mostly noise."
    )
    page.heading("Hard cases")
    page.text(
        "The promise leaves a method free to give up on hard cases. Untuned LAC, on the same "
        "rows, shows what the method in use gains or loses there. The largest sets are a tenth of "
        "each method's own; among equal sizes, the least confident rows count. A frequent "
        "patient's later rows get ordinary sets here."
    )
    add_tables(page, trials, "hard cases", "Beside untuned LAC.", _HARD_CASES)
