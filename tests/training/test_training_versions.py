"""Only a raised TRAINING_VERSION retrains, so a change to training must come with one.

If a test here fails, training has changed: raise the stage's TRAINING_VERSION, and record the new
outputs under the new number. Never edit the outputs of a number that has been released. Another
version of transformers may draw other starting weights, and fail the generator's test by itself.

The tolerance allows for rounding on other CPUs. Nothing uses dropout, whose draws differ by CPU.
"""

from dataclasses import replace

import numpy as np
import pytest
import torch

from calibrant.conditions import CONDITIONS, NEGATIVE, POSITIVE
from calibrant.models.classifier.network import Resize
from calibrant.models.classifier.sources import load_classifier
from calibrant.models.classifier.training import Schedule, train
from calibrant.models.labeler import Labeler
from calibrant.models.labeler.training import LabelerTraining, train_labeler
from calibrant.models.vit_gpt2.finetuning import finetune
from calibrant.models.vit_gpt2.settings import Finetuning, NewDecoder, NewEncoder, Studies
from calibrant.tasks import classifier as classifier_stage
from calibrant.tasks import finetune as finetune_stage
from calibrant.tasks import labeler as labeler_stage

CPU = torch.device("cpu"), torch.float32
IMAGES = np.random.default_rng(0).integers(256, size=(24, 16, 16, 3), dtype=np.uint8)
REPORTS = ["Mild edema. Stable.", "No edema.", "Stable."]


def generator_losses(folder):
    studies = Studies(IMAGES[..., 0], REPORTS * 8, [f"p{row // 2}" for row in range(24)])
    halves = NewEncoder(32, 1, 2, 8), NewDecoder(32, 1, 2, 300)
    settings = Finetuning(*halves, epochs=2, learning_rate=5e-3, warmup=0.4, weight_decay=1.0)
    summary = finetune(studies, settings, folder / "out", folder / "store", "cpu", "float32")
    return summary["training_losses"] + summary["validation_losses"]


def labeler_logits(folder):
    classes, edema = np.zeros((3, len(CONDITIONS)), np.int8), CONDITIONS.index("Edema")
    classes[:2, edema] = POSITIVE, NEGATIVE
    trained = train_labeler(REPORTS, classes, LabelerTraining(None, 1), *CPU, folder)
    return Labeler(*trained, *CPU).score(REPORTS[0])[0][0, edema]


def classifier_logits(folder):
    start = replace(load_classifier("small", resize=Resize(8)), classes=["a", "b"])
    trained = train(
        start, IMAGES, np.arange(24) % 2, Schedule(3, 8, 0.03, 1, True, 0), *CPU, folder
    )
    return trained.logits(IMAGES[:2], *CPU)[0].ravel()


@pytest.mark.parametrize(
    ("stage", "outputs", "by_version"),
    [
        (finetune_stage, generator_losses, {1: [4.794, 3.4981, 3.6978, 3.2883]}),
        (labeler_stage, labeler_logits, {1: [-0.0762, 4.8912, -0.0817, -2.0065]}),
        (classifier_stage, classifier_logits, {1: [0.0498, -0.0941, 0.0341, -0.153]}),
    ],
    ids=["finetune", "labeler", "classifier"],
)
def test_training_changes_only_with_its_version(stage, outputs, by_version, tmp_path):
    assert max(by_version) == stage.TRAINING_VERSION
    assert list(outputs(tmp_path)) == pytest.approx(by_version[stage.TRAINING_VERSION], abs=1e-3)
