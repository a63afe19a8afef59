import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from calibrant import certify_threshold, generators
from calibrant.alignment.scorer import Scorer
from calibrant.io.artifacts import read_parquet
from calibrant.live import image_gate, probes, scoring
from calibrant.live.release import Machine, Release, digest
from calibrant.models.labeler import Labeler
from calibrant.models.nli import NliModel
from calibrant.models.vit_gpt2 import generator
from calibrant.workspace import live, releases
from calibrant.workspace.params import change_params
from calibrant.workspace.versions import live_release


def open_live():
    return Release.open(releases.FOLDER / live_release())


def test_the_gate_is_fitted_outside_calibration_and_applied_before_certifying(
    workspace, calibrant, monkeypatch
):
    fitted_on, fit = set(), image_gate.ImageGate.fit

    def spy(images, patients):
        fitted_on.update(patients)
        return fit(images, patients)

    monkeypatch.setattr(image_gate, "BARRED_SHARE", 0.2)
    monkeypatch.setattr(image_gate.ImageGate, "fit", spy)
    calibrant("release", "--promote")
    scored = read_parquet(Path("data/fit/scores.parquet")).query("split == 'calibration'")
    assert fitted_on and fitted_on.isdisjoint(scored["patient_id"])
    release = open_live()
    scored = scored.groupby("patient_id").head(release.most_studies)
    familiar = release.calibration["familiar"].to_numpy()
    gated = np.where(familiar, scored["score"], -np.inf)
    alpha = release.settings.alpha
    expected = certify_threshold(gated, scored["aligned"], alpha, 0.1, scored["patient_id"])
    assert 0.3 < familiar.mean() < 0.8
    assert np.array_equal(release.calibration["score"], gated)
    assert release.thresholds.get("all", np.inf) == expected


def test_only_promotion_and_rollback_change_the_live_release(
    workspace, calibrant, clinic, decisions, rerun, tmp_path
):
    first = live_release()
    assert "none to go back to" in calibrant("release", "--rollback", status=1)
    assert f"Release {first}" in calibrant("release") and releases.names() == [first]
    change_params({"select.alpha": 0.01})
    assert "calibration (stage select" in calibrant("release", status=1)
    rerun("select", {})
    assert "No threshold could be found" in calibrant("release")
    assert live_release() == first

    change_params({"generate.n_samples": 5, "seed": 7, "ingest.image_size": 48, "nli.model": "no"})
    shutil.rmtree("data/finetune")
    studies = clinic.studies(10)
    for name, choice in [("a", ["--list"]), ("b", ["--promote", 2]), ("c", ["--rollback"])]:
        calibrant("release", *choice)
        renamed = studies.assign(**{key: name + studies[key] for key in ("study_id", "patient_id")})
        calibrant("triage", clinic.manifest(renamed, tmp_path / name))
    a, b, c = (some for _, some in decisions().groupby(lambda study: study[0]))
    assert a["draft"].tolist() == b["draft"].tolist() == c["draft"].tolist()
    assert a["decision"].tolist() == c["decision"].tolist() and "pass" in set(a["decision"])
    assert set(b["reason"]) <= {"no threshold is certified", "image unlike the calibration images"}
    assert [set(some["release"]) for some in (a, b, c)] == [{first}, {releases.names()[1]}, {first}]


@pytest.mark.parametrize("off", [["invent"], ["miss"], ["miss", "invent"]])
def test_a_one_sided_criterion_is_not_released(workspace, calibrant, off):
    settings = [f"criterion.{side}_no_pathology" for side in off]
    change_params(dict.fromkeys(settings, False))
    changes = " ".join(f"--set {setting}=true" for setting in settings)
    assert f"`calibrant run reports {changes}`" in calibrant("release", "--promote", status=1)
    assert releases.names() == [live_release()]
    printed = calibrant("release", "--promote", 1)
    assert "It is live" in printed and "forgives" not in printed


