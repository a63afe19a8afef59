import os
import shutil
import threading
import time

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import calibrant as library
from calibrant.alignment.scorer import Scorer
from calibrant.alignment.selector import Decision
from calibrant.cohorts.demo.population import Population
from calibrant.cohorts.demo.write import write_demo
from calibrant.io.artifacts import read_parquet
from calibrant.io.tables.read import read_table
from calibrant.live import scoring
from calibrant.live.intake import images as image_arrivals
from calibrant.live.intake import inbox, listing
from calibrant.live.reasons import Reason
from calibrant.live.release import Release
from calibrant.live.ruling_out import NOTHING_RULED_OUT
from calibrant.workspace import live
from calibrant.workspace.params import change_params


def live_release(workspace):
    return Release.open(next((workspace / "data/releases").glob("1-*")))


def test_the_threshold_decides_whatever_the_batch(
    workspace, calibrant, clinic, decisions, tmp_path
):
    studies = clinic.studies(60)
    calibrant("triage", clinic.manifest(studies, tmp_path / "all"))
    together = decisions()
    release = live_release(workspace)
    above = pd.to_numeric(together["score"]) >= release.thresholds["all"]
    above &= together["reason"] != Decision.FREQUENT
    assert sorted(together.index) == sorted(studies["study_id"])
    assert (above == (together["decision"] == "pass")).all() and 0 < above.sum() < len(above)
    assert (together["release"] == release.name).all() and (together["findings"] != "").any()

    for decision in ("pass", "review"):
        first = together.query("decision == @decision and reason != @Decision.FREQUENT").index[0]
        alone = studies[studies["study_id"] == first].assign(study_id=decision)
        alone["patient_id"] = decision
        calibrant("triage", clinic.manifest(alone, tmp_path / decision))
        columns = ["decision", "reason", "draft"]
        assert decisions().loc[decision, columns].equals(together.loc[first, columns])


def test_an_id_that_a_spreadsheet_respelled_is_the_same_study(workspace, clinic, tmp_path):
    studies = clinic.studies(2).assign(study_id=["007", "8"], patient_id=["a", "b"])
    live.triage(clinic.manifest(studies, tmp_path / "in"))
    again = studies.assign(study_id=["7.0", "08"], patient_id=["A", "c"])
    done = live.triage(clinic.manifest(again, tmp_path / "again"))
    assert (done["decided before"], done["studies"]) == (1, 1)


def test_a_calibration_study_scores_as_it_did_at_calibration(workspace, calibrant, decisions):
    scored = read_parquet(workspace / "data/fit/scores.parquet").set_index("study_id")
    cohort = library.read_cohort("data/demo").set_index("study_id")
    chosen = scored[scored["split"] == "calibration"].head(40)
    cohort.loc[chosen.index, ["patient_id", "image"]].to_csv("again.csv")
    calibrant("triage", "again.csv")
    scores = pd.to_numeric(decisions().loc[chosen.index, "score"]).fillna(-np.inf)
    assert np.allclose(scores, live_release(workspace).calibration["score"].head(40), atol=1e-4)


def test_bh_over_the_batch_is_an_option(workspace, calibrant, clinic, decisions, tmp_path):
    calibrant("triage", clinic.manifest(clinic.studies(40), tmp_path / "in"), "--bh")
    table, release = decisions().query("reason != @Decision.FREQUENT"), live_release(workspace)
    known, alpha = release.calibration, release.settings.alpha
    scores = pd.to_numeric(table["score"]).fillna(-np.inf)
    expected = library.select(known["score"], known["aligned"], scores, alpha, known["patient"])
    assert np.allclose(pd.to_numeric(table["p_value"]), expected.p_values)
    assert (expected.selected == (table["reason"] == Reason.SELECTED)).all()
    assert expected.selected.any()


def test_bh_breaks_ties_if_the_release_does(
    workspace, calibrant, clinic, rerun, tmp_path, monkeypatch
):
    score = Scorer.score
    monkeypatch.setattr(Scorer, "score", lambda *arguments: score(*arguments).round(1))
    rerun("fit", {"select.break_ties": True})
    calibrant("release", "--promote")
    change_params({"select.break_ties": False})
    studies = clinic.studies(40).drop_duplicates("patient_id")
    calibrant("triage", clinic.manifest(studies, tmp_path / "in"), "--bh")

    table = read_parquet(live.LEDGER.latest("triage") / "decisions.parquet")
    release = Release.open(next((workspace / "data/releases").glob("2-*")))
    known, settings = release.calibration, release.settings
    given = known["score"], known["aligned"], table["score"], settings.alpha, known["patient"]
    untied = library.select(*given, break_ties=settings.seed)
    assert np.array_equal(table["p_value"], untied.p_values)
    assert np.array_equal(table["cleared"], untied.selected)
    assert (untied.p_values < library.select(*given).p_values).mean() > 0.5


