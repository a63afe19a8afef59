"""The report of the reports flow. It holds aggregates only, so that it can be shared."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from calibrant.alignment.predictors import PREDICTORS, UNLEARNED
from calibrant.alignment.study import BASELINE, NORMAL_DRAFT, PAPER, THRESHOLD
from calibrant.report.page import Page
from calibrant.report.selection import figures as selection_figures
from calibrant.report.selection import opening
from calibrant.report.selection import quality as draft_quality
from calibrant.report.selection.results import Results

_FIXED = "Aligned, fixed normal draft"


def selection_page(results: Results) -> Page:
    page = Page(results.worded("Which drafts can be trusted"))
    page.opening(opening.answer(results), opening.date(results), opening.unseen(results))
    page.heading("The words on this page")
    page.points(opening.words(results))
    page.heading("This run in figures")
    page.summary(*results.headline(), *results.guarantee())
    left_out = {
        *([_normal_report, _labeler] if results.answers else []),
        *([] if results.measured else [_errors, _normal_report, _importance]),
    }
    sections = _readers, _labels_needed, _curves, _errors, _stream, _normal_report, _importance
    for section in (*sections, _generator, _labeler):
        if section not in left_out:
            section(page, results)
    for block in page.blocks:
        block |= {key: results.worded(block[key]) for key in ("text", "caption") if key in block}
    return page


def _readers(page: Page, results: Results) -> None:
    if not (counts := results.metrics["judge"].get("agreement")):
        return
    rule = results.rule.capitalize()
    rows = [
        (f"{rule}: aligned", counts["both_aligned"], counts["only_labeler"]),
        (f"{rule}: misaligned", counts["only_readers"], counts["both_misaligned"]),
    ]
    total, (low, high) = sum(sum(row[1:]) for row in rows), counts["interval"]
    page.heading(f"How often {results.rule} and readers agree")
    page.text(
        f"They agree on {counts['share']:.0%} of {total:,} drafts (95% interval {low:.0%} to "
        f"{high:.0%}). Of the {sum(rows[0][1:]):,} that {results.rule} takes for aligned, readers "
        f"reject {counts['only_labeler']:,}. Where they disagree, the readers' verdict calibrates."
    )
    page.table(
        pd.DataFrame(rows, columns=["Verdict", "Readers: aligned", "Readers: misaligned"]),
        "The drafts of the random sample that have a reference and weren't skipped.",
    )


def _labels_needed(page: Page, results: Results) -> None:
    if results.curves.empty:
        return
    passed = results.curves.pivot_table("passed_per_100", ["method", "alpha"], "labelled")
    stream, batch = (
        passed.loc[name].map("{:.0f}".format) for name in (THRESHOLD, results.predictor)
    )
    table = (stream + " (" + batch + ")").rename(index="{:g}".format, columns="{:,} labels".format)
    by = results.rule if results.criterion.needs == "report" and results.measured else "verdicts"
    page.heading("Yield by alpha and number of labels")
    page.table(
        table.reset_index(names="Alpha"),
        "Drafts passed per 100 studies by the threshold, and in brackets when a whole "
        f"batch is decided at once. Means over {results.splits} splits. A label is one study "
        f"judged by {by}; `study.labelled` sets their numbers.",
    )


def _curves(page: Page, results: Results) -> None:
    page.heading("FDR and power")
    if results.curves.empty:
        page.text("There are too few patients to repeat the split.")
        return
    page.text(
        "The false discovery rate (FDR) is the mean share of misaligned drafts among those passed. "
        f"Power is the share of aligned drafts that pass. Lines are means over {results.splits} "
        "patient-level splits, bands are one standard deviation, and this run's alpha is dotted."
    )
    if results.sampled and results.measured:
        page.text(f"In these splits {results.rule} judges every draft, and readers none.")
    own = results.curves[results.curves["method"] == results.predictor]
    by_size = {
        f"{line['labelled'].iloc[0]:,} labelled ({_score(line)})": line
        for _, line in own.groupby("labelled")
    }
    unlearned = f" The score called {UNLEARNED} is fixed beforehand, so that all of them calibrate."
    page.figure(
        selection_figures.fdr_and_power(by_size, results.alpha),
        f"By the number of labelled studies.{unlearned * any(own['score'] == UNLEARNED)}",
    )
    largest = results.largest_curves
    size = f"with {largest['labelled'].iloc[0]:,} labelled studies"
    methods = dict(iter(largest.groupby("method", sort=False)))
    compared = (results.predictor, *PREDICTORS, PAPER, BASELINE)
    lines = {_score(methods[name]): methods[name] for name in compared if name in methods}
    baseline = (
        " The likelihood threshold passes a draft if the model's own probability per token is at "
        "least one minus alpha, and has no guarantee."
    )
    page.figure(
        selection_figures.fdr_and_power(lines, results.alpha),
        f"By score, {size}.{baseline if BASELINE in lines else ''}",
    )
    fixed = "" if results.answers else " The fixed normal draft is scored by the image alone."
    page.table(
        _yields(methods, results),
        f"Per 100 studies, {size}.{fixed} The threshold is how a release decides this "
        "run's drafts.",
    )
    if len(selection_figures.single_features(largest, results.predictor)):
        page.figure(
            selection_figures.each_feature(largest, results.predictor),
            f"Each feature alone as the score, against alpha, {size}.",
        )


def _score(line: pd.DataFrame) -> str:
    return str(line["score"].iloc[0])


def _yields(methods: Mapping[Any, pd.DataFrame], results: Results) -> pd.DataFrame:
    def column(method: str, measure: str) -> pd.Series:
        return methods[method].set_index("alpha")[measure]

    def per_100(method: str, what: str) -> pd.Series:
        return column(method, f"{what}_per_100").map("{:.1f}".format)

    table = column(results.predictor, "fdr").to_frame("FDR")
    table[results.worded("Aligned drafts passed")] = per_100(results.predictor, "aligned_passed")
    if not results.answers:
        table["Abnormal drafts passed"] = per_100(results.predictor, "abnormal")
        table[_FIXED] = draft_quality.NOT_MEASURED
    if results.has_baseline:
        table[_FIXED] = per_100(NORMAL_DRAFT, "aligned_passed")
    table["Passed by the threshold"] = per_100(THRESHOLD, "passed")
    return table.sort_index().rename(index="{:g}".format).reset_index(names="Alpha")


def _errors(page: Page, results: Results) -> None:
    page.heading("Errors among passed drafts" + f", by {results.rule}" * results.sampled)
    passed = results.decisions["selected"].to_numpy()
    if results.answers:
        page.table(pd.DataFrame([draft_quality.errors(results.decisions, "answers")]))
    else:
        page.table(
            draft_quality.by_finding(results.decisions),
            "A draft is abnormal if it calls any pathology present or uncertain.",
        )
    if passed.any() and not results.answers:
        page.table(
            results.errors_by_condition(),
            f"Pathologies called present or uncertain, in the {passed.sum():,} passed studies.",
        )
    gates = results.decisions["gate"][results.decisions["gate"] != ""].value_counts().sort_index()
    if len(gates):
        counts = ", ".join(f"{count:,} {gate}" for gate, count in gates.items())
        page.text(f"Test drafts barred before selection: {counts}.")


def _stream(page: Page, results: Results) -> None:
    page.heading("For a stream of new studies")
    page.text("Over many small batches, errors can add up past alpha. " + results.certified())


def _normal_report(page: Page, results: Results) -> None:
    page.heading("What a fixed normal report would score")
    page.table(
        draft_quality.against_normal_report(results.drafts, results.references, results.criterion),
        "Shares of all test studies, by their labels. A criterion that one unchanging report "
        "nearly always meets asks little of a model.",
    )


def _importance(page: Page, results: Results) -> None:
    page.heading("Feature importance")
    fit = results.metrics["fit"]
    studies = ", ".join(f"{count:,} {name}" for name, count in fit["studies"].items() if count)
    auc = fit["test_auc"]
    ranks = f" ranks test drafts with an AUC of {auc:.3f}" if auc is not None else ""
    page.text(f"The score ({fit['predictor']}){ranks or ' is untested'}. Studies: {studies}.")
    if any(results.importance.values()):
        page.figure(
            selection_figures.importance_bars(results.importance),
            "On the test split. Features that say the same thing share their importance.",
        )


def _generator(page: Page, results: Results) -> None:
    page.heading("The generator")
    quality = results.metrics["report"]
    row = {
        results.worded("Drafts"): results.worded(
            "All held-out studies" if results.measured else "The sample"
        ),
        "Aligned": results.metrics["fit"]["aligned"],
        "ROUGE-L": quality["rouge_l"],
    }
    if not results.answers:
        row |= {f"Label F1, {mean}": quality[f"label_f1_{mean}"] for mean in ("micro", "macro")}
    page.table(pd.DataFrame([row]), "Drafts against their references, before selection.")


def _labeler(page: Page, results: Results) -> None:
    page.heading("The labeler")
    label = results.metrics["label"]
    weights = "trained on this cohort" if label.get("weights") == "train" else "CheXbert's"
    role = (
        "The guarantee rests on verdicts, and not on the labeler."
        if results.by_people
        else "The guarantee is only as good as the labels."
    )
    page.text(f"{role} The weights are {weights}.")
    if label.get("agreement"):
        columns = {
            "positives": "Positives",
            "precision": "Precision",
            "recall": "Recall",
            "f1": "F1",
        }
        rows = [
            {"Condition": condition, **{title: found.get(key) for key, title in columns.items()}}
            for condition, found in label["agreement"].items()
        ]
        page.table(pd.DataFrame(rows), "Against the cohort's label table, on held-out patients.")
    else:
        page.text("The cohort has no label table, so the labeler could not be checked on it.")
    if label.get("undetected"):
        page.text(f"It can't detect: {', '.join(label['undetected'])}.")
    unchecked = [name for name in label.get("unchecked", []) if name not in label["undetected"]]
    if label.get("agreement") and unchecked:
        page.text(f"Unchecked, for want of a positive case: {', '.join(unchecked)}.")
    if label.get("cut_texts"):
        page.text(f"Texts cut at the labeler's length limit: {label['cut_texts']:,}.")