@pytest.mark.parametrize(
    "change", [{"nli.model": None}, {"fit.features": ["likelihood", "labels", "conditions"]}]
)
def test_a_release_without_nli(
    workspace, calibrant, clinic, decisions, rerun, tmp_path, monkeypatch, change
):
    monkeypatch.delattr(NliModel, "load")
    rerun("nli", change)
    calibrant("release", "--promote")
    assert not any(name.startswith("nli") for name in open_live().files)
    studies = clinic.studies(30)
    calibrant("triage", clinic.manifest(studies, tmp_path / "in"))
    assert set(decisions()["decision"]) == {"pass", "review"}
    studies.drop(columns="picture").to_csv(tmp_path / "reports.csv")
    assert "30 new reports" in calibrant("audit", tmp_path / "reports.csv")
    assert "recalibrated" in calibrant("release", "--recalibrate", "2026-01-01")
    assert "It is live" in calibrant("release", "--promote", 3)


def test_a_release_in_a_later_format_is_refused(released, tmp_path):
    record = json.loads(next(released.glob("data/releases/1-*/release.json")).read_text())
    assert record["format"] == 3
    (tmp_path / "release.json").write_text(json.dumps(record | {"format": 4}))
    folder = tmp_path / f"1-{digest(tmp_path)}"
    folder.mkdir()
    (tmp_path / "release.json").rename(folder / "release.json")
    with pytest.raises(ValueError, match="newer calibrant"):
        Release.open(folder)


def test_a_part_that_was_not_calibrated_is_not_released(workspace, calibrant):
    with Path("data/fit/scorer.json").open("a") as file:
        file.write(" ")
    assert "don't match their calibration (stage fit" in calibrant("release", status=1)


@pytest.mark.parametrize("part", ["generator/model.safetensors", "release.json", "nli/extra.json"])
def test_an_altered_release_is_refused_until_restored(workspace, calibrant, clinic, tmp_path, part):
    manifest, folder = clinic.manifest(clinic.studies(2), tmp_path / "in"), open_live().folder
    with (folder / part).open("ab") as file:
        file.write(b" ")
    assert f"{part} is not what was calibrated" in calibrant("triage", manifest, status=1)
    assert live.LEDGER.batches() == []
    shutil.rmtree(folder)
    assert "2 new studies" in calibrant("triage", manifest)


def changed(owner, name, change):
    old = getattr(owner, name)
    return owner, name, lambda *arguments, **options: change(old(*arguments, **options))


UPGRADES = {
    "the image reader": (Release, "read_image", lambda one: one.point(lambda grey: grey * 0.98)),
    "the image gate": (image_gate, "_texture", lambda texture: texture * 1.05),
    "the generator": (generator, "random_stream", lambda uniforms: 0.999 - 0.999 * uniforms),
    "the labeler": (scoring.Models, "label", lambda labels: np.roll(labels, 1, axis=1)),
    "the NLI model": (NliModel, "score", lambda scored: (scored[0][:, ::-1], scored[1])),
    "the predictor": (Scorer, "score", lambda scores: scores + 0.001),
    "the findings' score": (Scorer, "chances", lambda chances: 0.99 * chances),
}


@pytest.mark.parametrize("step", UPGRADES)
def test_an_upgrade_that_changes_a_step_is_refused(released, monkeypatch, step):
    release = Release.open(next((released / "data/releases").glob("1-*")))
    monkeypatch.setattr(*changed(*UPGRADES[step]))
    with pytest.raises(ValueError, match=f"refused: {step} does not give"):
        probes.check_probes(scoring.Models(release, Machine()))


def test_shared_words_are_no_criterion_for_x_rays(workspace, calibrant):
    change_params({"criterion.rule": "rouge_l"})
    assert "can't be released for X-rays" in calibrant("release", status=1)


def test_probes_run_again_after_an_upgrade(workspace, calibrant, clinic, tmp_path, monkeypatch):
    studies, versions = clinic.studies(2), probes.installed_versions()
    calibrant("triage", clinic.manifest(studies[:1], tmp_path / "in"))
    monkeypatch.setattr(*changed(*UPGRADES["the generator"]))
    monkeypatch.setattr(probes, "installed_versions", lambda: versions | {"numpy": "99"})
    printed = calibrant("triage", clinic.manifest(studies, tmp_path / "in"), status=1)
    assert f"Install numpy=={versions['numpy']} again" in printed
    assert "nothing was released" in calibrant("release", status=1)


