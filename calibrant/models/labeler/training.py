"""Train the labeler on reports and their rows of a label table, and on teaching sentences."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from calibrant.conditions import CONDITIONS, NOT_MENTIONED, reported
from calibrant.models.batching import BatchLimit
from calibrant.models.labeler.network import LabelerNetwork, report_log_likelihoods, split_sentences
from calibrant.models.labeler.resume import SavePoint
from calibrant.models.labeler.start import pretrained_start, small_start
from calibrant.models.labeler.teaching import Teacher
from calibrant.models.text.batches import normalise, own_tokenizer, pad, token_limit
from calibrant.progress import progress

BATCH_SIZE = 16
LEAST_POSITIVES = 3  # with fewer, a condition counts as unlearned
# Teaching sentences for each condition. A network from scratch must also learn English from them.
TAUGHT_IN_AN_EPOCH, LEAST_TAUGHT_FROM_SCRATCH = 64, 1200
WARM_UP = 0.1
SECONDS_BETWEEN_SAVES = 120.0

Example = tuple[str, np.ndarray]  # a report or a teaching sentence, and its classes
Lessons = tuple[list[str], np.ndarray]  # an epoch's teaching sentences, and their classes


@dataclass(frozen=True)
class Recipe:
    base: str | None  # a BERT's hub name or folder; None for a small one from scratch
    epochs: int
    seed: int = 0
    learning_rate: float | None = None  # None for one that suits the base


def train_labeler(
    reports: Sequence[str],
    classes: np.ndarray,
    recipe: Recipe,
    device: torch.device,
    dtype: torch.dtype,
    resume: Path | None = None,
) -> tuple[LabelerNetwork, Any]:
    """Return a network trained on classes (reports, conditions), and its tokenizer.

    Progress is saved in the folder `resume`, from which a killed run goes on to the same result.
    """
    texts, classes = _distinct(reports, classes)
    lessons = _lessons(Teacher(texts, classes, recipe.seed), recipe)
    every_text = [*texts, *(text for sentences, _ in lessons for text in sentences)]
    network, tokenizer = _start(every_text, recipe)
    rate = recipe.learning_rate or _usual_rate(network, pretrained=bool(recipe.base))
    optimizer = torch.optim.AdamW(network.to(device).train().trainable(), rate, fused=True)
    settings = {**asdict(recipe), "dtype": str(dtype)}
    point = SavePoint(resume, network, optimizer, settings, [*every_text, classes.tobytes()])
    in_an_epoch = np.concatenate([classes, lessons[0][1]])
    descent = _Descent(network, tokenizer, class_weights(in_an_epoch).to(device), dtype)

    steps, done = recipe.epochs * math.ceil(len(in_an_epoch) / BATCH_SIZE), point.restore()
    batches = islice(enumerate(_batches(texts, classes, lessons, recipe.seed)), done, None)
    saved = time.monotonic()
    for step, batch in progress(batches, "labeler steps", steps - done):
        torch.manual_seed(recipe.seed + 1 + step)  # a resumed run gets the same dropout
        optimizer.param_groups[0]["lr"] = rate * _schedule((step + 0.5) / steps)
        descent.accumulate(batch)
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        if time.monotonic() - saved >= SECONDS_BETWEEN_SAVES:
            point.save()
            saved = time.monotonic()
    point.discard()
    return network.eval(), tokenizer


def unlearned_conditions(classes: np.ndarray) -> list[str]:
    """The conditions that are hardly ever present. "No Finding" follows from the others."""
    counts = zip(CONDITIONS[:-1], reported(classes).sum(0), strict=False)
    return [name for name, count in counts if count < LEAST_POSITIVES]


def _lessons(teacher: Teacher, recipe: Recipe) -> list[Lessons]:
    least = 0 if recipe.base else LEAST_TAUGHT_FROM_SCRATCH // recipe.epochs
    return [teacher.draw(max(TAUGHT_IN_AN_EPOCH, least)) for _ in range(recipe.epochs)]


def _start(texts: list[str], recipe: Recipe) -> tuple[LabelerNetwork, Any]:
    torch.manual_seed(recipe.seed)
    network, tokenizer = pretrained_start(recipe.base) if recipe.base else small_start(texts)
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


class _Descent:
    """Gradients of a batch's loss, in parts where the GPU can't hold the whole batch."""

    def __init__(
        self, network: LabelerNetwork, tokenizer: Any, weights: Tensor, dtype: torch.dtype
    ):
        self._network, self._weights, self._dtype = network, weights, dtype
        self._encoder = own_tokenizer(tokenizer, token_limit(network.bert.config, tokenizer))
        self._pad_id = tokenizer.pad_token_id
        self._limit = BatchLimit(BATCH_SIZE)

    def accumulate(self, batch: list[Example]) -> None:
        parameters = self._network.trainable()
        for gradients in self._limit.run(self._gradients, batch):
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.grad = gradient if parameter.grad is None else parameter.grad + gradient

    def _gradients(self, part: Sequence[Example]) -> tuple[Tensor, ...]:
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
        loss = -(chances.gather(2, targets) * weights).sum() / BATCH_SIZE
        return torch.autograd.grad(loss, self._network.trainable())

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


def _schedule(done: float) -> float:
    return min(done / WARM_UP, (1 - done) / (1 - WARM_UP))
