import datetime
from pathlib import Path

import pandas as pd
import pytest

from calibrant.cohorts.demo.phantom import Scanner
from calibrant.cohorts.store import stream_images
from calibrant.io.artifacts import read_parquet
from calibrant.io.tables.read import read_table
from calibrant.live import scoring
from calibrant.live.reasons import Reason
from calibrant.live.release import Release
from calibrant.workspace import live, releases
from calibrant.workspace.versions import live_release, promoted_releases

DIRE = "Severe cardiomegaly. There is perihilar edema. A nodule is seen. Apical pneumothorax."


def write_reports(studies, path, **columns):
    studies.drop(columns="picture").assign(**columns).to_csv(path, index=False)
    return path


def test_errors_by_month_and_missing_reports(workspace, calibrant, clinic, decisions, tmp_path):
    later = clinic.studies(20, seed=2, start=datetime.date(2026, 2, 1))
    studies = pd.concat([clinic.studies(20), later], ignore_index=True)
    calibrant("triage", clinic.manifest(studies, tmp_path / "in"))
    passed = decisions().query("decision == 'pass'")
    studies = studies[studies["study_id"].isin(passed.index)].reset_index(drop=True)
    # A report that repeats the draft is aligned with it, and the dire one is not.
    studies["report"] = [DIRE] * 3 + passed.loc[studies["study_id"][3:], "draft"].tolist()
    printed = calibrant("audit", write_reports(studies[:-5], tmp_path / "reports.csv"))
    months = read_table(live.AUDIT_TABLE).set_index("month")
    assert months[["misaligned", "without_report"]].astype(int).T.to_dict("list") == {
        "2026-01": [3, 0],
        "2026-02": [0, 5],
    }
    january = months.loc["2026-01", ["low", "error", "high"]].astype(float)
    assert january.is_monotonic_increasing
    assert january["error"] == 3 / passed["date"].str.startswith("2026-01").sum()
    assert "of which 5 have no report yet" in printed and "proves nothing" in printed
    assert "0 new reports" in calibrant("audit", tmp_path / "reports.csv")

    amended = write_reports(studies[3:4], tmp_path / "amended.csv", report=DIRE)
    assert live.audit(amended)["passed and misaligned"] == 4
    assert live.audit(tmp_path / "reports.csv")["passed and misaligned"] == 4


def test_reports_find_their_studies_by_any_sure_name(workspace, calibrant, clinic, tmp_path):
    pictures, folder, later = clinic.studies(4)["picture"], tmp_path / "in", tmp_path / "later"
    clinic.dicom(folder / "7.dcm", pictures[0], "1.1", "p1", AccessionNumber="0042")
    clinic.dicom(folder / "8.dcm", pictures[1], "1.2", "p2", AccessionNumber="twice")
    clinic.dicom(folder / "9.dcm", pictures[2], "1.3", "p3", AccessionNumber="twice")
    pictures[3].save(folder / "scan.png")
    calibrant("triage", folder)
    later.mkdir()
    (later / "scan.txt").write_text(f"HISTORY: Cough.\nFINDINGS: {DIRE}", "utf-16")
    rows = ["42;;Clear.", "twice;;Clear.", "twice;P3;Clear.", "1.2;p9;Clear.", "7;;Clear.", "1.2;;"]
    (later / "a.csv").write_text("\n".join(["Accession;MRN;Impression", *rows]))
    done = live.audit(later)
    skipped = [done[f"skipped, {why}"] for why in ("ambiguous", "unmatched", "empty")]
    outcomes = read_parquet(live.LEDGER.latest("audit") / "outcomes.parquet").set_index("study_id")
    assert outcomes["report"].to_dict() == {"1.1": "Clear.", "1.3": "Clear.", "scan.png": DIRE}
    assert skipped == [1, 2, 1]

    # A report that came before its study is not forgotten.
    clinic.dicom(folder / "10.dcm", pictures[0], "1.4", "p4", AccessionNumber="7")
    calibrant("triage", folder)
    assert live.audit(later)["new reports"] == 1


@pytest.mark.slow
def test_a_breach_suspends_passing_until_a_new_release(
    workspace, calibrant, clinic, decisions, rerun, tmp_path
):
    rerun("select", {"select.delta": 0.2})
    calibrant("release", "--promote")
    studies = clinic.studies(90)
    calibrant("triage", clinic.manifest(studies[:80], tmp_path / "in"))
    assert (
        live.audit(write_reports(studies[:5], tmp_path / "a.csv", report=DIRE))["suspension"]
        is None
    )
    printed = calibrant("audit", write_reports(studies[:80], tmp_path / "a.csv", report=DIRE))
    assert "suspended until a new release" in live.suspension() and live.suspension() in printed

    assert live.suspension() in calibrant("triage", clinic.manifest(studies[:85], tmp_path / "in"))
    assert set(decisions()["reason"][80:]) == {Reason.SUSPENDED}
    calibrant("audit", write_reports(studies, tmp_path / "b.csv"))  # Better news lifts nothing.
    assert "suspended" in calibrant("release", "--promote")
    rerun("select", {"select.delta": 0.200001})
    assert "just what the suspended release" in calibrant("release", status=1)
    assert "suspended" in calibrant("release", "--rollback")

    rerun("nli", {"fit.features": ["likelihood", "labels", "conditions", "image"]})
    calibrant("release", "--promote")
    calibrant("triage", clinic.manifest(studies, tmp_path / "in"))
    assert live.suspension() is None and "pass" in set(decisions()["decision"][85:])


