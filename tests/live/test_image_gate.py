"""Which images are never drafted from, or never pass."""

import datetime
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageOps
from safetensors.numpy import load_file, save_file

from calibrant.cohorts.images import load_image
from calibrant.cohorts.images.dicom import mostly_dicom
from calibrant.conformal import patients
from calibrant.io.artifacts import read_parquet, write_parquet
from calibrant.io.lots import lots
from calibrant.live import freeze, recalibrate
from calibrant.live.image_gate import ImageGate, are_equalised, pictures, tones
from calibrant.live.intake.arrivals import Intake
from calibrant.live.intake.images import image_arrivals
from calibrant.live.intake.inbox import Inbox
from calibrant.live.intake.listing import list_images
from calibrant.live.reasons import Reason
from calibrant.live.release import PROBES, Release
from calibrant.workspace import live, releases
from calibrant.workspace.versions import Versions, live_release


def equalise(film):
    return np.asarray(ImageOps.equalize(Image.fromarray(film)))


def open_live():
    return Release.open(releases.FOLDER / live_release())


@pytest.fixture
def chests(shared):
    files = sorted((shared / "nih/images").iterdir())
    return np.stack([load_image(file, 64) for file in files])


def arrive(folder, release):
    with live.open_ledger(Versions()) as index:
        inbox, reading = Inbox(folder, index), (release.read_image, release.bars_dicom)
        arrivals = image_arrivals(list_images(inbox)[0], inbox, Intake(index), *reading)
        return {one.given_id: (one.fault, one.file, bool(one.inputs["pixels"])) for one in arrivals}


def test_laterals_and_turned_or_inverted_films_are_barred(shared):
    folder = shared / "openi_cohort"
    table = pd.read_csv(folder / "indiana_projections.csv", dtype=str)
    files = {file.name.partition(".")[0]: file for file in (folder / "images").iterdir()}
    fits, frontal = lots("holdout", table["uid"]) < 0.5, table["projection"] == "Frontal"

    def load(rows):
        return np.stack([load_image(files[n.partition(".")[0]], 224) for n in rows["filename"]])

    known = table[fits & frontal]
    gate = ImageGate.fit(load(known), known["uid"].to_numpy())
    new = load(table[~fits & frontal][:500])
    assert np.mean(gate.strangeness(new) > 1) <= 0.03
    turned = [np.rot90(new[:100], turns, axes=(1, 2)) for turns in (1, 2, 3)]
    for wrong in [load(table[~fits & ~frontal]), 255 - new[:100], *turned]:
        assert np.mean(gate.strangeness(wrong) > 1) >= 0.95


def test_a_gate_without_a_pose_bars_as_it_did(chests, tmp_path):
    chests[:3] = chests[:3, ::-1].copy()  # As in real cohorts: these widen the clouds.
    gate, path = ImageGate.fit(chests[:400], np.arange(400)), tmp_path / "gate"
    flipped = chests[400:, ::-1]
    gate.save(path)
    assert np.mean(ImageGate.load(path).strangeness(flipped) > 1) >= 0.95
    save_file({key: part for key, part in load_file(path).items() if "pose" not in key}, path)
    older = ImageGate.load(path).strangeness(flipped)
    assert np.allclose(older, replace(gate, pose=None).strangeness(flipped), atol=1e-3)
    assert np.mean(older > 1) < 0.9


def test_equalised_films_are_told_from_others(chests):
    even = np.stack([equalise(chest) for chest in chests])
    assert not are_equalised(map(tones, chests[:32]))
    for films in (even, even[:, 5:-5], np.pad(even, [(0, 0), (0, 0), (20, 20)])):
        assert are_equalised(map(tones, films[:32]))
    gate = ImageGate.fit(even[:400], np.arange(400))
    assert np.mean(gate.strangeness(even[400:]) > 1) < 0.05
    assert np.mean(gate.strangeness(chests[400:]) > 1) > 0.7


def test_a_knee_or_a_raw_film_goes_to_review(workspace, calibrant, clinic, decisions, tmp_path):
    folder, film = tmp_path / "in", clinic.studies(1)["picture"][0]
    raw = {"PresentationIntentType": "FOR PROCESSING"}
    clinic.dicom(folder / "a", film, "1.1", "a", BodyPartExamined="KNEE")
    clinic.dicom(folder / "b", film, "1.2", "b", **raw)
    clinic.dicom(folder / "c", film, "1.2", "b", view="LL")
    clinic.dicom(folder / "d", film, "1.3", "c", **raw)
    clinic.dicom(folder / "e", film, "1.3", "c", view="AP", BodyPartExamined="CHEST")
    calibrant("triage", folder)
    table = decisions().sort_index()
    assert table["reason"].tolist()[:2] == [Reason.NOT_CHEST, Reason.RAW]
    assert table["file"].tolist() == ["a", "b", "e"]
    assert (table["draft"] != "").tolist() == [False, False, True]


def test_dicom_is_not_read_for_a_release_of_equalised_pictures(workspace, clinic, tmp_path):
    folder, film = tmp_path / "in", clinic.studies(1)["picture"][0]
    clinic.dicom(folder / "a.dcm", film, "1.1")
    film.save(folder / "b.jpg")
    found = arrive(folder, replace(open_live(), equalised=True))
    assert found["1.1"] == (Reason.PREPARED, "a.dcm", False) and found["b.jpg"][2]
    assert arrive(folder, open_live())["1.1"] == ("", "a.dcm", True)


