"""Sum up the reports flow in one HTML file, and in a few sentences."""

import json
from pathlib import Path
from typing import Any

from calibrant.alignment.criterion import Criterion, Reading
from calibrant.alignment.stored import by_study, read_references
from calibrant.conditions import CONDITIONS
from calibrant.io.artifacts import read_json, read_parquet, write_metrics
from calibrant.report.draft_quality import label_f1, mean_rouge_l
from calibrant.report.selection import selection_page
from calibrant.report.selection_results import Results
from calibrant.tasks.settings import Params

DATA = Path("data")
REFERENCES = DATA / "label/references.parquet"


def run(params: Params) -> None:
    write_metrics(_generator_quality(), DATA / "metrics/report.json")
    decisions = read_parquet(DATA / "select/decisions.parquet")
    results = Results(
        criterion=Criterion(**params.criterion.model_dump()),
        predictor=params.fit.predictor,
        by_finding=params.select.strata == "finding",
        generated=params.ingest.cohort == "data/demo",
        decisions=decisions,
        drafts=Reading.of(decisions["draft"], decisions[list(CONDITIONS)].to_numpy()),
        references=read_references(DATA, decisions["study_id"]),
        curves=read_parquet(DATA / "study/curves.parquet"),
        splits=params.study.splits,
        certificate=read_json(DATA / "select/certificate.json"),
        shortfalls=read_json(DATA / "select/shortfalls.json")["reasons"],
        importance=read_json(DATA / "fit/importance.json")["importance"],
        metrics={
            stage: json.loads((DATA / f"metrics/{stage}.json").read_bytes())
            for stage in ("label", "fit", "select", "report")
        },
    )
    selection_page(results).save(DATA / "report/reports.html")
    (DATA / "report/reports.txt").write_text("\n".join(results.headline()) + "\n", encoding="utf-8")


def _generator_quality() -> dict[str, Any]:
    drafts = read_parquet(DATA / "features/features.parquet", ["study_id", "draft", *CONDITIONS])
    reports = by_study(DATA / "holdout/rest.parquet", drafts["study_id"], "report")["report"]
    references = by_study(REFERENCES, drafts["study_id"], *CONDITIONS)
    return {
        "rouge_l": mean_rouge_l(drafts["draft"], reports),
        **label_f1(drafts[list(CONDITIONS)].to_numpy(), references.to_numpy()),
    }
