"""The validation document for answers, with columns from the cohort's own table."""

import pandas as pd
import pytest

from calibrant.workspace import validation

from .conftest import STAGES, run_stages
from .questions import save, sums
from .test_questions import CHEST
from .test_validation import document, read, scored_test


@pytest.fixture
def start(calibrant, tmp_path, monkeypatch):
    def init(cohort):
        calibrant("init", tmp_path / "workspace", "--cohort", cohort)
        monkeypatch.chdir(tmp_path / "workspace")

    return init


@pytest.mark.slow
def test_answers_judged_by_the_criterion_and_then_by_a_sample(start, calibrant, fits, tmp_path):
    rows = [row | {"topic": ["odd", "even"][row["id"] % 2]} for row in sums(800, skill=0.6)]
    start(save(rows, tmp_path / "cohort.jsonl"))
    run_stages(STAGES, {"fit.learn_from": 0, "select.alpha": 0.3})
    path = document(calibrant("release", "--by", "topic"))
    text, tables = read(path)
    odd = (scored_test()["study_id"].astype(int) % 2 == 0).sum()
    assert tables["topic"]["odd"][0] == str(odd) and "Matching text can't see" in text
    assert not CHEST.findall(text) and "twice" not in text
    fits(path)
    assert "free text" in calibrant("release", "--validate", "--by", "question", status=1)

    # Simulated verdicts, on every third answer.
    for row in rows[::3]:
        row["aligned"] = row["greedy"] in row["references"]
    save(rows, tmp_path / "cohort.jsonl")
    run_stages(STAGES, {"judge.sampled_at_random": True})
    text, tables = read(document(calibrant("release")))
    assert "test errors are by the automatic criterion" in text and "if readers say so" in text
    assert tables["Overall"]["All"][0] == str(len(scored_test()))


def test_a_manifest_without_study_ids_gives_its_columns(start, clinic, tmp_path):
    studies = clinic.studies(4).assign(Sex=["F", "M", "M", "F"])
    manifest = clinic.manifest(studies, tmp_path / "in")
    table = pd.read_csv(manifest, dtype=str).drop(columns="study_id")
    table.assign(report=studies["report"]).to_csv(manifest, index=False)
    start(manifest)
    tested = pd.DataFrame({"study_id": table["image"], "patient": table["patient_id"]})[:2]
    assert validation.read_columns(["sex"], None)["sex"].groups(tested).tolist() == ["F", "M"]
