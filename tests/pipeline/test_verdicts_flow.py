"""Simulated readers' verdicts on generated answers, under DVC itself, up to a release."""

import json
import shutil
from contextlib import chdir

import pandas as pd
import pytest

from calibrant.errors import InputError
from calibrant.live import verdicts
from calibrant.live.verdicts import CALIBRATION
from calibrant.workspace import calibration, ledger
from calibrant.workspace.versions import Versions

from .driver import MARKER, init

DECIDING = {"judge", "fit", "select", "study", "report"}


def judge(pile):
    """An answer is right if it ends in its question's number."""
    cases = list(map(pile.case, pile.waiting(verdicts.read(ledger.LEDGER))))
    rows = pd.DataFrame(
        {
            "id": case.study_id,
            "study_id": case.study_id,
            "draft": verdicts.digest(case.draft),
            "verdict": "aligned" if f"{case.draft}?" == case.inputs["question"] else "misaligned",
        }
        for case in cases
    )
    same = {"job": CALIBRATION, "release": "", "correction": "", "reader": "simulated"}
    verdicts.add(ledger.LEDGER, rows.assign(**same, at="2026-03-04T05:06:07+00:00"))


@pytest.mark.slow
def test_verdicts_rerun_only_decisions_and_a_clone_restores_or_refuses(env, tmp_path):
    asked = [f"{MARKER} {n}" for n in range(600)]
    rows = [
        {"question": f"{text}?", "samples": [text] * 3 if n % 3 else [MARKER, "no", "maybe"]}
        for n, text in enumerate(asked)
    ]
    pd.DataFrame(rows).to_json(tmp_path / "q.jsonl", orient="records", lines=True)
    workspace = init(tmp_path / "first", env, "--cohort", tmp_path / "q.jsonl")
    with chdir(workspace.path), pytest.raises(InputError, match="no finished drafts"):
        calibration.pile()
    small = {"study.splits": 2, "study.labelled": "[100]"}
    assert "calibrant review" in workspace.run(settings=small, fails=True).text

    with chdir(workspace.path):
        judge(calibration.pile())
        assert calibration.pile().waiting(verdicts.read(ledger.LEDGER)) == []
        ledger.record(Versions())
    assert workspace.dvc("repro", "report").ran - {"split"} == DECIDING
    said = (workspace / "data/report/reports.txt").read_text()
    assert "random sample of 300 answers" in said and "not measured" in said
    workspace.calibrant("release")
    record = json.loads(next(workspace.path.glob("data/releases/*/release.json")).read_text())
    assert record["settings"]["has_verdicts"] and record["thresholds"]
    workspace.calibrant("triage", tmp_path / "q.jsonl")
    assert workspace.run().ran == set()
    workspace.commit()
    assert MARKER not in workspace.git("log", "--patch")

    clone = workspace.clone(tmp_path / "clone")
    assert "neither the cache nor the remote" in clone.run(fails=True).text
    shutil.copytree(workspace / ".dvc/cache", clone / ".dvc/cache", dirs_exist_ok=True)
    assert clone.run().ran == set()
    shutil.rmtree(clone / "data/ledger")
    assert "missing or damaged" in clone.dvc("repro", "judge", fails=True).text