@pytest.mark.slow
def test_chexbert_stays_out_of_a_release(
    workspace, calibrant, clinic, rerun, tmp_path, monkeypatch
):
    from safetensors.torch import load_file

    # The small labeler stands in for CheXbert, and would fail the check on all 14 conditions.
    monkeypatch.setattr(Labeler, "check", lambda labeler: None)
    base = shutil.copytree("data/labeler", tmp_path / "base")
    weights = load_file(base / "model.safetensors")
    checkpoint = tmp_path / "chexbert.pth"
    torch.save({"model_state_dict": {f"module.{k}": v for k, v in weights.items()}}, checkpoint)
    settings = {"weights": "chexbert", "checkpoint": str(checkpoint), "base": str(base)}
    rerun(
        "labeler", {f"labeler.{key}": value for key, value in settings.items()}, skip=["generate"]
    )
    calibrant("release", "--promote")
    names = {name for name in open_live().files if name.startswith("labeler/")}
    assert names and all(name.endswith(".json") for name in names)

    change_params({"labeler.checkpoint": str(checkpoint.rename(tmp_path / "moved.pth"))})
    assert "1 new studies" in calibrant(
        "triage", clinic.manifest(clinic.studies(1), tmp_path / "a")
    )


def test_a_clone_goes_on_from_the_remote(workspace, calibrant, clinic, tmp_path, monkeypatch):
    calibrant("init", ".", "--remote", tmp_path / "remote")
    subprocess.run(["git", "add", ".dvc/config"], check=True)
    author = ["-c", "user.name=a", "-c", "user.email=a@localhost"]
    subprocess.run(["git", *author, "commit", "-qm", "Add a remote"], check=True)
    studies = clinic.studies(6)
    (tmp_path / "remote").rename(tmp_path / "unmounted")
    assert live.triage(clinic.manifest(studies[:4], tmp_path / "in"))["pushed"] is False
    (tmp_path / "unmounted").rename(tmp_path / "remote")
    calibrant("triage", tmp_path / "in")

    subprocess.run(["git", "clone", "-q", ".", tmp_path / "clone"], check=True)
    monkeypatch.chdir(tmp_path / "clone")
    printed = calibrant("triage", clinic.manifest(studies, tmp_path / "in"))
    assert "2 new studies" in printed and "4 were decided before" in printed
    calibrant("release", "--validate")
    status = subprocess.run(["dvc", "status", "--json", *Path("live").glob("*/*.dvc")], stdout=-1)
    assert json.loads(status.stdout) == {}


def test_a_ledger_that_lost_batches_is_refused(workspace, calibrant, clinic, tmp_path):
    manifest = clinic.manifest(clinic.studies(2), tmp_path / "in")
    calibrant("triage", manifest)
    shutil.rmtree("data/ledger")
    assert "2 were decided before" in calibrant("triage", manifest)
    for folder in ("data/ledger", "live/ledger"):
        shutil.rmtree(folder)
    assert "older than the ledger" in calibrant("triage", manifest, status=1)


