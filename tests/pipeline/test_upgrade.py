"""A workspace that an earlier calibrant made keeps its trained models, or refuses to go on."""

import filecmp
import io
import os
import shutil
import subprocess
import tarfile

import numpy as np
import pytest

from calibrant import PredictionSets
from calibrant.classification.npz import read_sample
from calibrant.io.code import PACKAGE

from .driver import ROOT, init

pytestmark = pytest.mark.slow

FIRST, SECOND = "09a3554", "1112802"
SMALL = {
    "compute.precision": "float32",
    "demo.patients": 60,
    "finetune.epochs": 1,
    "labeler.epochs": 1,
    "sets.runs.digits.train.epochs": 1,
}
KEPT = "To train anew, delete kept/{}.dvc"
only_from_the_first = pytest.mark.parametrize("made", [FIRST], indirect=True)


@pytest.fixture(scope="module")
def made(request, env, tmp_path_factory):
    """By that commit's own code, which today's then replaces, as `pip install -U` would."""
    folder = tmp_path_factory.mktemp("earlier")
    archive = subprocess.run(["git", "archive", request.param], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"git lacks commit {request.param}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder / "code", filter="data")
    then = env | {"PYTHONPATH": f"{folder / 'code'}{os.pathsep}{env['PYTHONPATH']}"}
    then["CONNECTIONS"] = str(folder / "connections")  # Other tests vouch for today's code alone.
    workspace = init(folder / "workspace", then, "--remote", folder / "remote")
    assert (workspace / "calibrant").resolve().is_relative_to(folder / "code")
    workspace.set(SMALL)
    workspace.dvc("repro", "finetune", "labeler", "calibrate@digits")
    workspace.dvc("push", "demo", "ingest", "holdout", "finetune")
    workspace.commit()
    shutil.rmtree(folder / "code/calibrant")
    (folder / "code/calibrant").symlink_to(PACKAGE)
    workspace.env = dict(env)
    return workspace, request.param


@pytest.fixture
def old(made, tmp_path):
    return made[0].copy(tmp_path / "workspace")


@pytest.mark.parametrize("made", [FIRST, SECOND], indirect=True)
def test_an_upgrade_keeps_the_models_and_the_saved_sets(made, old):
    before = old.outputs()
    assert not old.dvc("repro", "finetune", fails=True).ran  # It misses the old source files.
    stage = old.call("python", "-m", "calibrant.tasks", "finetune", fails=True)
    assert "`calibrant init .`" in stage.text
    old.calibrant("init", ".")
    assert not (old / "calibrant").is_symlink()
    assert PredictionSets.load(old / "data/calibrate/digits.json").alpha == 0.1

    printed = old.dvc("repro", "finetune", "labeler", "logits@digits").text
    after, current_labeler = old.outputs(), made[1] == SECOND
    assert KEPT.format("finetune") in printed and KEPT.format("classifier_digits") in printed
    assert (KEPT.format("labeler") in printed) == current_labeler
    assert (after["data/labeler"] == before["data/labeler"]) == current_labeler
    assert after["data/finetune"] == before["data/finetune"]
    then, now = (side / "data/logits/digits" for side in (made[0], old))
    assert filecmp.cmp(*(side / "classifier.safetensors" for side in (then, now)), shallow=False)
    for name in ("logits.npz", "shifted.npz"):  # Their bytes differ, by the format's number.
        np.testing.assert_equal(vars(read_sample(now / name)), vars(read_sample(then / name)))
    assert not old.dvc("repro", "finetune", "labeler", "logits@digits").ran


@only_from_the_first
def test_a_teammate_takes_the_generator_from_the_remote_or_is_refused(old, tmp_path):
    teammate = old.clone(tmp_path / "clone")
    teammate.calibrant("init", ".")
    teammate.dvc("remote", "modify", "--local", "calibrant", "url", tmp_path / "unmounted")
    assert "delete kept/finetune.dvc" in teammate.dvc("repro", "finetune", fails=True).text
    (teammate / ".dvc/config.local").unlink()
    assert KEPT.format("finetune") in teammate.dvc("repro", "finetune").text
    assert teammate.outputs()["data/finetune"] == old.outputs()["data/finetune"]


@only_from_the_first
def test_the_kept_generator_stands_only_for_what_it_was_trained_on(old):
    shutil.rmtree(old / ".dvc/cache")  # The workspace's copy is enough.
    old.dvc("remote", "remove", "calibrant")
    old.calibrant("init", ".")
    old.set({"holdout.training_share": 0.3})
    assert "who are now held out" in old.dvc("repro", "finetune", fails=True).text
    old.set({"holdout.training_share": 0.6})
    assert KEPT.format("finetune") in old.dvc("repro", "finetune").text
    old.set({"holdout.training_share": 0.7})
    assert "fine-tuning: kept epoch" in old.dvc("repro", "finetune").text
