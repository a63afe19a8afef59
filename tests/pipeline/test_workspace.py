"""Making, checking, mending and upgrading a workspace."""

import re

import pytest

from calibrant.tasks.settings.file import load_params
from calibrant.workspace import history

from .driver import Workspace, init


def test_init_commits_a_workspace_with_telemetry_off(env, tmp_path):
    workspace = init(tmp_path / "new", env, "--profile", "paper")
    assert workspace.git("status", "--porcelain") == ""
    assert "analytics = false" in workspace.git("show", "HEAD:.dvc/config").lower()
    assert "remote" not in workspace.git("show", "HEAD:.dvc/config")
    params = load_params(workspace / "params.yaml")
    assert (params.finetune.decoder, params.generate.n_samples) == ("openai-community/gpt2", 10)


@pytest.mark.parametrize(
    ("arguments", "encoder"),
    [([], "facebook/dinov2-small"), (["--profile", "full"], "google/vit-base-patch16-224-in21k")],
)
def test_a_real_cohort_gets_pretrained_models_and_a_criterion_fit_for_release(
    env, manifest, tmp_path, arguments, encoder
):
    params = load_params(
        init(tmp_path / "new", env, "--cohort", manifest, *arguments) / "params.yaml"
    )
    assert params.finetune.encoder == encoder and params.ingest.image_size == 224
    assert params.criterion.miss_no_pathology and params.criterion.invent_no_pathology


def test_init_refuses_before_it_writes(env, tmp_path):
    outside = Workspace(tmp_path, env)
    assert "holds no cohort" in outside.calibrant("init", "new", "--cohort", ".", fails=True).text
    assert "not in a workspace" in outside.calibrant("run", fails=True).text
    (tmp_path / "params.yaml").write_text("mine: 1")
    assert "params.yaml of its own" in outside.calibrant("init", ".", fails=True).text
    assert [file.name for file in tmp_path.iterdir()] == ["params.yaml"]
    (tmp_path / "project/data/features").mkdir(parents=True)
    assert "data/features of its own" in outside.calibrant("init", "project", fails=True).text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"nli.model": "no/such/folder"}, "nli.model: The model no/such/folder is not on this"),
        ({"labeler.weights": "chexbert"}, "labeler.base: .* give its path"),
        (
            {"generate.samples": "absent.csv", "holdout.no_patient_seen": True},
            "generate.samples is absent.csv, which does not",
        ),
        (
            {"finetune.generator": "data/finetune", "holdout.no_patient_seen": True},
            "which a stage deletes when it runs",
        ),
        ({"select.alpha": 0.001}, "Too few patients for select.alpha"),
        ({"holdout.training_share": 0}, "Fine-tuning needs two patients"),
        ({"compute.device": "cuda", "seed": 1}, "torch finds no GPU"),
        ({"sets.runs.digits.data": "absent"}, "sets flow can't run: absent does not exist"),
    ],
)
def test_check_names_what_would_fail(finished, tmp_path, settings, message):
    finished.env |= {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""}
    finished.set(settings)
    assert re.search(message, finished.calibrant("check", fails=True).text)


def test_files_that_a_crash_cut_short_are_mended(finished):
    before, record = finished.outputs(), finished / "dvc.lock"
    text = record.read_text()
    record.write_text(text[: text.index("md5:", len(text) // 2) + 2])
    (finished / ".dvc/tmp/rwlock").write_text('{"read": {')
    entries = list((finished / ".dvc/cache/runs").glob("*/*/*"))
    for entry in entries:
        entry.with_name(".half.tmp").write_text("cmd: python\n")
    next(entry for entry in entries if "tasks sets_report" in entry.read_text()).unlink()
    outcome = finished.run("sets")
    assert "dvc.lock is damaged" in outcome.text
    assert outcome.ran == {"sets_report"}
    assert finished.outputs().items() < before.items()


@pytest.mark.slow
def test_an_upgrade_brings_the_new_graph_and_keeps_the_users_params(logits_workspace, tmp_path):
    workspace = logits_workspace()
    workspace.set({"sets.alpha": 0.25})
    with (workspace / "dvc.yaml").open("a") as graph:
        graph.write("# a note of my own\n")
    package = workspace.use_own_package(tmp_path / "upgraded")
    for file, old, new in [
        ("templates/graph.yaml", "- sets.alpha\n", "- sets.alpha\n        - sets.novelty\n"),
        ("templates/demo.yaml", "\nsets:\n", "\nsets:\n  novelty: 3\n"),
        (
            "tasks/settings/sets.py",
            "class SetsSettings(Group):\n",
            "class SetsSettings(Group):\n    novelty: int\n",
        ),
    ]:
        assert old in (package / file).read_text()
        (package / file).write_text((package / file).read_text().replace(old, new))

    assert "`calibrant init .`" in workspace.dvc("repro", fails=True).text
    assert "sets.novelty" in workspace.run("sets").text
    assert "sets.novelty: 3" in (workspace / "dvc.lock").read_text()
    params = (workspace / "params.yaml").read_text()
    assert "alpha: 0.25" in params
    assert "digits" not in re.sub("#.*", "", params)
    (kept,) = workspace.path.glob("dvc.yaml.*.edited")
    assert "a note of my own" in kept.read_text()


@pytest.mark.parametrize("detached", [False, True])
def test_a_commit_leaves_the_users_work_alone(env, tmp_path, monkeypatch, detached):
    repository = Workspace(tmp_path, env)
    repository.git("init", "--quiet")
    (tmp_path / "edited").write_text("old")
    start = repository.commit()
    if detached:
        repository.git("checkout", "--quiet", "--detach")
    for name in ("edited", "staged", "dvc.lock"):
        (tmp_path / name).write_text("new")
    repository.git("add", "staged")
    monkeypatch.chdir(tmp_path)

    history.commit(["dvc.lock"], "Record")
    history.commit(["dvc.lock"], "Record nothing new")

    branch = history.SIDE_BRANCH if detached else "HEAD"
    assert repository.git("diff", "--name-only", start, branch) == "dvc.lock\n"
    assert repository.git("log", "--format=%s", f"{start}..{branch}") == "Record\n"
    left = " M edited\nA  staged\n" + "?? dvc.lock\n" * detached
    assert repository.git("status", "--porcelain") == left
