"""What the NLI and labelling benchmarks share: real texts, the peers, and the table."""

import argparse
import copy
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from machine import describe, matmul_rate, seconds
from scipy.special import softmax
from torch import Tensor, nn

from calibrant import read_cohort
from calibrant.models.runtime import pick_device, pick_dtype
from calibrant.models.text.batches import normalise

INPUTS = ("input_ids", "attention_mask", "token_type_ids")
Run = Callable[[Sequence[Any]], np.ndarray]  # gives logits, with the classes last


def arguments(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("cohort", type=Path, help="such as Open-i's NLMCXR_reports.tgz")
    parser.add_argument("--count", type=int, default=512, help="distinct inputs")
    parser.add_argument("--rounds", type=int, default=2, help="each contender's fastest counts")
    parser.add_argument("--peer-batch", type=int, default=8, help="larger ones pad more")
    parser.add_argument("--onnx", type=Path, help="a folder for this model's ONNX files")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto")
    return parser


def hardware(args: argparse.Namespace) -> tuple[torch.device, torch.dtype]:
    device = pick_device(args.device)
    return device, pick_dtype(device, args.precision)


def distinct_reports(cohort: Path) -> list[str]:
    texts = sorted(set(map(normalise, read_cohort(cohort)["report"])))
    return np.random.default_rng(0).permutation(texts).tolist()


def peers(network: nn.Module, tokenizer: Any, args: argparse.Namespace) -> dict[str, Run]:
    """Each runs a float32 `network`, which takes `INPUTS` and gives logits."""
    device, dtype = hardware(args)
    encode = partial(
        tokenizer, padding=True, truncation=True, return_token_type_ids=True, return_tensors="pt"
    )

    @torch.inference_mode()
    def run(forward: Callable[..., Tensor], where: Any, inputs: Sequence[Any]) -> np.ndarray:
        size = args.peer_batch
        batches = (encode(inputs[at : at + size]) for at in range(0, len(inputs), size))
        return torch.cat([forward(**batch.to(where)) for batch in batches]).float().cpu().numpy()

    own = copy.deepcopy(network).eval().to(device, dtype)
    found = {f"transformers, {dtype}": partial(run, own, device)}
    if args.onnx:
        from onnx_peer import onnx_forwards

        example = encode(["One text.", "And one that is longer."])
        forwards = onnx_forwards(network.eval(), {key: example[key] for key in INPUTS}, args.onnx)
        found |= {f"ONNX Runtime, {key}": partial(run, f, "cpu") for key, f in forwards.items()}
    return found


def race(
    ours: Run,
    others: dict[str, Run],
    config: Any,
    tokenizer: Any,
    inputs: list[Any],
    args: argparse.Namespace,
) -> None:
    """All get the same inputs, sorted by length beforehand, and take turns."""
    device, dtype = hardware(args)
    tokens = np.array([len(ids) for ids in tokenizer(inputs, truncation=True)["input_ids"]])
    inputs = [inputs[row] for row in tokens.argsort()]
    runs = {f"calibrant, {dtype}": ours, **others}
    times, outputs = dict.fromkeys(runs, np.inf), {}

    def keep(name: str) -> None:
        outputs[name] = runs[name](inputs)

    for run in runs.values():
        run(inputs if device.type == "cuda" else inputs[:2])
    for name in [*runs] * args.rounds:
        times[name] = min(times[name], seconds(partial(keep, name), device))

    print(f"{describe(device)}; {len(inputs)} inputs of {tokens.mean():.0f} tokens on average")
    ours_took = next(iter(times.values()))
    for name, took in times.items():
        print(f"{name}: {len(inputs) / took:.1f} a second; calibrant is {took / ours_took:.2f}x")
    work = tokens.sum() * _operations_per_token(config) / ours_took
    limit = matmul_rate(device, dtype)
    print(f"Linear layers: {work / 1e9:.0f} of {limit / 1e9:.0f} GFLOP/s, {work / limit:.0%}")
    # The order of a model's classes is its own, so the peers are compared among themselves.
    if exact := [name for name in others if name.endswith("float32")]:
        for name in [name for name in others if name != exact[0]]:
            print(f"{name} against {exact[0]}: {differences(outputs[exact[0]], outputs[name])}")


def differences(exact: np.ndarray, rounded: np.ndarray) -> str:
    gaps = np.abs(softmax(exact, -1) - softmax(rounded, -1)).max(-1)
    changed = exact.argmax(-1) != rounded.argmax(-1)
    return (
        f"probabilities differ by {gaps.mean():.4f} on average and {gaps.max():.3f} at most; "
        f"the likeliest class in {changed.sum()} of {changed.size}"
    )


def _operations_per_token(config: Any) -> int:
    """In the linear layers that calibrant runs: its last layer goes on with one token only."""
    width, inner = config.hidden_size, config.intermediate_size
    layer = 4 * width**2 + 2 * width * inner
    return 2 * ((config.num_hidden_layers - 1) * layer + 3 * width**2)
