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
from calibrant.criteria import Texts
from calibrant.criteria.findings import Findings
from calibrant.io.artifacts import read_parquet
from calibrant.live import ledger, scoring
from calibrant.live.intake import inbox
from calibrant.live.release import Machine, Release
from calibrant.live.ruling_out import NOTHING_RULED_OUT
from calibrant.models.nli import NliModel
from calibrant.workspace import live, releases
from calibrant.workspace.versions import live_release

COMMITS = {1: "09a3554", 2: "1112802"}  # by the format of their releases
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
assert main(["audit", str(root / "early.csv")]) == 0
shutil.copytree(root / "then", root / "now", symlinks=True)
assert main(["triage", str(root / "second")]) == 0
assert main(["audit", str(root / "reports.csv")]) == 0
"""


@pytest.fixture
def old_code(tmp_path, format_):
    archive = subprocess.run(
        ["git", "archive", COMMITS[format_]], cwd=Path(__file__).parents[2], capture_output=True
    )
    if archive.returncode:
        pytest.skip(f"git lacks commit {COMMITS[format_]}, which makes format {format_}")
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
@pytest.mark.parametrize("format_", COMMITS)
def test_an_older_release_decides_and_is_audited_as_before(
    format_, old_code, calibrant, clinic, tmp_path, monkeypatch
):
    studies, then, now = clinic.studies(200), tmp_path / "then", tmp_path / "now"
    clinic.manifest(studies[:50], tmp_path / "first")
    clinic.manifest(studies[50:], tmp_path / "second")
    studies.drop(columns="picture").to_csv(tmp_path / "reports.csv", index=False)
    studies[:30].drop(columns="picture").to_csv(tmp_path / "early.csv", index=False)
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
        assert ("forgives invented findings" in calibrant(*command)) == (format_ == 1)
    page = (live.LEDGER.latest("triage") / ledger.PAGE).read_text("utf-8")
    assert ("forgives invented" in page) == (format_ == 1)
    old, new = (recorded(side, ledger.DECISIONS).drop(columns="decided_at") for side in (then, now))
    # The one change, in format 1: a patient's studies past the limit go to review.
    frequent = (new["reason"] == Decision.FREQUENT) & (format_ == 1)
    assert frequent.mean() < 0.1
    old.loc[frequent, ["passed", "cleared"]] = False
    old.loc[frequent, "reason"] = Decision.FREQUENT.value
    assert set(new["not_ruled_out"].dropna()) == {NOTHING_RULED_OUT}
    pd.testing.assert_frame_equal(new[old.columns], old, rtol=0, atol=1e-5)  # float32 rounding
    assert len(new) == 200 and 0 < new["passed"].sum() < 200
    outcomes = recorded(now, ledger.OUTCOMES)
    assert outcomes["aligned"].astype(bool).equals(recorded(then, ledger.OUTCOMES)["aligned"])
    assert len(outcomes) == 200

    release = Release.open(releases.FOLDER / live_release())
    assert release.format == format_ and release.ruling_out is None
    calibrant("triage", tmp_path / "first", "--out", tmp_path / "old.csv")
    assert set(pd.read_csv(tmp_path / "old.csv")["not_ruled_out"]) == {NOTHING_RULED_OUT}
    calibrant("release", "--validate")
    document = Path("data/validation", release.name, "validation-1.html").read_text("utf-8")
    assert "has no test" in document and release.files["scorer.json"] in document
    assert ("forgives invented" in document) == ("Action needed" in document) == (format_ == 1)
    if format_ == 1:
        assert_todays_rules_would_differ(release, new, outcomes, tmp_path / "nli")
        printed = calibrant("release", "--recalibrate", "2026-01-01", status=1)
        assert "one-sided" in printed and "`calibrant run reports`" in printed
        assert releases.names() == [release.name]
    else:
        assert live.AUDIT_TABLE.read_bytes() == (then / live.AUDIT_TABLE).read_bytes()
        assert "It is live" in calibrant("release", "--recalibrate", "2026-01-01", "--promote")
        assert Release.open(releases.FOLDER / live_release()).format == 2


def assert_todays_rules_would_differ(release, decided, outcomes, nli):
    models, reports = scoring.Models(release, Machine()), outcomes["report"].tolist()
    drafts = Texts.of(decided["draft"], decided[list(CONDITIONS)].to_numpy())
    references = Texts.of(reports, models.label([[report] for report in reports]))
    assert (outcomes["aligned"] & ~Findings().aligned(drafts, references)).any()
    mended = NliModel.load(nli, "cpu", "float32").compare(reports[:5])
    assert abs(mended.ravel() - models.compare([reports[:5]])[0]).max() > 0.01
