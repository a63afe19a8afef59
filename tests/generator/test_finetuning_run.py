"""Whole runs of fine-tuning: what they learn and save, stopped, resumed and in two processes."""

import json
import pickle
import signal
import subprocess
import sys
from dataclasses import replace
from itertools import count

import pytest
import torch
import transformers
from PIL import Image

from calibrant.errors import InputError
from calibrant.models.sampling.settings import Sampling
from calibrant.models.training import checkpoints
from calibrant.models.training.loop import Trainer
from calibrant.models.vit_gpt2.finetuning import Learner, finetune
from calibrant.models.vit_gpt2.generator import ReportGenerator
from calibrant.models.vit_gpt2.network import Network
from calibrant.models.vit_gpt2.settings import NewEncoder, split_patients

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def train(studies, recipe, folder, device="cpu", precision="float32", processes=1):
    return finetune(studies, recipe, folder / "out", folder / "store", device, precision, processes)


def contents(folder):
    return {path.name: path.read_bytes() for path in (folder / "out").iterdir()}


@pytest.fixture
def steps(monkeypatch):
    """Checkpoint after every step, count steps, and stop in place of step `stop_at`."""
    monkeypatch.setattr(checkpoints, "SHORTEST_INTERVAL", 0)
    monkeypatch.setattr(checkpoints, "TIME_SHARE", float("inf"))
    step, state = Trainer.step, {"taken": 0, "stop_at": None}

    def counted(*arguments):
        if state["taken"] == state["stop_at"]:
            state["stop_at"] = None
            raise KeyboardInterrupt
        state["taken"] += 1
        return step(*arguments)

    monkeypatch.setattr(Trainer, "step", counted)
    return state


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_it_learns_to_read_unseen_images_and_to_stop(spots, recipe, tmp_path, device, precision):
    train(spots, replace(recipe, epochs=16), tmp_path, device, precision)
    _, unseen = split_patients(spots.patients, recipe.validation_share, recipe.seed)
    generator = ReportGenerator.from_pretrained(tmp_path / "out", device, precision)
    reports = generator.sample(spots.images[unseen], 1, temperature=0)
    assert reports == [[spots.reports[row]] for row in unseen]
    assert not list((tmp_path / "store").iterdir())


@pytest.mark.parametrize("start", ["recipe", "pretrained"])
def test_transformers_alone_can_use_the_folder(spots, tmp_path, request, start):
    train(spots, request.getfixturevalue(start), tmp_path)
    folder, picture = tmp_path / "out", Image.fromarray(spots.images[0]).convert("RGB")
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder)
    inputs = transformers.AutoImageProcessor.from_pretrained(folder)(picture, return_tensors="pt")
    tokens = model.generate(**inputs, max_length=13)[0]
    text = transformers.AutoTokenizer.from_pretrained(folder).decode(
        tokens, skip_special_tokens=True
    )
    generator = ReportGenerator.from_pretrained(folder, "cpu", "float32")
    assert generator.sample(picture, 1, 12, temperature=0) == [[text]]
    assert {path.suffix for path in folder.iterdir()} <= {".json", ".safetensors", ".txt"}
    assert len({path.stat().st_mode for path in folder.iterdir()}) == 1
    assert not any(str(tmp_path.parent).encode() in data for data in contents(tmp_path).values())


@pytest.mark.parametrize("kind", ["deit", "beit", "dinov2"])
def test_relatives_of_vit_can_encode(spots, recipe, tmp_path, kind):
    shape = {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.AutoConfig.for_model(
        kind, hidden_size=16, image_size=16, patch_size=8, **shape
    )
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path / kind)
    train(spots, replace(recipe, encoder=str(tmp_path / kind), epochs=1), tmp_path)
    with torch.no_grad():
        expected = Network.load(tmp_path / "out").encode([spots.images[0, :, :, None]]).mean(1)
    generator = ReportGenerator.from_pretrained(tmp_path / "out", "cpu", "float32")
    [result] = generator.generate([spots.images[0]], Sampling(2, 3))
    assert result.embedding == pytest.approx(expected[0].numpy(), abs=1e-4)


def test_the_best_epoch_is_kept_and_not_the_last(spots, pretrained, tmp_path):
    training, validation = split_patients(spots.patients, pretrained.validation_share, 0)
    reports = [text if row in training else "zzzzzzzz" for row, text in enumerate(spots.reports)]
    studies, recipe = replace(spots, reports=reports), replace(pretrained, epochs=8)
    summary = train(studies, recipe, tmp_path)
    losses = summary["validation_losses"]
    assert losses[summary["best_epoch"] - 1] == min(losses) < losses[-1] - 0.01
    saved = Network.load(tmp_path / "out")
    learner = Learner(saved, studies, recipe, torch.float32, tmp_path)
    assert learner.validate(validation) == pytest.approx(min(losses), abs=1e-5)


