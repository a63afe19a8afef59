"""What the NLI and labelling benchmarks share: real texts, the peers, and the table."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from machine import describe, matmul_rate, seconds

from calibrant.io.tables.read import read_table
from calibrant.models.runtime import pick_dtype
from calibrant.models.text.batches import normalise

PEER_BATCH = 32
Run = Callable[[Sequence[Any]], np.ndarray]


def arguments(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("table", type=Path, help="reports in a column named findings")
    parser.add_argument("--count", type=int, default=1024, help="distinct inputs")
    parser.add_argument("--peer-count", type=int, default=128, help="for the float32 peer")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--tolerance", action="store_true", help="compare precisions, not times")
    return parser


def distinct_reports(table: Path) -> list[str]:
    texts = sorted(set(map(normalise, read_table(table)["findings"])))
    return np.random.default_rng(0).permutation(texts).tolist()


def peer(forward: Callable[..., torch.Tensor], tokenizer: Any, device: torch.device) -> Run:
    """transformers on consecutive batches, each padded to its own longest."""

    @torch.inference_mode()
    def run(inputs: Sequence[Any]) -> np.ndarray:
        batches = (inputs[at : at + PEER_BATCH] for at in range(0, len(inputs), PEER_BATCH))
        options = {"padding": True, "truncation": True, "return_tensors": "pt"}
        outputs = [forward(**tokenizer(batch, **options).to(device)) for batch in batches]
        return torch.cat(outputs).float().cpu().numpy()

    return run


def race(
    ours: Run,
    model: Any,
    forward: Callable[..., torch.Tensor],
    tokenizer: Any,
    inputs: list[Any],
    peer_count: int,
) -> None:
    """Time `ours` beside `forward`, which calls the float32 transformers `model`.

    The slowest peer gets fewer inputs, so speeds are compared in tokens that aren't padding.
    """
    device, dtype = model.device, pick_dtype(model.device)
    tokens = np.array([len(ids) for ids in tokenizer(inputs, truncation=True)["input_ids"]])
    theirs = peer(forward, tokenizer, device)

    def speed(run: Run, rows: np.ndarray) -> float:
        chosen = [inputs[row] for row in rows]
        run(chosen if device.type == "cuda" else chosen[:2])
        return tokens[rows].sum() / seconds(lambda: run(chosen), device)

    speeds = {"transformers, float32, padded": speed(theirs, np.arange(peer_count))}
    model.to(dtype)
    speeds[f"transformers, {dtype}, sorted by length"] = speed(theirs, tokens.argsort())
    speeds[f"calibrant, {dtype}"] = best = speed(ours, np.arange(len(inputs)))

    print(f"{describe(device)}; {len(inputs)} inputs of {tokens.mean():.0f} tokens on average")
    for name, rate in speeds.items():
        print(f"{name}: {rate / tokens.mean():.1f} a second; calibrant is {best / rate:.1f}x")
    work, limit = best * _operations_per_token(model.config), matmul_rate(device, dtype)
    print(f"Linear layers: {work / 1e9:.0f} of {limit / 1e9:.0f} GFLOP/s, {work / limit:.0%}")


def _operations_per_token(config: Any) -> int:
    """In the linear layers that calibrant runs: its last layer goes on with one token only."""
    width, inner = config.hidden_size, config.intermediate_size
    layer = 4 * width**2 + 2 * width * inner
    return 2 * ((config.num_hidden_layers - 1) * layer + 3 * width**2)