@pytest.mark.parametrize("column", ["Frontal/Lateral", "frontal_lateral", "ViewPosition"])
def test_laterals_are_not_drafted_from(workspace, clinic, tmp_path, column):
    studies = clinic.studies(2).assign(study_id=["a", "b"], **{column: ["Lateral", "Frontal"]})
    table = pd.read_csv(manifest := clinic.manifest(studies, tmp_path / "in"))
    clinic.dicom(tmp_path / "in/c.dcm", studies["picture"][0], "1.1", view="LL")
    pd.concat([table, table[1:].assign(study_id="c", image="c.dcm")]).to_csv(manifest, index=False)
    assert arrive(tmp_path / "in", open_live()) == {
        "a": (Reason.NO_FRONTAL, "a.png", False),
        "b": ("", "b.png", True),
        "c": (Reason.NO_FRONTAL, "c.dcm", False),
    }


def test_several_images_without_views_are_not_guessed_at(workspace, clinic, tmp_path):
    manifest = clinic.manifest(clinic.studies(2).assign(patient_id="p"), tmp_path / "in")
    pd.read_csv(manifest).assign(study_id="a").to_csv(manifest, index=False)
    fault, _, drafted = arrive(manifest, open_live())["a"]
    assert fault == Reason.UNKNOWN_VIEW and not drafted


def test_an_oversized_image_is_not_called_damaged(workspace, tmp_path):
    Image.new("1", (13_000, 13_000)).save(tmp_path / "a.png")
    assert arrive(tmp_path / "a.png", open_live()) == {"a.png": (Reason.OVERSIZED, "a.png", False)}


def test_an_older_release_stretches_images_as_it_did(workspace, tmp_path):
    film = np.random.default_rng(0).integers(1000, 2000, (32, 32), dtype=np.uint16)
    film[0, 0] = 60_000
    Image.fromarray(film).save(path := tmp_path / "marked.png")
    old, new = (np.median(replace(open_live(), format=n).read_image(path)) for n in (1, 2))
    assert old < 5 and new > 100


def test_an_older_release_is_known_as_equalised_by_its_probes(workspace, tmp_path):
    release = open_live()
    assert release.equalised is False and not replace(release, equalised=None).bars_dicom
    probes = read_parquet(release.folder / PROBES, ["pixels"])
    probes["pixels"] = [equalise(film).tobytes() for film in pictures(probes["pixels"])]
    write_parquet(probes, tmp_path / PROBES)
    assert replace(release, folder=tmp_path, equalised=None).bars_dicom
    assert not replace(release, folder=tmp_path).bars_dicom


def test_a_release_records_that_its_pictures_were_equalised(workspace, calibrant, monkeypatch):
    monkeypatch.setattr(freeze, "tones", lambda film: tones(equalise(film)))
    calibrant("release", "--promote")
    assert open_live().equalised and open_live().bars_dicom


def test_dicom_with_even_tones_is_no_equalised_copy(clinic, tmp_path):
    film = clinic.studies(1)["picture"][0]
    film.save(tmp_path / "a.jpg")
    clinic.dicom(tmp_path / "b.dcm", film, "1.1")
    jpeg, original = str(tmp_path / "a.jpg"), str(tmp_path / "b.dcm")
    assert mostly_dicom([original, jpeg, original]) and not mostly_dicom([jpeg, original, jpeg])


def test_a_release_takes_the_precision_of_the_run(workspace):
    params, metrics = releases.load_params(), Path("data/metrics/generate.json")
    drawn = json.loads(metrics.read_text())
    assert open_live().settings.precision == params.compute.precision == "float32"
    metrics.unlink()
    metrics.write_text(json.dumps(drawn | {"precision": "bfloat16"}))
    assert releases._settings(params).precision == "bfloat16"


def test_a_release_calibrates_on_each_patients_first_studies(workspace, calibrant, monkeypatch):
    monkeypatch.setattr(patients, "SHARE_WITHIN_LIMIT", 0.8)
    calibrant("release", "--promote")
    release = open_live()
    scored = read_parquet(Path("data/fit/scores.parquet")).query("split == 'calibration'")
    cohort = read_parquet(Path("data/ingest/studies.parquet"), ["study_id", "date"])
    counts, limit = scored["patient_id"].value_counts(), release.most_studies
    assert (counts <= limit).mean() >= 0.8 > (counts < limit).mean() and counts.max() > limit
    dated = cohort.merge(scored[["study_id", "patient_id", "score"]]).sort_values(
        "date", kind="stable"
    )
    first = dated.groupby("patient_id").head(limit)["score"]
    gated = np.where(release.calibration["familiar"], first, -np.inf)
    assert np.array_equal(release.calibration["score"], gated)
    assert replace(release, study_limit=None).most_studies == limit
    assert f"each patient's first {limit} studies" in release.promise()


def test_recalibration_counts_studies_from_before_its_window(workspace, clinic, tmp_path):
    release = open_live()
    limit = release.most_studies
    studies = clinic.studies(limit + 2).assign(patient_id=["often"] * (limit + 1) + ["once"])
    studies["date"] = ["2026-01-01"] * limit + ["2026-02-01"] * 2
    live.triage(clinic.manifest(studies, tmp_path / "in"))
    studies.drop(columns="picture").to_csv(tmp_path / "reports.csv", index=False)
    live.audit(tmp_path / "reports.csv")
    with live.open_ledger(Versions()) as index:
        window = recalibrate._window(release, index, datetime.date(2026, 2, 1))
    assert window["patient"].tolist() == ["once"]
