"""Fine-tuning ViT-base + GPT-2 in batches of 8, beside transformers' Trainer.

    python benchmarks/finetuning.py COHORT [--device cuda] [--steps 4] [--only NAME...]

COHORT gives the reports: Open-i's archive, or any cohort. The images are noise, since their content
doesn't affect the time. Every contender takes the same batches, after two to warm up.
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from machine import describe, matmul_rate, seconds
from transformers import Trainer, TrainerCallback, TrainingArguments

from calibrant import read_cohort
from calibrant.models.runtime import pick_device, pick_dtype
from calibrant.models.vit_gpt2.finetuning import Learner
from calibrant.models.vit_gpt2.loss import targets_of
from calibrant.models.vit_gpt2.settings import Finetuning, Studies
from calibrant.models.vit_gpt2.start import starting_network

PAPER = Finetuning("google/vit-base-patch16-224-in21k", "openai-community/gpt2")
BATCH, PATCHES, WIDTH, LAYERS, VOCABULARY = 8, 197, 768, 12, 50257
WARM_UP = 2  # steps


def noise_studies(cohort, count):
    reports = read_cohort(cohort)["report"].sample(count, random_state=0).tolist()
    images = np.random.default_rng(0).integers(256, size=(count, 224, 224), dtype=np.uint8)
    return Studies(images, reports, list(map(str, range(count))))


def operations(tokens):
    """Of the linear layers in a forward pass over one image, and over `tokens` tokens."""
    return 2 * (
        PATCHES * LAYERS * 14 * WIDTH**2 + tokens * (LAYERS * 14 * WIDTH + VOCABULARY) * WIDTH
    )


def ours(network, studies, device, scratch, freeze_encoder=False):
    recipe = Finetuning(PAPER.encoder, PAPER.decoder, freeze_encoder=freeze_encoder)
    network.move_to(device)
    step = Learner(network, studies, recipe, pick_dtype(device), scratch).trainer.step
    batches = np.arange(len(studies.reports)).reshape(-1, BATCH).tolist()
    times = [seconds(partial(step, rows, PAPER.learning_rate), device) for rows in batches]
    return np.mean(times[WARM_UP:])


def trainer(network, studies, device, scratch, padded=False):
    """Padded, all steps take the same time, so a CPU does one. It does so in four parts, since
    the whole batch would take 18 GB, and goes without warming up."""
    targets = targets_of(network, studies.reports, PAPER.max_tokens)
    parts = 4 if padded and device.type == "cpu" else 1

    def collate(rows):
        length = PAPER.max_tokens if padded else max(len(targets[row]) for row in rows)
        labels = torch.full((len(rows), length), -100)
        for line, row in zip(labels, rows, strict=True):
            line[: len(targets[row])] = torch.from_numpy(targets[row])
        fitted = [network.preprocessing.fit(studies.images[row]) for row in rows]
        pixel_values = network.preprocessing.normalise(fitted, torch.device("cpu")).contiguous()
        return {"pixel_values": pixel_values, "labels": labels}

    class InOrder(Trainer):
        def _get_train_sampler(self, *_):
            return range(len(targets))

    class Clock(TrainerCallback):
        def on_step_end(self, *_, **__):
            network.model.decoder.lm_head.weight[0, 0].item()  # waits for the GPU
            ticks.append(time.perf_counter())

        on_train_begin = on_step_end

    ticks = []
    arguments = TrainingArguments(
        scratch,
        per_device_train_batch_size=BATCH // parts,
        gradient_accumulation_steps=parts,
        max_steps=1 if parts > 1 else len(targets) // BATCH,
        bf16=not padded,
        use_cpu=device.type == "cpu",
        save_strategy="no",
        report_to=[],
        remove_unused_columns=False,
        disable_tqdm=True,
    )
    rows = list(range(len(targets)))
    run = InOrder(network.model, arguments, collate, rows, callbacks=[Clock])
    run.log = lambda *_, **__: None
    run.train()
    return np.diff(ticks)[0 if parts > 1 else WARM_UP :].mean()


CONTENDERS = {
    "calibrant": ours,
    "frozen-encoder": partial(ours, freeze_encoder=True),
    "trainer-dynamic-bf16": trainer,
    "trainer-padded-float32": partial(trainer, padded=True),
}


def measure(name, studies, device):
    network = starting_network(PAPER, studies, [])
    tokens = np.mean(
        [len(t) for t in targets_of(network, studies.reports[WARM_UP * BATCH :], PAPER.max_tokens)]
    )
    with tempfile.TemporaryDirectory() as scratch:
        return CONTENDERS[name](network, studies, device, Path(scratch)) / BATCH, tokens


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", type=Path)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    args = parser.parse_args()
    device = pick_device(args.device)
    studies = noise_studies(args.cohort, BATCH * (WARM_UP + args.steps))
    rate = matmul_rate(device, pick_dtype(device))
    print(f"{describe(device)}: {rate / 1e9:,.0f} GFLOP/s in {pick_dtype(device)}")
    times = {}
    for name in args.only:
        # A process each, so that none inherits another's memory.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            times[name], tokens = process.submit(measure, name, studies, device).result()
        line = f"{name:24}{times[name]:7.3f} s a study{times[name] / times[args.only[0]]:6.1f}x"
        if name == "calibrant":
            share = 3 * operations(tokens) / times[name] / rate
            line += f"   {tokens:.0f} tokens a report; {share:.0%} of the matrix-multiply rate"
        print(line, flush=True)


if __name__ == "__main__":
    main()