def test_these_go_to_review(workspace, calibrant, clinic, decisions, tmp_path):
    trained = read_parquet(workspace / "data/holdout/training/studies.parquet").iloc[0]
    splits = read_parquet(workspace / "data/split/splits.parquet").groupby("split").first()
    studies = clinic.studies(6).assign(study_id=list("abcdef"))
    studies["patient_id"] = [
        f"00{trained['patient_id']}.0",
        splits.loc["training", "patient_id"],
        *("", "blank", "noise", "negative"),
    ]
    noise = np.random.default_rng(0).integers(256, size=(99, 99), dtype=np.uint8)
    negative = studies.at[5, "picture"].point(lambda grey: 255 - grey)
    for row, picture in enumerate([Image.new("L", (80, 90), 40), Image.fromarray(noise), negative]):
        studies.at[3 + row, "picture"] = picture
    calibrant("triage", clinic.manifest(studies, tmp_path / "in"))
    known = library.read_cohort("data/demo").set_index("study_id").loc[trained["study_id"], "image"]
    calibrant("triage", shutil.copy(known, tmp_path / "nameless.jpg"))
    assert decisions()["reason"].sort_index().tolist() == [
        *(Decision.TRAINED, Decision.TRAINED, Reason.NO_PATIENT),
        *[Reason.UNFAMILIAR] * 3,
        Decision.TRAINED,
    ]


def test_real_photographs_and_radiographs_are_unlike_the_demo(
    workspace, calibrant, decisions, shared, tmp_path
):
    (tmp_path / "in").mkdir()
    for source in ("imagenet_photos", "nih"):
        for image in sorted((shared / source / "images").iterdir())[:25]:
            (tmp_path / "in" / image.name).symlink_to(image)
    calibrant("triage", tmp_path / "in")
    assert decisions()["reason"].tolist() == [Reason.UNFAMILIAR] * 50


def test_dicom_files_are_grouped_by_study(workspace, calibrant, clinic, decisions, tmp_path):
    folder, pictures = tmp_path / "in", clinic.studies(2)["picture"]
    sideways = pictures[0].rotate(90)
    clinic.dicom(folder / "a/IM1", sideways, "1.1", view="LL")
    clinic.dicom(folder / "a/IM2", sideways, "1.1", view="AP")
    clinic.dicom(folder / "b/IM1", pictures[0], "1.1", StudyDate="20260203", AccessionNumber="A7")
    clinic.dicom(folder / "c.dcm", pictures[1], "1.2", view="LL")
    clinic.dicom(folder / "d.dcm", pictures[1], "1.3", view="")
    clinic.dicom(folder / "e.dcm", pictures[1], "1.4", Modality="SR")
    (folder / "notes.txt").write_text("for the night shift")
    assert "2 other files" in calibrant("triage", folder)
    table = decisions()
    assert table.loc["1.1", ["file", "date", "accession"]].tolist() == ["b/IM1", "2026-02-03", "A7"]
    assert table.loc["1.1", "draft"] and table.loc["1.1", "reason"] != Reason.UNFAMILIAR
    assert table["reason"].drop("1.1").to_dict() == {
        "1.2": Reason.NO_FRONTAL,
        "1.3": Reason.UNKNOWN_VIEW,
    }

    clinic.dicom(folder / "again.dcm", pictures[0], "1.1")
    clinic.dicom(folder / "mixed-up.dcm", pictures[1], "1.1", patient="another")
    assert "1 were decided before" in calibrant("triage", folder)
    assert decisions()["reason"].tolist()[3:] == [Reason.REUSED_ID]
    assert decisions().index.is_unique


@pytest.mark.parametrize("kept", [100, 400, 9000])
def test_a_half_copied_frontal_view_holds_its_study(
    workspace, calibrant, clinic, decisions, tmp_path, kept
):
    picture = clinic.studies(1)["picture"][0]
    clinic.dicom(tmp_path / "in/lateral.dcm", picture.rotate(90), "1.1", view="LL")
    frontal = clinic.dicom(tmp_path / "in/frontal.dcm", picture, "1.1")
    whole = frontal.read_bytes()
    frontal.write_bytes(whole[:kept])
    assert live.triage(tmp_path / "in")["studies"] == 0
    frontal.write_bytes(whole)
    calibrant("triage", tmp_path / "in")
    assert decisions()["file"].to_dict() == {"1.1": "frontal.dcm"}


def test_what_stays_broken_goes_to_review(
    workspace, calibrant, clinic, decisions, tmp_path, monkeypatch
):
    studies, folder = clinic.studies(4).assign(study_id=list("abcd")), tmp_path / "in"
    clinic.manifest(studies, folder)
    with clinic.manifest(studies[:3], folder).open("a") as manifest:
        manifest.write("e,someone,,\n")
    os.truncate(folder / "b.png", 500)
    (folder / "c.png").unlink()
    for _ in range(2):
        assert "4 are not whole yet" in calibrant("triage", folder)
    monkeypatch.setattr(inbox, "PATIENCE_SECONDS", 0)
    calibrant("triage", folder)
    assert decisions()["reason"].drop("a").to_dict() == {
        "b": Reason.DAMAGED,
        "c": Reason.MISSING,
        "d.png": Reason.UNLISTED,
        "e": Reason.MISSING,
    }
    assert live.triage(folder)["waiting"] == 0 and len(decisions()) == 5


