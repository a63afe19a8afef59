"""Train the labeler on reports and their rows of a label table, and on teaching sentences."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from calibrant.conditions import CONDITIONS, NOT_MENTIONED, reported
from calibrant.io.hashes import content_key
from calibrant.models.labeler.network import LabelerNetwork, report_log_likelihoods, split_sentences
from calibrant.models.labeler.start import pretrained_start, small_start
from calibrant.models.labeler.teaching import Teacher
from calibrant.models.text.batches import cutting_tokenizer, normalise, pad, token_limit
from calibrant.models.training.checkpoints import hash_weights, run_folder, trainable
from calibrant.models.training.loop import Step, Trainer

BATCH_SIZE = 16
LEAST_POSITIVES = 3  # with fewer, a condition counts as unlearned
# Teaching sentences for each condition. A network from scratch must also learn English from them.
TAUGHT_IN_AN_EPOCH, LEAST_TAUGHT_FROM_SCRATCH = 64, 1200
WARM_UP = 0.1

Example = tuple[str, np.ndarray]  # a report or a teaching sentence, and its classes
Lessons = tuple[list[str], np.ndarray]  # an epoch's teaching sentences, and their classes


@dataclass(frozen=True)
class LabelerTraining:
    base: str | None  # a BERT's hub name or folder; None for a small one from scratch
    epochs: int
    seed: int = 0
    learning_rate: float | None = None  # None for one that suits the base
    version: int = 1  # of the training code: another's checkpoints aren't used


def train_labeler(
    reports: Sequence[str],
    classes: np.ndarray,
    settings: LabelerTraining,
    device: torch.device,
    dtype: torch.dtype,
    store: Path,
) -> tuple[LabelerNetwork, Any]:
    """Return a network trained on classes (reports, conditions), and its tokenizer.

    A run that was stopped goes on from its checkpoint in `store`.
    """
    texts, classes = _distinct(reports, classes)
    teacher = Teacher(texts, classes, settings.seed)
    least = 0 if settings.base else LEAST_TAUGHT_FROM_SCRATCH // settings.epochs
    lessons = [teacher.draw(max(TAUGHT_IN_AN_EPOCH, least)) for _ in range(settings.epochs)]
    every_text = [*texts, *(text for sentences, _ in lessons for text in sentences)]
    network, tokenizer = _start(every_text, settings)
    rate = settings.learning_rate or _usual_rate(network, pretrained=bool(settings.base))
    optimizer = torch.optim.AdamW(trainable(network.to(device)).values(), rate, fused=True)
    in_an_epoch = np.concatenate([classes, lessons[0][1]])
    loss = _Loss(network, tokenizer, class_weights(in_an_epoch).to(device), dtype)
    per_epoch = math.ceil(len(in_an_epoch) / BATCH_SIZE)

    def steps_from(first: int) -> Iterator[Step]:
        batches = enumerate(_batches(texts, classes, lessons, settings.seed))
        for step, batch in islice(batches, first, None):
            done = (step + 0.5) / (settings.epochs * per_epoch)
            share = min(done / WARM_UP, (1 - done) / (1 - WARM_UP))
            yield Step(batch, rate * share, settings.seed + 1 + step)

    trainer = Trainer(network, optimizer, loss, BATCH_SIZE, "labeler")
    data = content_key(*every_text, classes.tobytes())
    with run_folder(store, settings, data, hash_weights(network), dtype, device.type) as folder:
        trainer.run(steps_from, settings.epochs, per_epoch, folder)
    return network.eval(), tokenizer


def unlearned_conditions(classes: np.ndarray) -> list[str]:
    """The conditions that are hardly ever present. "No Finding" follows from the others."""
    counts = zip(CONDITIONS[:-1], reported(classes).sum(0), strict=False)
    return [name for name, count in counts if count < LEAST_POSITIVES]


def _start(texts: list[str], settings: LabelerTraining) -> tuple[LabelerNetwork, Any]:
    torch.manual_seed(settings.seed)
    network, tokenizer = pretrained_start(settings.base) if settings.base else small_start(texts)
    network.by_sentence = True
    # Few sentences mention any one condition; at even odds, every report would start with all.
    for head in network.linear_heads:
        head.get_parameter("bias").data[NOT_MENTIONED] = 4.0
    return network, tokenizer


def _usual_rate(network: LabelerNetwork, pretrained: bool) -> float:
    """1e-4 for BERT-base, and more for a narrower one."""
    return 1e-4 * 768 / network.bert.config.hidden_size if pretrained else 2e-3


def class_weights(classes: np.ndarray) -> Tensor:
    """Weights (conditions, 4) by the inverse root of frequency, averaging 1 over the reports.

    Unweighted, a short training learns to say nothing of rare findings.
    """
    shares = (classes[:, :, None] == np.arange(4)).mean(0)
    weights = np.maximum(shares, 1 / len(classes)) ** -0.5
    return torch.tensor(weights / (weights * shares).sum(1, keepdims=True), dtype=torch.float32)


class _Loss:
    """Minus the weighted log-likelihood of reports' classes, as their share of a full batch."""

    def __init__(
        self, network: LabelerNetwork, tokenizer: Any, weights: Tensor, dtype: torch.dtype
    ):
        self._network, self._weights, self._dtype = network, weights, dtype
        self._encoder = cutting_tokenizer(tokenizer, token_limit(network.bert.config, tokenizer))
        self._pad_id = tokenizer.pad_token_id

    def __call__(self, part: Sequence[Example], _: object) -> Tensor:
        device = self._weights.device
        reports = [split_sentences(text) for text, _ in part]
        distinct = list(dict.fromkeys(sentence for report in reports for sentence in report))
        sentences, logits = self._read(distinct)
        contains = [[sentence in report for sentence in sentences] for report in reports]
        # The last condition, "No Finding", isn't learned.
        chances = report_log_likelihoods(logits[:, :-1], torch.tensor(contains, device=device))
        classes = np.stack([row[:-1] for _, row in part])
        targets = torch.from_numpy(classes).long().to(device)[:, :, None]
        weights = self._weights[:-1].expand_as(chances).gather(2, targets)
        return -(chances.gather(2, targets) * weights).sum() / BATCH_SIZE

    def _read(self, sentences: list[str]) -> tuple[list[str], Tensor]:
        """The sentences by length, and their logits. Those within a factor of 2 run together."""
        device, logits = self._weights.device, []
        encoded = dict(zip(sentences, self._encoder.encode_batch(sentences), strict=True))
        ordered = sorted(sentences, key=lambda sentence: len(encoded[sentence]))
        encodings = (encoded[sentence] for sentence in ordered)
        with torch.autocast(device.type, torch.bfloat16, enabled=self._dtype == torch.bfloat16):
            for _, alike in groupby(encodings, lambda one: ((len(one) - 1) // 12).bit_length()):
                logits.append(self._network(pad(list(alike), self._pad_id, device)))
        return ordered, torch.cat(logits)


def _distinct(reports: Sequence[str], classes: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Repeats of the usual normal report teach nothing more."""
    examples = zip(map(normalise, reports), map(tuple, classes.tolist()), strict=True)
    texts, rows = zip(*dict.fromkeys(examples), strict=True)
    return list(texts), np.array(rows, np.int8)


def _batches(
    texts: list[str], classes: np.ndarray, lessons: list[Lessons], seed: int
) -> Iterator[list[Example]]:
    """Random batches, of the reports and each epoch's teaching sentences."""
    random = np.random.default_rng(seed)
    for sentences, taught in lessons:
        examples = list(zip([*texts, *sentences], [*classes, *taught], strict=True))
        order = random.permutation(len(examples))
        for start in range(0, len(order), BATCH_SIZE):
            yield [examples[row] for row in order[start : start + BATCH_SIZE]]
