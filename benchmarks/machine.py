"""What this machine can do at best, and a clock that waits for the GPU.

python benchmarks/machine.py [--device cuda]
"""

import argparse
import platform
import time
from collections.abc import Callable
from pathlib import Path

import torch

from calibrant.models.dense import FrozenLinear
from calibrant.models.runtime import pick_device


def seconds(work: Callable[[], object], device: torch.device) -> float:
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - start


def matmul_rate(device: torch.device, dtype: torch.dtype, seconds: float = 0.3) -> float:
    """FLOP/s of the fastest of some large matrix products.

    In float32, `@` runs on MKL and `FrozenLinear` on oneDNN, and either may be the faster.
    """
    side = 8192 if device.type == "cuda" else 1536
    left, right = torch.randn(2, side, side, device=device, dtype=dtype)
    products = (right.matmul, FrozenLinear(right, None, dtype))
    times: list[float] = []
    while len(times) < 4 or sum(times[2:]) < seconds:
        start = time.perf_counter()
        products[len(times) % 2](left)[0, 0].item()  # Reading a value waits for the GPU.
        times.append(time.perf_counter() - start)
    return 2 * side**3 / min(times)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}"
    details = Path("/proc/cpuinfo")
    lines = details.read_text().splitlines() if details.exists() else []
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    name = next(names, platform.processor())
    return f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    chosen = pick_device(parser.parse_args().device)
    print(describe(chosen))
    for precision in (torch.float32, torch.bfloat16):
        print(f"{precision}: {matmul_rate(chosen, precision) / 1e9:,.0f} GFLOP/s")