def test_a_file_that_is_being_written_waits(workspace, clinic, tmp_path, monkeypatch):
    """Some copiers give a file its full size first, so that it decodes before it is whole."""
    path = clinic.dicom(tmp_path / "in/a.dcm", clinic.studies(1)["picture"][0], "1.1")
    monkeypatch.setattr(inbox, "SETTLE_SECONDS", 0.3)
    done = threading.Event()

    def write():
        while not done.is_set():
            path.touch()
            time.sleep(0.01)

    threading.Thread(target=write).start()
    try:
        assert live.triage(path.parent)["waiting"] == 1
    finally:
        done.set()


def test_a_plain_folder_knows_studies_by_content(
    workspace, calibrant, clinic, decisions, tmp_path, monkeypatch
):
    folder, pictures = tmp_path / "in", clinic.studies(3)["picture"]
    folder.mkdir()
    pictures[0].save(folder / "=1+1.png")
    pictures[1].save(folder / "scan.png")
    assert "2 came without a patient id" in calibrant("triage", folder, "--no-patient-seen")
    shutil.copy(folder / "=1+1.png", folder / "copy.png")
    pictures[2].save(folder / "scan.png")
    calibrant("triage", folder, "--out", tmp_path / "all.csv")
    assert sorted(decisions()["file"]) == ["=1+1.png", "scan.png", "scan.png"]
    assert decisions().index.is_unique
    assert sorted(read_table(tmp_path / "all.csv")["file"]) == ["=1+1.png", "scan.png"]
    assert "\n'=1+1.png" in (tmp_path / "all.csv").read_text()

    # A night without news opens no file and loads no model.
    monkeypatch.setattr(image_arrivals, "opened", None)
    monkeypatch.setattr(listing, "_of_manifest", None)
    monkeypatch.setattr(scoring, "Models", None)
    assert "0 new studies" in calibrant("triage", folder)


def test_mimic_layout_gives_ids_views_and_dates(workspace, calibrant, decisions, tmp_path):
    write_demo(tmp_path / "in", Population(20, seed=5))
    calibrant("triage", tmp_path / "in")
    cohort = library.read_cohort(tmp_path / "in").set_index("study_id")
    table = decisions().loc[cohort.index]
    assert table["patient_id"].equals(cohort["patient_id"])
    assert table["date"].equals(cohort["date"].astype("str"))
    assert f"{len(cohort)} new reports" in calibrant("audit", tmp_path / "in")


def test_nothing_passes_while_scores_are_shifted(workspace, calibrant, clinic, decisions, tmp_path):
    usual = clinic.studies(120)
    calibrant("triage", clinic.manifest(usual, tmp_path / "usual"))
    assert live.suspension() is None
    best = decisions().sort_values("score", key=pd.to_numeric).dropna().index[-30:]
    shifted = usual[usual["study_id"].isin(best)].sample(100, replace=True, random_state=0)
    shifted["study_id"] = shifted["patient_id"] = [f"x{number}" for number in range(100)]
    printed = calibrant("triage", clinic.manifest(shifted, tmp_path / "shifted"))
    assert "of which 0 pass" in printed and "Scores have shifted" in printed
    assert live.suspension() in printed

    # One study shows nothing by itself: the hold remains.
    calibrant("triage", clinic.manifest(shifted[:1].assign(study_id="one"), tmp_path / "one"))
    assert decisions().loc["one", "reason"] == Reason.SHIFTED
    held = decisions().loc[lambda table: table["reason"] == Reason.SHIFTED]
    assert len(held) > 1 and set(held["not_ruled_out"]) == {NOTHING_RULED_OUT}


def test_bad_input_names_its_cause(workspace, calibrant, tmp_path):
    assert "does not exist" in calibrant("triage", tmp_path / "nowhere", status=1)
    for name, content, cause in [
        ("a.csv", "study_id,patient_id\n1,2\n", "no column named 'image'"),
        ("b.csv", "image\nabsent.png\n", "none of the files in column 'image'"),
        ("c.csv", "image,date\nx.png,01/02/2026\n", "either order"),
        ("d.doc", "a letter", "no image, and no table"),
    ]:
        (tmp_path / name).write_text(content)
        assert cause in calibrant("triage", tmp_path / name, status=1)
    assert "outside INBOX" in calibrant("triage", tmp_path, "--out", tmp_path / "e.csv", status=1)
    assert live.LEDGER.batches() == []
