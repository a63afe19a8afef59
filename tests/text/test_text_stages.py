"""The labeler, label and nli stages, in a workspace of generated studies."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from calibrant.alignment.entailment import Comparing
from calibrant.conditions import CONDITIONS, POSITIVE
from calibrant.errors import InputError
from calibrant.io.artifacts import read_parquet, write_parquet
from calibrant.models.labeler import Labeler
from calibrant.models.nli import NliModel
from calibrant.models.text.batches import TextRunner
from calibrant.tasks import label, labeler, networks, nli
from calibrant.tasks.settings.text import LabelerSettings

SAMPLES, REST = Path("data/generate/samples.parquet"), Path("data/holdout/rest.parquet")
TRAIN = {"weights": "train", "checkpoint": None, "base": "scratch"}
SCHEDULE = {"epochs": 1, "learning_rate": None, "references": "auto"}
CHECK = Labeler.check


def studies(texts, labelled=True):
    table = pd.DataFrame({"study_id": [f"{n:04}" for n in range(len(texts))], "report": texts})
    classes = {name: np.zeros(len(texts), np.int8) for name in CONDITIONS}
    classes["Edema"] = table["report"].str.contains("edema").astype(np.int8)
    return table.assign(labelled=labelled, **classes)


def write_studies(references, samples):
    rest, size = studies(references), len(samples[0])
    write_parquet(rest, REST)
    rows = {
        "study_id": np.repeat(rest["study_id"][: len(samples)].to_numpy(), size),
        "sample": np.tile(np.arange(size), len(samples)),
        "text": [text for study in samples for text in study],
    }
    write_parquet(pd.DataFrame(rows), SAMPLES)


def outputs():
    folders = [Path("data", name) for name in ("labeler", "label", "nli", "metrics")]
    return {path: path.read_bytes() for folder in folders for path in folder.glob("*")}


def run_all(params):
    for stage in (labeler, label, nli):
        stage.run(params)
    return outputs()


@pytest.fixture
def params(tmp_path, monkeypatch, nli_folder, chexbert, bert_folder, reports):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(networks._TEXTS_IN_A_SHARD, "cpu", 32)
    monkeypatch.setattr(Labeler, "check", lambda labeler: None)  # these weights are random
    chexbert(tmp_path / "chexbert.pth")
    write_parquet(studies(reports(30, seed=5)), labeler.TRAINING)
    write_studies(reports(12, seed=6), np.reshape(reports(30), (10, 3)).tolist())
    return SimpleNamespace(
        seed=0,
        answers=False,
        compute=SimpleNamespace(device="cpu", precision="float32", ray=None),
        labeler=LabelerSettings(
            weights="chexbert", checkpoint="chexbert.pth", base=str(bert_folder), **SCHEDULE
        ),
        nli_model=str(nli_folder()),
    )


@pytest.fixture
def scored(monkeypatch):
    """Every text and pair that reaches a network."""
    inputs, call = [], TextRunner.__call__
    monkeypatch.setattr(TextRunner, "__call__", lambda run, x: inputs.extend(x) or call(run, x))
    return inputs


def test_the_stages_write_what_the_models_give(params, reports):
    long = " ".join(reports(100, seed=1))
    references = ["edema", long, "no\neffusion", "an unsampled study"]
    samples = [["left edema", "", "left  edema"], ["normal"] * 3, [long, "normal", "left edema"]]
    write_studies(references, samples)
    run_all(params)

    model = Labeler.load("data/labeler", "chexbert.pth", "cpu", "float32")
    labels = read_parquet(Path("data/label/samples.parquet"))
    assert (
        labels[["study_id", "sample"]].values.tolist()
        == read_parquet(SAMPLES).values[:, :2].tolist()
    )
    assert (labels[list(CONDITIONS)] == model.label(np.ravel(samples)).classes).all(axis=None)
    labels = read_parquet(Path("data/label/references.parquet")).set_index("study_id")
    assert labels.index.tolist() == ["0000", "0001", "0002"]
    assert (labels == model.label(references[:3]).classes).all(axis=None)
    logits = np.stack(read_parquet(Path("data/nli/logits.parquet"))["logits"]).reshape(3, 3, 3, 3)
    model = NliModel.load(params.nli_model, "cpu", "float32")
    np.testing.assert_allclose(logits, [model.compare(texts) for texts in samples], atol=1e-4)
    assert json.loads(Path("data/metrics/label.json").read_text())["cut_texts"] == 2
    assert json.loads(Path("data/metrics/nli.json").read_text())["cut_pairs"] == 4


def test_agreement_counts_only_studies_in_the_label_table(params):
    labeler.run(params)
    rest = read_parquet(REST)
    found = Labeler.load("data/labeler", "chexbert.pth", "cpu", "float32").label(rest["report"])
    rest[list(CONDITIONS)] = found.classes
    rest.loc[8:, "labelled"] = False
    rest.loc[8:, list(CONDITIONS)] = POSITIVE
    write_parquet(rest, REST)
    label.run(params)
    metrics = json.loads(Path("data/metrics/label.json").read_text())
    assert (metrics["weights"], metrics["held_out_studies"]) == ("chexbert", 8)
    assert {score["f1"] for score in metrics["agreement"].values()} - {None} == {1.0}

    write_parquet(rest.assign(labelled=False), REST)
    label.run(params)
    metrics = json.loads(Path("data/metrics/label.json").read_text())
    assert metrics["agreement"] == {} and metrics["unchecked"] == list(CONDITIONS)


def test_a_labeler_that_misreads_stops_the_stage_unless_people_judge_the_drafts(
    params, monkeypatch
):
    monkeypatch.setattr(Labeler, "check", CHECK)
    labeler.run(params)
    with pytest.raises(InputError, match="misreads plain sentences"):
        label.run(params)
    assert not Path("data/label").exists()
    write_parquet(
        read_parquet(REST, ["study_id"]).assign(aligned=True), SAMPLES.with_name("verdicts.parquet")
    )
    label.run(params)
    assert Path("data/label/samples.parquet").exists()


@pytest.mark.parametrize(("setting", "count"), [("auto", 3), ("table", 8), ("labeler", 0)])
def test_references_have_peoples_labels_where_there_are_any(params, setting, count):
    params.labeler = params.labeler.model_copy(update={"references": setting})
    rest = read_parquet(REST)
    write_parquet(rest.assign(labelled=rest.index < 8, by_people=rest.index < 3), REST)
    labeler.run(params)
    label.run(params)
    model = Labeler.load("data/labeler", "chexbert.pth", "cpu", "float32")
    read, table = model.label(rest["report"]).classes, rest[list(CONDITIONS)].to_numpy()
    written = read_parquet(Path("data/label/references.parquet"), CONDITIONS).to_numpy()
    assert (read != table).any(1).all()
    np.testing.assert_array_equal(written, [*table[:count], *read[count:10]])
    metrics = json.loads(Path("data/metrics/label.json").read_text())
    assert (metrics["references_by_people"], metrics["references"]) == (count, 10)


def test_agreement_is_on_the_labelled_section_and_references_are_read_whole(params, reports):
    labeler.run(params)
    model = Labeler.load("data/labeler", "chexbert.pth", "cpu", "float32")
    rest = read_parquet(REST).assign(labelled_section=["", *reports(11, seed=7)])
    described = [rest["report"][0], *rest["labelled_section"][1:]]
    rest[list(CONDITIONS)] = model.label(described).classes
    write_parquet(rest, REST)
    label.run(params)
    metrics = json.loads(Path("data/metrics/label.json").read_text())
    assert {score["f1"] for score in metrics["agreement"].values()} - {None} == {1.0}
    written = read_parquet(Path("data/label/references.parquet"), CONDITIONS)
    assert (written == model.label(rest["report"][:10]).classes).all(axis=None)
    assert (written != rest[list(CONDITIONS)][:10]).any(axis=None)


def test_training_reads_the_labelled_section_alone(params):
    params.labeler = LabelerSettings(**TRAIN, **SCHEDULE)
    labeler.run(params)
    before, table = outputs(), read_parquet(labeler.TRAINING)
    longer = table.assign(labelled_section=table["report"], report="zebra. " + table["report"])
    write_parquet(longer, labeler.TRAINING)
    labeler.run(params)
    assert outputs() == before


def test_equal_texts_and_pairs_are_scored_once_across_the_cohort(params, scored):
    write_studies(["edema", "left"] * 50, [["edema", "no edema", "no\nedema"]] * 100)
    run_all(params)
    assert scored == ["edema", "left", "no edema", ("edema", "no edema"), ("no edema", "edema")]


def test_one_study_more_in_a_hundred_is_all_that_is_computed(params, reports, scored):
    texts = np.reshape(reports(303), (101, 3)).tolist()
    references, samples = [row[0] for row in texts], [row[1:] for row in texts]
    write_studies(references[1:], samples[1:])
    run_all(params)
    scored.clear()
    write_studies(references, samples)
    run_all(params)
    assert scored == [*texts[0], tuple(samples[0]), tuple(samples[0][::-1])]


@pytest.mark.parametrize("change", ["precision", "weights"])
def test_stored_results_are_not_used_for_other_settings(
    params, scored, chexbert, nli_folder, change
):
    run_all(params)
    count = len(scored)
    if change == "precision":
        params.compute.precision = "bfloat16"
    else:
        chexbert(Path("chexbert.pth"), seed=2)
        params.nli_model = str(nli_folder("deberta"))
    run_all(params)
    assert len(scored) == 2 * count


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_an_interrupted_run_ends_with_the_bytes_of_an_unbroken_one(params, monkeypatch, precision):
    params.labeler, params.compute.precision = LabelerSettings(**TRAIN, **SCHEDULE), precision
    unbroken = run_all(params)
    shutil.rmtree("data/.store")
    call, shards = TextRunner.__call__, []

    def every_other_shard(run, inputs):
        shards.append(None)
        if len(shards) in (2, 5):
            raise KeyboardInterrupt
        return call(run, inputs)

    monkeypatch.setattr(TextRunner, "__call__", every_other_shard)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            run_all(params)
    assert run_all(params) == unbroken
    assert len(shards) == 2 + 2 + 2


def test_training_reads_the_labelled_training_studies_alone(params, reports):
    params.labeler = LabelerSettings(**TRAIN, **SCHEDULE)
    labeler.run(params)
    before = outputs()
    unlabelled = studies(["zebra zebra"], labelled=False)
    write_parquet(pd.concat([read_parquet(labeler.TRAINING), unlabelled]), labeler.TRAINING)
    REST.unlink()
    labeler.run(params)
    assert outputs() == before


def test_a_cohort_without_labels_is_an_error_and_no_reason_to_swap_weights(params):
    params.labeler = LabelerSettings(**TRAIN, **SCHEDULE)
    write_parquet(studies(["edema"], labelled=False), labeler.TRAINING)
    with pytest.raises(InputError, match=r"label table.*labeler.weights to chexbert"):
        labeler.run(params)
    assert not outputs()


def test_a_checkpoint_is_never_ignored():
    with pytest.raises(ValueError, match="weights is train"):
        LabelerSettings(**{**TRAIN, "checkpoint": "chexbert.pth"}, **SCHEDULE)


@pytest.mark.slow
def test_ray_writes_the_bytes_of_a_local_run_though_a_worker_is_killed(
    params, tmp_path, monkeypatch
):
    pytest.importorskip("ray")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_AUTH_TOKEN", "test-" + "0" * 32)
    params.compute.precision = "auto"
    local, killed = run_all(params), tmp_path / "killed"
    shutil.rmtree("data/.store")

    @dataclass(frozen=True)
    class Mortal(Comparing):
        def load(self):
            work = Comparing.load(self)

            def dying_once(pairs):
                if len(pairs) < 32 and not killed.exists():
                    killed.touch()
                    os.kill(os.getpid(), 9)
                return work(pairs)

            return dying_once

    monkeypatch.setattr("calibrant.alignment.entailment.Comparing", Mortal)
    params.compute.ray = "local"
    assert run_all(params) == local
    assert killed.exists()


@pytest.mark.parametrize(("page", "result"), [("labeler.md", "findings"), ("nli.md", "logits")])
def test_the_manuals_example_runs(params, page, result):
    params.labeler = LabelerSettings(**TRAIN, **SCHEDULE)
    labeler.run(params)
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    example, names = text.split("```python\n")[1].split("```")[0], {}
    exec(example.replace("cross-encoder/nli-deberta-v3-xsmall", params.nli_model), names)
    assert result in names