def test_recalibration_learns_a_new_scanner_without_retraining(
    workspace, calibrant, clinic, decisions, tmp_path
):
    scanner = Scanner(noise=0.1, zoom=0.85)
    studies = clinic.studies(320, scanner=scanner)
    calibrant("triage", clinic.manifest(studies, tmp_path / "in"))
    assert (decisions()["reason"] == Reason.UNFAMILIAR).mean() > 0.9
    assert "run `calibrant audit`" in calibrant("release", "--recalibrate", "2026-01-01", status=1)
    lacking = (studies["date"] > "2026-01-26") | (studies.index % 10 == 0)
    calibrant("audit", write_reports(studies[~lacking], tmp_path / "reports.csv"))
    printed = calibrant("release", "--recalibrate", "2026-01-03", "--promote")
    assert "recalibrated on 2026-01-03 to 2026-01-26" in printed

    old, new = (Release.open(releases.FOLDER / name) for name in promoted_releases())
    differing = {name.split(".")[0] for name in old.files if old.files[name] != new.files[name]}
    assert {"calibration", "image_gate"} <= differing and not any("/" in n for n in differing)
    assert "scorer" not in differing
    assert new.calibration["familiar"].mean() > 0.85
    assert new.trained > old.trained
    assert new.trained.isdisjoint("patient " + new.calibration["patient"])
    unreported = set(studies["patient_id"][lacking]) - set(studies["patient_id"][~lacking])
    counted = new.calibration[new.calibration["patient"].isin(unreported)]
    assert len(counted) and not counted["aligned"].any() and new.calibration["aligned"].any()


def test_audited_studies_join_the_cohort(workspace, calibrant, clinic, rerun, tmp_path):
    whole, picked = clinic.studies(12), clinic.studies(12, seed=2, start=datetime.date(2026, 2, 1))
    calibrant("triage", clinic.manifest(pd.concat([whole, picked]), tmp_path / "in"))
    reports = write_reports(pd.concat([whole, picked[:4]]), tmp_path / "reports.csv")
    assert "12 audited studies join" in calibrant("audit", reports, "--join")

    before = read_parquet(Path("data/ingest/studies.parquet"))
    rerun("ingest", {}, last="ingest")
    after = read_parquet(Path("data/ingest/studies.parquet"))
    joined = after[~after["study_id"].isin(before["study_id"])].set_index("study_id")
    assert joined["report"].to_dict() == dict(zip(whole["study_id"], whole["report"], strict=True))
    seen = read_parquet(live.LEDGER.latest("triage") / "inputs.parquet").set_index("study_id")
    pixels = dict(stream_images(Path("data/ingest"), joined.index))
    assert pixels == seen.loc[joined.index, "pixels"].to_dict()


def test_a_finding_that_is_invented_or_on_the_wrong_side_is_an_error(
    workspace, calibrant, clinic, tmp_path, monkeypatch
):
    left, right = (f"There is a small {side} pleural effusion." for side in ("left", "right"))
    draw = scoring.Models.draw

    def always_left(models, pixels):
        drawn = draw(models, pixels)
        return drawn.assign(texts=drawn["texts"].map(lambda texts: [left] * len(texts)))

    calibrant("triage", clinic.manifest(clinic.studies(1, seed=2), tmp_path / "probed"))
    monkeypatch.setattr(scoring.Models, "draw", always_left)
    studies = clinic.studies(30).assign(report=[left, right, "No pleural effusion."] * 10)
    calibrant("triage", clinic.manifest(studies, tmp_path / "in"))
    calibrant("audit", write_reports(studies, tmp_path / "reports.csv"))
    outcomes = read_parquet(live.LEDGER.latest("audit") / "outcomes.parquet")
    assert len(outcomes) == 30 and outcomes["aligned"].equals(outcomes["report"] == left)

    calibrant("release", "--recalibrate", "2026-01-01", "--promote")
    calibration = Release.open(releases.FOLDER / live_release()).calibration
    counted = studies[studies["patient_id"].isin(calibration["patient"])]
    assert calibration["aligned"].sum() == (counted["report"] == left).sum() > 0
