"""Where a network runs, and at what precision."""

import os

import torch

from calibrant.errors import InputError
from calibrant.models import gpu
from calibrant.progress import log


def pick_device(setting: str = "auto") -> torch.device:
    if setting == "auto":
        return torch.device("cuda" if gpu.is_usable() else "cpu")
    if setting.startswith("cuda") and not gpu.is_usable():
        cause = gpu.fault() or "torch finds no GPU on this machine"
        raise InputError(f"The device is set to cuda, but {cause}.")
    return torch.device(setting)


def announce(who: str, device: str, precision: str) -> None:
    """Say where the networks run, and why not on a GPU that is there."""
    chosen = pick_device(device)
    dtype = str(pick_dtype(chosen, precision)).removeprefix("torch.")
    if chosen.type == "cuda":
        log.info("%s uses the GPU (%s), in %s.", who, torch.cuda.get_device_name(chosen), dtype)
    elif device == "auto" and (cause := gpu.fault()):
        log.warning("%s uses the CPU, in %s: %s.", who, dtype, cause)
    else:
        log.info("%s uses the CPU, in %s.", who, dtype)


def pick_dtype(device: torch.device, setting: str = "auto") -> torch.dtype:
    """bfloat16 where the hardware has instructions for it; emulated, it is slower than float32."""
    if setting != "auto":
        return {"float32": torch.float32, "bfloat16": torch.bfloat16}[setting]
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        allowed = torch.backends.cpu.get_cpu_capability() == "AVX512"  # by ATEN_CPU_CAPABILITY
        native = allowed and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if native else torch.float32


def limit_kernel_caches() -> None:
    """Call before loading a text model: oneDNN reads these settings once.

    It keeps CPU kernels for 1,024 shapes, so memory would climb by about a gigabyte as a cohort's
    lengths come by. A batch needs only a dozen.
    """
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "128")
