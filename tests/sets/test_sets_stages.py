"""The sets flow's stages, its study and its report."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from ruamel.yaml import YAML

from calibrant import PredictionSets
from calibrant.classification.examples import finding_outputs, read_examples
from calibrant.classification.npz import read_sample
from calibrant.classification.summary import summarise
from calibrant.conformal.sets.sample import Sample
from calibrant.errors import InputError
from calibrant.io.artifacts import read_parquet
from calibrant.tasks import calibrate, classifier, digits, evaluate, logits, sets_report
from calibrant.tasks.settings.sets import SetsSettings

ROOT = Path(__file__).parents[2]
NAMES = ["Effusion", "Mass", "Hernia"]


def settings(path=ROOT / "params.yaml", **changes):
    demo, given = (YAML(typ="safe").load(file)["sets"] for file in (ROOT / "params.yaml", path))
    compute = SimpleNamespace(device="cpu", precision="float32")
    return SimpleNamespace(seed=0, compute=compute, sets=SetsSettings(**demo | given | changes))


def run_flow(params):
    for name in params.sets.runs:
        for stage in (classifier, logits, calibrate, evaluate):
            stage.run(params, name)
    sets_report.run(params)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def flow(tmp_path_factory, generate):
    """The demo's run, beside a table of logits whose patients repeat."""
    folder = tmp_path_factory.mktemp("sets")
    values, labels = generate(2000, 40)
    table = pd.DataFrame(values).assign(
        label=labels, patient=[f"SECRET{n // 2}" for n in range(2000)]
    )
    table.to_csv(folder / "own.csv", index=False)
    runs = settings().sets.model_dump()["runs"] | {"own": {"data": "own.csv"}}
    params = settings(trials=2, runs=runs)
    with contextlib.chdir(folder):
        digits.run(params)
        run_flow(params)
    return folder, params


def test_the_demo_is_a_real_problem_with_valid_sets(flow):
    metrics = json.loads((flow[0] / "data/metrics/evaluate_digits.json").read_text())
    assert 0.7 < metrics["accuracy"] < 0.9
    assert metrics["coverage"] == pytest.approx(0.9, abs=0.06)
    assert metrics["tuning_rows"] + metrics["calibration_rows"] + metrics["test_rows"] == 900
    before, after = (
        metrics[name]["alpha_0_1"]["aps"]["confts"] for name in ("unnoticed_shift", "shift")
    )
    assert before["coverage"] < 0.85 < after["coverage"]
    assert PredictionSets.load(flow[0] / "data/calibrate/digits.json").score_ == metrics["score"]


def test_the_study_shows_what_the_paper_does(flow):
    trials = read_parquet(flow[0] / "data/evaluate/own/trials.parquet")
    confts = summarise(trials, "confts").set_index(["alpha", "score", "method"])["size"]
    for alpha in (0.1, 0.05):
        assert confts[alpha, "aps", "ConfTS"] < confts[alpha, "aps", "baseline"]
    sweep = pd.read_csv(flow[0] / "data/plots/sets_sweep_own.csv", index_col="temperature")
    assert sweep["aps_float32_size"][0.01] > 35 > 10 > sweep["aps_exact_size"][0.01]
    assert sweep["aps_float64_size"][1] == sweep["aps_exact_size"][1]
    losses = summarise(trials, "loss").query("score == 'aps'").set_index("method")["temperature"]
    assert losses["squared gap"] < 0.2 < 1 < losses["signed gap"]
    difficulty = pd.read_csv(flow[0] / "data/plots/sets_difficulty_own.csv")
    assert difficulty["aps_confts_size"].iloc[0] < difficulty["aps_confts_size"].iloc[2]
    assert trials.query("experiment != 'difficulty'")["class_gap"].notna().all()


def test_artifacts_repeat_to_the_byte_and_hold_no_id(flow):
    folder, params = flow
    before = contents(folder / "data")
    assert not any(b"SECRET" in content for content in before.values())
    with contextlib.chdir(folder):
        digits.run(params)
        for stage in (classifier, logits, calibrate, evaluate):
            stage.run(params, "digits")
        sets_report.run(params)
    assert contents(folder / "data") == before


def test_the_report_renders(flow, open_page):
    page = open_page(flow[0] / "data/report/sets.html")
    tested = json.loads((flow[0] / "data/evaluate/digits/tested.json").read_text())
    assert tested["reason"] in page.locator("body").inner_text()
    opening = page.locator(".summary").inner_text()
    for line in (flow[0] / "data/report/sets.txt").read_text().splitlines():
        assert line in opening
    assert page.locator("h2").count() == 8
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 4
    assert (
        page.locator("th:text-is('Size')").count()
        == page.locator("th:text-is('Class gap')").or_(page.get_by_text("Their size")).count()
    )
    assert "Untuned LAC gives" in opening
    assert "This file was saved on 20" in opening
    assert "data/" not in page.locator("body").inner_text()
    assert "nan" not in page.locator("body").inner_text().lower().split()
    cut_off = "[...document.querySelectorAll('.table')].some(e => e.scrollWidth > e.clientWidth)"
    assert not page.evaluate(cut_off)