@pytest.mark.parametrize(
    ("start", "frozen", "stop_at"),
    [("recipe", False, 3), ("pretrained", False, 10), ("pretrained", True, 7)],
)
def test_a_stopped_run_resumes_to_the_same_bytes(
    spots, tmp_path, request, steps, start, frozen, stop_at
):
    recipe = replace(request.getfixturevalue(start), freeze_encoder=frozen)
    expected = train(spots, recipe, tmp_path / "unbroken")
    total = steps["taken"]
    steps.update(taken=0, stop_at=stop_at)
    with pytest.raises(KeyboardInterrupt):
        train(spots, recipe, tmp_path)
    assert train(spots, recipe, tmp_path) == expected
    assert steps["taken"] == total
    assert contents(tmp_path) == contents(tmp_path / "unbroken")


@pytest.mark.parametrize("changed", ["report", "image", "setting", "version"])
def test_a_checkpoint_of_another_run_is_not_used(spots, recipe, tmp_path, steps, changed):
    steps["stop_at"] = 4
    with pytest.raises(KeyboardInterrupt):
        train(spots, recipe, tmp_path)
    images, reports = spots.images.copy(), list(spots.reports)
    images[-1, 0, 0] += changed == "image"
    reports[-1] += "!" * (changed == "report")
    recipe = replace(recipe, weight_decay=0.1 * (changed == "setting"))
    recipe = replace(recipe, version=1 + (changed == "version"))
    train(replace(spots, images=images, reports=reports), recipe, tmp_path)
    assert steps["taken"] == 4 + 15


def test_a_failed_write_keeps_the_last_checkpoint(spots, recipe, tmp_path, steps, monkeypatch):
    train(spots, recipe, tmp_path / "unbroken")
    save, calls = checkpoints.save_file, count(1)

    def fill_the_disk(tensors, path, metadata):
        save(tensors, path, metadata)
        if next(calls) == 8:
            path.write_bytes(path.read_bytes()[:1000])
            raise checkpoints.SafetensorError("No space left on device")

    monkeypatch.setattr(checkpoints, "save_file", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        train(spots, recipe, tmp_path)
    train(spots, recipe, tmp_path)
    assert steps["taken"] == 15 + 15 + 1
    assert contents(tmp_path) == contents(tmp_path / "unbroken")


KILLED_WHILE_SAVING = """
import itertools, os, pathlib, pickle, sys
from calibrant.models.training import checkpoints
from calibrant.models.vit_gpt2 import finetuning as run
checkpoints.SHORTEST_INTERVAL, checkpoints.TIME_SHARE = 0, float("inf")
calls = itertools.count(1)
os.fsync = lambda _: next(calls) == 12 and os.kill(os.getpid(), 9)
run.finetune(*pickle.load(sys.stdin.buffer), "cpu", "float32")
"""


def test_after_kill_9_the_result_is_the_same(spots, pretrained, tmp_path, steps):
    arguments = pickle.dumps((spots, pretrained, tmp_path / "out", tmp_path / "store"))
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING], input=arguments)
    assert killed.returncode == -signal.SIGKILL
    train(spots, pretrained, tmp_path)
    assert steps["taken"] == 6
    train(spots, pretrained, tmp_path / "unbroken")
    assert contents(tmp_path) == contents(tmp_path / "unbroken")


two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="fewer than two GPUs")


@pytest.mark.parametrize(
    ("device", "frozen"),
    [
        ("cpu", False),
        pytest.param("cpu", True, marks=pytest.mark.slow),
        pytest.param("cuda", False, marks=two_gpus),
    ],
)
def test_two_processes_learn_what_one_does(spots, recipe, tmp_path, device, frozen):
    recipe = replace(recipe, batch_size=7, epochs=2, freeze_encoder=frozen)
    one = train(spots, recipe, tmp_path / "one", device)
    two = train(spots, recipe, tmp_path / "two", device, processes=2)
    for losses in ("training_losses", "validation_losses"):
        assert two[losses] == pytest.approx(one[losses], abs=1e-3)
    assert contents(tmp_path / "two").keys() == contents(tmp_path / "one").keys()


def test_bad_input_is_explained(spots, recipe, pretrained, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert"}))
    cases = {
        "at least 2 patients": (replace(spots, patients=["p"] * 96), recipe),
        r"patch_size \(5\) must divide": (spots, replace(recipe, encoder=NewEncoder(32, 1, 2, 5))),
        "finetune.decoder is a bert": (spots, replace(pretrained, decoder=str(tmp_path))),
        "diverged": (spots, replace(recipe, learning_rate=1e30)),
    }
    for cause, arguments in cases.items():
        with pytest.raises(InputError, match=cause):
            train(*arguments, tmp_path / "run")
        assert not (tmp_path / "run/out").exists()
