import base64
import json
import re

import numpy as np
import pytest
from rouge_score.rouge_scorer import RougeScorer
from sklearn.metrics import f1_score

from calibrant.conditions import CONDITIONS
from calibrant.io.artifacts import read_parquet


def cells(page, first):
    return page.locator(f"tr:has(td:text-is('{first}'))").first.locator("td").all_inner_texts()


def test_in_a_browser_it_tells_the_runs_own_numbers(finished, open_page):
    decisions = read_parquet(finished / "data/select/decisions.parquet")
    references = read_parquet(finished / "data/label/references.parquet").set_index("study_id")
    passed = decisions[decisions["selected"]]
    page = open_page(finished / "data/report/reports.html")

    opening = page.locator("h1 + .summary").inner_text()
    share = f"{100 * decisions['certified'].mean():.0f}"
    assert opening.startswith(f"A release of this run would pass about {share} of every 100 drafts")
    assert "This file was saved on 20" in opening and "can't detect: Fracture" in opening
    curves = read_parquet(finished / "data/study/curves.parquet").set_index(["method", "alpha"])
    stream, batch = curves["passed_per_100"][[("certified threshold", 0.4), ("logistic", 0.4)]]
    assert cells(page, "0.4") == ["0.4", f"{stream:.0f} ({batch:.0f})"]
    summary = page.locator("h2 + .summary").inner_text()
    assert summary.startswith(f"{len(passed)} of {len(decisions)} test drafts passed at alpha 0.2.")
    for phrase in ("Guaranteed:", "at most 20%", "Not guaranteed:", "can't detect Fracture"):
        assert phrase in summary
    normal = passed[~passed[list(CONDITIONS[:12])].any(axis=1)]
    assert cells(page, "Normal")[2:4] == [str(len(normal)), str((~normal["aligned"]).sum())]
    true, called = references.loc[passed["study_id"], "Edema"].to_numpy(), passed["Edema"]
    counts = [true.sum(), (true > called).sum(), called.sum(), (called > true).sum(), 0]
    assert cells(page, "Fracture")[1:] == ["not measured"] * 5
    assert cells(page, "Edema")[1:] == list(map(str, counts))
    assert cells(page, "A fixed normal report")[3] == "0.000"
    assert "0.910" in page.locator("table").last.inner_text()
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == 4

    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_what_is_shared_holds_no_id_and_no_report_text(finished):
    paths = [
        path for name in ("report", "metrics", "plots") for path in finished.glob(f"*/{name}/*")
    ]
    texts = [path.read_text() for path in [*paths, finished / "data/fit/scorer.json"]]
    figures = [base64.b64decode(data).decode() for data in re.findall('base64,(.+?)"', str(texts))]
    assert len(paths) == 9 and len(figures) == 4
    assert "secret" not in " ".join(texts + figures).lower()


def test_the_generators_scores_equal_those_of_rouge_score_and_scikit_learn(finished):
    drafts, references, rest = (
        read_parquet(finished / f"data/{name}.parquet")
        for name in ("features/features", "label/references", "holdout/rest")
    )
    scores = map(RougeScorer(["rougeL"]).score, rest["report"], drafts["draft"])
    sides = references[list(CONDITIONS)], drafts[list(CONDITIONS)]
    assert json.loads((finished / "data/metrics/report.json").read_text()) == pytest.approx(
        {
            "rouge_l": np.mean([score["rougeL"].fmeasure for score in scores]),
            "label_f1_micro": f1_score(*sides, average="micro"),
            "label_f1_macro": f1_score(*sides, average="macro", zero_division=np.nan),
        }
    )
