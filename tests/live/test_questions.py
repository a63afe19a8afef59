"""Releases, triage and the audit for answers to questions."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pandas as pd
import pytest

from calibrant.cli import main
from calibrant.io.artifacts import read_parquet
from calibrant.io.tables.read import read_table
from calibrant.live.intake import inbox
from calibrant.live.reasons import Reason
from calibrant.workspace import live, releases
from calibrant.workspace.versions import Versions

from ..generator.endpoint_server import Server
from .conftest import STAGES, run_stages
from .questions import save, sums

ASKED = ("id", "question", "greedy", "samples")
CHEST = re.compile(
    r"(?i)\b(stud(y|ies)|patients?|findings?|images?|reports?|labeler)\b(?!/)|_report"
)
TRAINED = "the models trained on this user"


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("answers") / "workspace"
    cohort = save(sums(800), folder.parent / "cohort.jsonl")
    with chdir(folder.parent):
        assert main(["init", str(folder), "--cohort", str(cohort)]) == 0
        os.chdir(folder)
        run_stages(STAGES, {"fit.learn_from": 0})
        assert main(["release"]) == 0
    return folder


@pytest.fixture
def workspace(released, tmp_path, monkeypatch):
    shutil.copytree(released, tmp_path / "workspace", symlinks=True)
    monkeypatch.chdir(tmp_path / "workspace")
    monkeypatch.setattr(inbox, "SETTLE_SECONDS", 0)


@pytest.fixture
def triage(workspace, calibrant, tmp_path):
    def run(rows, *options, keys=ASKED):
        table = save(rows, tmp_path / "new.jsonl", *keys)
        calibrant("triage", table, "--out", tmp_path / "out.csv", *options)
        return read_table(tmp_path / "out.csv").set_index("question")

    return run


def test_questions_are_decided_and_audited_in_their_own_words(
    workspace, calibrant, tmp_path, open_page
):
    rows = sums(200, 1000)
    rows[0]["question"] = "<script>x</script> Which?"
    printed = calibrant("triage", save(rows, tmp_path / "in/a.jsonl", *ASKED).parent)
    batch = live.LEDGER.latest("triage")
    decided = read_table(batch / "decisions.csv").set_index("question")
    passed = [row for row in rows if decided["decision"][row["question"]] == "pass"]
    wrong = sum(row["greedy"] not in row["references"] for row in passed)
    assert 100 < len(passed) < 170 and wrong < 0.15 * len(passed)

    printed += calibrant("audit", save(rows, tmp_path / "later.jsonl", "id", "references"))
    assert f"Misaligned: {wrong} of the {len(passed)} judged" in printed
    assert "0 new references" in calibrant("audit", tmp_path / "later.jsonl")
    printed += calibrant("release", "--recalibrate", "2020-01-01", "--promote")
    printed += calibrant("status")
    pages = [
        open_page(page).text_content("body") for page in (batch / "decisions.html", live.AUDIT_PAGE)
    ]
    assert rows[0]["question"] in pages[0]
    tables = [table.read_text("utf-8") for table in (batch / "decisions.csv", live.AUDIT_TABLE)]
    assert not CHEST.findall(" ".join([printed, *pages, *tables]))


def test_a_question_is_known_by_its_text_and_not_by_its_id(triage, calibrant, tmp_path):
    first, second = sums(30, 1000), sums(30, 2000)
    fitted = sorted(mark for mark in releases.obtain_live(Versions()).trained if "study" in mark)
    seen = sums(800)[int(fitted[0].removeprefix("study "))]
    triage(first)
    again = [
        seen | {"id": "a", "question": seen["question"].upper()},
        first[0] | {"id": "b"},
        first[1] | {"id": "c", "question": ""},
    ]
    reasons = triage(second + again, "--bh")["reason"]
    assert reasons[[row["question"] for row in again]].tolist() == [
        *(TRAINED, Reason.ASKED_BEFORE, Reason.NO_QUESTION)
    ]
    assert set(reasons[[row["question"] for row in second]]) == {
        *(Reason.SELECTED, Reason.NOT_SELECTED)
    }

    by_id = save(second, tmp_path / "ids.jsonl", "id", "references")
    assert "30 references have a name that fits several" in calibrant("audit", by_id)
    live.audit(save(second, tmp_path / "both.jsonl", "id", "question", "references"))
    live.audit(save(first[2:], tmp_path / "texts.jsonl", "question", "references"))
    outcomes = pd.concat(map(read_parquet, live.LEDGER.folder.glob("*/*/outcomes.parquet")))
    right = sum(row["greedy"] in row["references"] for row in second + first[2:])
    assert (len(outcomes), outcomes["aligned"].sum()) == (58, right)


def test_one_user_has_a_limit_and_a_question_without_one_has_none(triage):
    rows = [row | {"user": "ann" * (row["id"] < 5)} for row in sums(20, 1000)]
    reasons = triage(rows, keys=(*ASKED, "user"))["reason"]
    assert (reasons == "over the limit of questions for one user").sum() == 4
    assert reasons.str.startswith("score").sum() == 16


def test_a_popular_question_counts_for_its_first_user_alone(triage):
    popular = sums(1, 1000, skill=1)[0]
    for night, counted in (("a", 1), ("b", 0)):
        rows = [popular | {"id": f"{night}{at}", "user": f"{night}{at}"} for at in range(20)]
        reasons = triage(rows, keys=(*ASKED, "user"))["reason"]
        assert (reasons != Reason.ASKED_BEFORE).sum() == counted


@pytest.mark.slow
def test_a_fitted_question_of_a_table_is_recognised_whoever_asks_it(triage, calibrant, tmp_path):
    rows = [row | {"user": f"u{row['id']}"} for row in sums(200)]
    cohort = str(save(rows, tmp_path / "users.jsonl"))
    run_stages(STAGES, {"ingest.cohort": cohort, "generate.samples": cohort})
    calibrant("release", "--promote")
    splits = read_parquet(Path("data/fit/scores.parquet")).set_index("study_id")["split"]
    again = [row | {"id": f"n{row['id']}", "user": f"n{row['id']}"} for row in rows]
    reasons = triage(again, keys=(*ASKED, "user"))["reason"]
    fitted = {row["question"] for row in rows if splits[str(row["id"])] in ("tuning", "training")}
    assert fitted and set(reasons.index[reasons == TRAINED]) == fitted


def test_a_shift_holds_and_a_breach_suspends(triage, calibrant, tmp_path):
    rows = sums(150, 1000, skill=0.2)
    assert Reason.SHIFTED in set(triage(rows)["reason"])
    assert "of the last 1" in (said := calibrant("status", status=1)) and not CHEST.search(said)
    calibrant("release", "--lift-hold")
    rows = [row | {"references": ["something else"]} for row in sums(100, 2000)]
    triage(rows)
    assert "suspended" in calibrant("audit", save(rows, tmp_path / "later.jsonl"))
    assert set(triage(sums(10, 3000))["reason"]) == {Reason.SUSPENDED}


@pytest.mark.slow
def test_verdicts_judge_a_release_that_was_calibrated_on_them(triage, calibrant, tmp_path):
    def judged(rows):
        return [row | {"aligned": row["greedy"] in row["references"]} for row in rows]

    cohort = str(save(judged(sums(800)), tmp_path / "judged.jsonl", *ASKED, "aligned"))
    few = {"fit.learn_from": 800, "select.break_ties": False}
    run_stages(STAGES, few | {"ingest.cohort": cohort, "generate.samples": cohort})
    calibrant("release", "--promote")
    assert releases.obtain_live(Versions()).settings.break_ties
    rows = judged(sums(50, 1000))
    passed = triage(rows)["decision"] == "pass"
    later = save(rows, tmp_path / "later.jsonl", "id", "references")
    assert "needs a verdict" in calibrant("audit", later, status=1)
    done = live.audit(save([row | {"aligned": False} for row in rows], later, "id", "aligned"))
    assert done["passed and misaligned"] == passed.sum() > 0


@pytest.mark.slow
def test_a_table_of_answers_loads_no_torch(workspace, tmp_path):
    table = save(sums(20, 1000), tmp_path / "new.jsonl")
    script = (
        "import sys; from calibrant.cli import main; from calibrant.live.intake import inbox\n"
        "inbox.SETTLE_SECONDS = 0\n"
        "for command in (['release'], ['triage', sys.argv[1]], ['audit', sys.argv[1]]):\n"
        "    assert main(command) == 0 and 'torch' not in sys.modules, command"
    )
    subprocess.run([sys.executable, "-c", script, table], check=True)


@pytest.fixture
def server(workspace, calibrant, tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "sk-never-stored")
    with Server() as server:
        model = {"kind": "endpoint", "url": server.url, "model": "m", "prompt": "Q: {question}"}
        rows = [row | {"references": ["heart lungs"], "user": row["id"]} for row in sums(100)]
        changes = {
            "ingest.cohort": str(
                save(rows, tmp_path / "c.jsonl", "user", "question", "references")
            ),
            "generate.samples": None,
            "generate.model": model | {"key_variable": "TEST_KEY", "retries": 0, "concurrency": 1},
            "generate.n_samples": 3,
            "select.alpha": 0.9,
        }
        run_stages(STAGES, changes)
        calibrant("release", "--promote")
        yield server


def asked(bodies):
    return [json.dumps(body) for body in bodies if "twice 10" in json.dumps(body["messages"])]


def test_an_endpoint_that_changes_or_fails_loses_nothing(server, calibrant, tmp_path):
    new = save(sums(10, 1000), tmp_path / "in/new.jsonl", "question", "references").parent
    server.weights = "b"
    assert "not the one that was calibrated" in calibrant("triage", new, status=1)
    assert "not the one that was calibrated" in calibrant("release", "--promote", 2, status=1)
    said = calibrant("release", status=1)
    assert "nothing was released" in said and "generate.model.revision" in said

    def from_request(number, act):
        server.weights = "a"
        server.answered.clear()
        server.intercept = lambda body: act() if len(asked(server.answered)) >= number else None

    from_request(5, lambda: setattr(server, "weights", "b"))
    assert "changed" in calibrant("triage", new, status=1)
    from_request(7, lambda: (503, {}))
    calibrant("triage", new, status=1)
    assert not live.LEDGER.batches() and len(asked(server.answered)) == 7
    server.intercept = lambda body: None
    assert "10 new questions" in calibrant("triage", new)
    assert len(asked(server.answered)) == len(set(asked(server.answered))) == 20

    assert "10 audited questions join" in calibrant("audit", new, "--join")
    run_stages(STAGES[:2], {})
    assert len(read_parquet(Path("data/ingest/studies.parquet"))) == 110
    stored = (file.read_bytes() for file in Path().rglob("*") if file.is_file())
    assert not any(b"sk-never-stored" in content for content in stored)


@pytest.mark.slow
def test_a_fitted_question_is_recognised_whoever_asks_it(server, triage):
    marks = releases.obtain_live(Versions()).trained
    fitted = min(mark for mark in marks if re.fullmatch(r"patient \d{1,3}", mark))  # by its id
    rows = [{"question": f"what is  twice {fitted.split()[1]}?", "user": "new"}]
    assert triage(rows, keys=())["reason"].tolist() == [TRAINED]