@pytest.mark.slow
def test_a_team_with_its_own_generator(workspace, calibrant, rerun, decisions, tmp_path):
    samples = read_parquet(Path("data/generate/samples.parquet"))[["study_id", "text"]]
    samples["aligned"] = samples["text"].str.len() < samples["text"].str.len().quantile(0.7)
    samples.to_csv("own.csv", index=False)
    own = {
        "generate.samples": "own.csv",
        "holdout.no_patient_seen": True,
        "select.strata": "finding",
        "fit.features": ["uncertainty", "likelihood", "labels", "conditions"],  # so no images
    }
    # The verdicts judge, so the criterion may be one-sided.
    rerun("holdout", own | {"criterion.invent_no_pathology": False}, skip=["labeler"])
    assert "forgives" not in calibrant("release", "--promote")

    new = samples[:150].assign(study_id="n" + samples["study_id"], patient=samples["study_id"])
    for table, cause in [
        (new.assign(log_likelihood=-1), "calibrated without likelihoods"),
        (pd.concat([new, new[:1]]), "calibrated on 3 samples a study"),
    ]:
        table.to_csv(tmp_path / "new.csv", index=False)
        assert cause in calibrant("triage", tmp_path / "new.csv", status=1)
    assert "takes a table" in calibrant("triage", "data/demo/files", status=1)
    new[:-1].to_csv(tmp_path / "new.csv", index=False)
    assert "50 are not whole yet" in calibrant("triage", tmp_path / "new.csv")
    new.to_csv(tmp_path / "new.csv", index=False)
    calibrant("triage", tmp_path / "new.csv")
    first, table = new.groupby("study_id").first(), decisions()
    assert table["draft"].sort_index().equals(first["text"].str.strip().rename("draft"))

    first["text"].to_csv(tmp_path / "later.csv")
    assert "needs a verdict" in calibrant("audit", tmp_path / "later.csv", status=1)
    # Only the first sample's verdict counts, and a study without one waits for it.
    passed = table.index[table["decision"] == "pass"]
    later = new.assign(sample=new.groupby("study_id").cumcount())
    later["aligned"] = later["study_id"].map(first["aligned"]) ^ (later["sample"] > 0)
    unjudged = (later["sample"] == 2) | (later["study_id"] == passed[0])
    later["aligned"] = later["aligned"].astype(object).mask(unjudged, "")
    later[::-1].to_csv(tmp_path / "later.csv")
    passed = passed[1:]
    assert live.audit(tmp_path / "later.csv")["passed and misaligned"] == sum(
        ~first.loc[passed, "aligned"]
    )
    assert len(passed) and "recalibrated" in calibrant("release", "--recalibrate", "2020-01-01")


STOCK_GENERATOR = """
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from calibrant.generators import Draw


@dataclass(frozen=True)
class Stock:
    weights: str
    ending: str = ""
    takes: ClassVar[str] = "images"

    def identity(self):
        return Path(self.weights, "config.json").read_text() + self.ending

    def load(self, sampling, device, precision):
        texts, size = Path(self.weights, "reports.txt").read_text().split("|"), sampling.n_samples

        def draw(pixels):
            text = texts[int(pixels.sum()) % len(texts)] + self.ending
            return Draw([text] * size, [float("nan")] * size, [5] * size, [True] * size)

        return lambda inputs: [draw(one.pixels) for one in inputs]


KIND = Stock
"""


def test_a_generator_from_a_new_file(
    workspace, calibrant, clinic, rerun, decisions, tmp_path, monkeypatch
):
    (tmp_path / "stock.py").write_text(STOCK_GENERATOR)
    monkeypatch.setattr(generators, "__path__", [*generators.__path__, str(tmp_path)])
    texts, weights = ["The lungs are clear", "There is a left pleural effusion"], tmp_path / "model"
    weights.mkdir()
    (weights / "config.json").write_text("{}")
    (weights / "reports.txt").write_text("|".join(texts))
    model = {"kind": "stock", "weights": str(weights), "ending": "."}
    changes = {"generate.model": model, "holdout.no_patient_seen": True, "select.alpha": 0.8}
    rerun("holdout", changes, skip=["labeler"])
    calibrant("release", "--promote")

    # The release has its own copy of the weights and the options.
    shutil.rmtree(weights)
    change_params({"generate.model": None})
    studies = clinic.studies(30)
    calibrant("triage", clinic.manifest(studies, tmp_path / "in"))
    assert set(decisions()["draft"]) == {text + "." for text in texts}
    assert set(decisions()["decision"]) == {"pass", "review"}
    studies.drop(columns="picture").to_csv(tmp_path / "reports.csv")
    assert "30 new reports" in calibrant("audit", tmp_path / "reports.csv")
    assert "recalibrated" in calibrant("release", "--recalibrate", "2026-01-01")
