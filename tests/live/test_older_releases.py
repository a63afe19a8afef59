"""A release that an earlier calibrant made goes on as it was calibrated."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pandas as pd
import pytest
import torch
import transformers

from calibrant.alignment.selector import Decision
from calibrant.conditions import CONDITIONS
from calibrant.criteria.findings import Criterion, Reading
from calibrant.io.artifacts import read_parquet
from calibrant.live import ledger, scoring
from calibrant.live.intake import inbox
from calibrant.live.release import Machine, Release
from calibrant.workspace import live, releases
from calibrant.workspace.versions import live_release

FORMAT_1 = "09a3554"
# Runs on that commit's code, with that commit's own fixtures.
RELEASE_AND_USE = """
import json, os, runpy, shutil, sys
from pathlib import Path

import calibrant
from calibrant.cli import main
from calibrant.live import inbox

code, root = map(Path, sys.argv[1:])
assert Path(calibrant.__file__).is_relative_to(code)
fixtures = runpy.run_path(str(code / "tests/live/conftest.py"))
run_stages, inbox.SETTLE_SECONDS = fixtures["run_stages"], 0
assert main(["init", str(root / "then")]) == 0
os.chdir(root / "then")
run_stages(fixtures["STAGES"][:-1], fixtures["SMALL"] | {"nli.model": str(root / "nli")})
error = 1 - json.loads(Path("data/metrics/fit.json").read_text())["aligned"]
run_stages(["select"], {"select.alpha": round(0.85 * error, 2)})
assert main(["release"]) == 0
assert main(["triage", str(root / "first")]) == 0
shutil.copytree(root / "then", root / "now", symlinks=True)
assert main(["triage", str(root / "second")]) == 0
assert main(["audit", str(root / "reports.csv")]) == 0
"""


@pytest.fixture
def old_code(tmp_path):
    archive = subprocess.run(
        ["git", "archive", FORMAT_1], cwd=Path(__file__).parents[2], capture_output=True
    )
    if archive.returncode:
        pytest.skip(f"git lacks commit {FORMAT_1}, which makes releases of format 1")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path / "code", filter="data")
    return tmp_path / "code"


def save_deberta(folder):
    """The first DeBERTa, whose pairs the two formats join differently."""
    tokens = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]", *"aeiou."]
    config = transformers.DebertaConfig(
        vocab_size=len(tokens),
        hidden_size=16,
        pooler_hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        initializer_range=0.5,
        id2label=dict(enumerate(["entailment", "neutral", "contradiction"])),
    )
    torch.manual_seed(0)
    transformers.DebertaForSequenceClassification(config).save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps({token: at for at, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")


def recorded(workspace, file):
    tables = map(read_parquet, sorted(workspace.glob(f"data/ledger/*/*/{file}")))
    return pd.concat(tables).set_index("study_id").sort_index()


@pytest.mark.slow
def test_a_release_of_format_1_decides_and_is_audited_as_before(
    old_code, calibrant, clinic, tmp_path, monkeypatch
):
    studies, then, now = clinic.studies(200), tmp_path / "then", tmp_path / "now"
    clinic.manifest(studies[:50], tmp_path / "first")
    clinic.manifest(studies[50:], tmp_path / "second")
    studies.drop(columns="picture").to_csv(tmp_path / "reports.csv", index=False)
    save_deberta(tmp_path / "nli")
    subprocess.run(
        [sys.executable, "-c", RELEASE_AND_USE, old_code, tmp_path],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(old_code)},
        check=True,
    )
    shutil.rmtree(old_code)
    monkeypatch.chdir(now)
    monkeypatch.setattr(inbox, "SETTLE_SECONDS", 0)

    for command in [
        ("triage", tmp_path / "second"),
        ("audit", tmp_path / "reports.csv"),
        ("release", "--promote", 1),
    ]:
        assert "forgives invented findings" in calibrant(*command)
    assert "forgives invented" in (live.LEDGER.latest("triage") / ledger.PAGE).read_text("utf-8")
    old, new = (recorded(side, ledger.DECISIONS).drop(columns="decided_at") for side in (then, now))
    # The one change: a patient's studies past the limit go to review.
    frequent = new["reason"] == Decision.FREQUENT
    assert frequent.mean() < 0.1
    old.loc[frequent, ["passed", "cleared"]] = False
    old.loc[frequent, "reason"] = Decision.FREQUENT.value
    pd.testing.assert_frame_equal(new, old, rtol=0, atol=1e-9)
    assert len(new) == 200 and 0 < new["passed"].sum() < 200
    outcomes = recorded(now, ledger.OUTCOMES)
    assert outcomes["aligned"].equals(recorded(then, ledger.OUTCOMES)["aligned"])

    # Today's criterion and pairs would have given something else.
    release = Release.open(releases.FOLDER / live_release())
    models, reports = scoring.Models(release, Machine()), outcomes["report"].tolist()
    drafts = Reading.of(new["draft"].tolist(), new[list(CONDITIONS)].to_numpy())
    references = Reading.of(reports, models.labeler.label(reports).classes)
    assert (outcomes["aligned"] & ~Criterion().aligned(drafts, references)).any()
    mended = scoring.NliModel.load(tmp_path / "nli", "cpu", "float32")
    assert abs(mended.compare(reports[:5]) - models.nli.compare(reports[:5])).max() > 0.01

    printed = calibrant("release", "--recalibrate", "2026-01-01", status=1)
    assert "one-sided" in printed and "`calibrant run reports`" in printed
    assert releases.names() == [release.name]
