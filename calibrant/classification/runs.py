"""From a run's images to its logits, training the classifier first if the run asks for that."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from calibrant.classification.examples import (
    Examples,
    finding_outputs,
    output_columns,
    sorted_classes,
)
from calibrant.conformal.sets.sample import Sample
from calibrant.errors import InputError
from calibrant.models.classifier.network import Classifier
from calibrant.models.classifier.training import Schedule, train
from calibrant.progress import log


def fit_classifier(
    classifier: Classifier,
    training: Examples,
    held_out: Examples,
    schedule: Schedule,
    device: torch.device,
    dtype: torch.dtype,
    store: Path,
) -> Classifier:
    """Train on `training`. Only the names of the held-out classes are used."""
    if len(np.unique(training.labels, axis=0)) < 2:
        raise InputError(f"Training needs two classes or more; it has {len(training)} images.")
    if training.findings:
        classes, labels = training.findings, training.labels
    else:
        classes = sorted_classes(np.concatenate([training.labels, held_out.labels]))
        labels = output_columns(training.labels, classes, len(classes))
    named = replace(classifier, classes=classes)
    return train(named, training.images, labels, schedule, device, dtype, store)


def classify(
    classifier: Classifier, examples: Examples, device: torch.device, dtype: torch.dtype
) -> tuple[Sample, dict[str, int]]:
    """The logits of the images that can be read and weren't trained on, and what was left out."""
    if not classifier.trained:
        raise InputError("The model has untrained layers: give the run `weights`, or `train`.")
    classes, n_outputs = classifier.classes, classifier.count_outputs()
    outputs: np.ndarray | slice = slice(None)
    if examples.findings:
        outputs = finding_outputs(examples.findings, classes, n_outputs)
        classes, labels = examples.findings, examples.labels
        if unlabelled := n_outputs - len(classes):
            log.warning("%d of the model's outputs have no labels, and are left out.", unlabelled)
    else:
        labels = output_columns(examples.labels, classes, n_outputs)
    logits, digests, readable = classifier.logits(examples.images, device, dtype)
    trained = readable & np.isin(digests, classifier.trained_on)
    if examples.groups is not None:
        trained = readable & np.isin(examples.groups, examples.groups[trained])
    left_out = {"unreadable": int((~readable).sum()), "trained_on": int(trained.sum())}
    kept = readable & ~trained
    account = f"{left_out['unreadable']} can't be read, {left_out['trained_on']} were trained on"
    if not kept.any():
        raise InputError(f"None of the {len(examples)} images is left: {account}.")
    if not kept.all():
        log.warning("Images left out: %s.", account)
    groups = None
    if examples.groups is not None:
        groups = np.unique(examples.groups[kept], return_inverse=True)[1]
    if classes and len(set(classes)) < len(classes):  # ImageNet has two "crane"s
        classes = [f"{name} ({column})" for column, name in enumerate(classes)]
    return Sample(logits[kept][:, outputs], labels[kept], groups, classes), left_out