def test_a_run_with_few_rows_and_two_classes_finishes(generate, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values, labels = generate(24, 2)
    np.savez("few.npz", logits=values, labels=labels)
    run_flow(settings(trials=2, runs={"few": {"data": "few.npz", "shifted": "few.npz"}}))
    assert "the target is 90%" in Path("data/report/sets.txt").read_text()


def test_a_run_names_its_classes_and_limits_a_frequent_patient(generate, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values, labels = generate(200, 2)
    _, test = Sample(values, labels, np.arange(200)).split(settings().sets.calibration_share, 0)
    table = pd.DataFrame(values, columns=["a", "b"]).assign(label=labels, weight=0.5)
    table["patient"] = [f"x{row:03}" for row in range(200)]
    pd.concat([table, table.iloc[[test.groups[0]] * 9]]).to_csv("own.csv", index=False)
    run_flow(settings(trials=2, runs={"own": {"data": "own.csv", "classes": ["a", "b"]}}))
    said = Path("data/report/sets.txt").read_text()
    assert "of 2 classes" in said
    assert "9 of 109 test rows come after their patient's first 1," in said


@pytest.mark.parametrize(("name", "own"), [("classifier", []), ("logits", ["sets.runs.${key}"])])
def test_the_stages_that_run_a_network_ignore_alpha(name, own):
    stage = YAML(typ="safe").load(ROOT / "dvc.yaml")["stages"][name]["do"]
    keys = [key for key in stage["params"] if isinstance(key, str) and key.startswith("sets")]
    assert keys == own


@pytest.mark.parametrize("name", ["imagenet", "imagenet_v2", "cifar100"])
def test_the_examples_are_valid_settings(name):
    from torchvision.models import list_models

    runs = settings(ROOT / "examples" / f"{name}.yaml").sets.runs.values()
    assert len(runs) >= 5
    assert {run.model.removeprefix("torchvision/") for run in runs} <= set(list_models())


def test_the_logits_stage_does_not_import_confts():
    code = "import sys, calibrant.tasks.logits; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "calibrant.conformal.sets.sample" in loaded
    assert "calibrant.conformal.sets.confts" not in loaded


def finding_table(n_rows):
    present = np.random.default_rng(0).random((n_rows, 3)) < (0.5, 0.4, 0.3)
    return pd.DataFrame(present.astype(int), columns=NAMES)


def test_the_flow_reports_each_finding(open_page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = finding_table(400)
    noise = np.random.default_rng(1).random((400, 3))
    table = table.join((0.3 * table + 0.7 * noise).add_prefix("prob_"))
    patients = [f"SECRET{row // 2}" for row in range(400)]
    rare = {"prob_<b>Rare": 0.01, "<b>Rare": 0, "patient_id": patients}
    table.assign(**rare).to_csv("own.csv", index=False)
    runs = {"own": {"data": "own.csv", "shifted": "own.csv"}}
    params = settings(trials=3, class_conditional=True, runs=runs)
    with pytest.warns(UserWarning, match="too few calibration rows"):
        run_flow(params)
    assert not any(b"SECRET" in content for content in contents(Path("data")).values())
    page = open_page(Path("data/report/sets.html").resolve())
    opening = page.locator(".summary").inner_text()
    assert "The promise is at most 10% of each finding" in opening
    assert "too rare to be ruled out in any row: <b>Rare" in opening
    shown = page.locator("table").first.locator("td:first-child").all_inner_texts()
    assert shown == [*NAMES, "<b>Rare"]
    assert "nan" not in page.locator("body").inner_text().lower()


def colour_table(n_images):
    """Each finding brightens a colour channel."""
    rng, table = np.random.default_rng(1), finding_table(n_images)
    for number, row in enumerate(table.to_numpy()):
        pixels = rng.integers(100, size=(8, 8, 3)) + 150 * row
        Image.fromarray(pixels.astype(np.uint8)).save(f"{number}.png")
    files = [f"{number}.png" for number in range(n_images)]
    return table.assign(file=files)


def test_a_classifier_is_trained_on_several_labels_and_used_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = colour_table(160)
    table.to_csv("labels.csv", index=False)
    lists = ["|".join(np.array(NAMES)[row]) for row in table[NAMES].to_numpy(bool)]
    table[["file"]].assign(label=lists).to_csv("lists.csv", index=False)
    train = {"epochs": 8, "batch_size": 16, "shift": 0}
    weights = "data/classifier/new/classifier.safetensors"
    runs = {
        "new": {"data": "labels.csv", "model": "small", "resize": {"side": 8}, "train": train},
        "again": {"data": "lists.csv", "model": "small", "weights": weights},
    }
    run_flow(settings(trials=2, alpha=0.2, runs=runs))
    new, again = (read_sample(Path("data/logits", name, "logits.npz")) for name in runs)
    assert ((new.logits > 0) == new.labels).mean() > 0.95
    assert (new.classes, again.classes) == (NAMES, sorted(NAMES))
    np.testing.assert_allclose(again.logits[:, [0, 2, 1]], new.logits, atol=1e-4)
    np.testing.assert_array_equal(again.labels[:, [0, 2, 1]], new.labels)


def test_an_image_tables_other_columns_are_not_findings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    colour_table(5).assign(age=61).to_csv("labels.csv", index=False)
    with pytest.raises(InputError, match=r"column 'age'.*the run's `classes`"):
        read_examples(Path("labels.csv"))
    assert read_examples(Path("labels.csv"), 0, NAMES)[1].labels.shape == (5, 3)
    assert finding_outputs(NAMES, None, 3).tolist() == [0, 1, 2]
    assert finding_outputs(NAMES, ["mass", "edema", "hernia", "effusion"], 4).tolist() == [3, 0, 2]
