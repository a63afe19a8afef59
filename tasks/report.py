"""Sum up the reports flow in one HTML file, and in a few sentences."""

import json

import pandas as pd

from calibrant.criteria.rouge_l import best_rouge_l
from calibrant.criteria.verdicts import Verdicts
from calibrant.io.artifacts import read_json, read_parquet, write_metrics
from calibrant.report.selection.page import selection_page
from calibrant.report.selection.quality import label_f1
from calibrant.report.selection.results import Results
from calibrant.tasks import outputs
from calibrant.tasks.outputs import DATA
from calibrant.tasks.settings import Params


def run(params: Params) -> None:
    drafting = outputs.read_drafting()
    annotator = drafting.annotator
    ids, drafts = outputs.read_drafts(annotator)
    references = outputs.read_references(ids, annotator)
    quality = label_f1(drafts.labels, references.labels) if annotator.columns else {}
    known = references.texts != ""  # With verdicts, a question needs no reference.
    rouge_l = best_rouge_l(drafts[known], references[known]).mean() if known.any() else None
    write_metrics({"rouge_l": rouge_l, **quality}, DATA / "metrics/report.json")

    decisions = read_parquet(DATA / "select/decisions.parquet")
    tested = pd.Index(ids).get_indexer(decisions["study_id"])
    dates = outputs.by_study(outputs.REST, ids, "date")["date"].dropna()
    results = Results(
        annotator=annotator,
        months=[f"{day:%Y-%m}" for day in (dates.min(), dates.max())] if len(dates) else [],
        criterion=drafting.criterion if references.verdicts is None else Verdicts(),
        predictor=params.fit.predictor,
        by_finding=params.select.strata == "finding",
        generated=params.ingest.is_demo,
        decisions=decisions,
        drafts=drafts[tested],
        references=references[tested],
        curves=read_parquet(DATA / "study/curves.parquet"),
        splits=params.study.splits,
        certificate=read_json(DATA / "select/certificate.json"),
        shortfalls=read_json(DATA / "select/shortfalls.json")["reasons"],
        importance=read_json(DATA / "fit/importance.json")["importance"],
        metrics={
            stage: json.loads((DATA / f"metrics/{stage}.json").read_bytes())
            for stage in ("label", "judge", "fit", "select", "report")
        },
    )
    selection_page(results).save(DATA / "report/reports.html")
    (DATA / "report/reports.txt").write_text("\n".join(results.headline()) + "\n", encoding="utf-8")
