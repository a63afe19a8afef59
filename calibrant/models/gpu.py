"""Whether this torch can use the machine's GPU, and if not, why."""

import os
import re
import warnings
from pathlib import Path

import torch

_PCI, _DEVICES = Path("/sys/bus/pci/devices"), Path("/dev")
_NVIDIA, _DISPLAY = "0x10de", "0x03"  # a PCI vendor, and how a GPU's class begins


def is_usable() -> bool:
    with warnings.catch_warnings(action="ignore"):  # `fault` says it in one line
        return torch.cuda.is_available() and not _cuda_fault()


def fault() -> str | None:
    """Why a GPU that is here can't be used. None if it can, or there is none, or it is hidden."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    with warnings.catch_warnings(action="ignore"):
        if hidden or not (torch.cuda.is_available() or _is_present()):
            return None
        cause = _cuda_fault()
    return cause and f"this machine has a GPU that torch {torch.__version__} can't use, as {cause}"


def _cuda_fault() -> str | None:
    """Runs no kernel, which would take GPU memory in every process that asks."""
    if not torch.backends.cuda.is_built():
        return "it was built without CUDA"
    try:
        major, minor = torch.cuda.get_device_capability()
    except RuntimeError as error:
        return f"CUDA doesn't start ({str(error).partition('. ')[0].splitlines()[0].rstrip('.')})"
    # A binary serves its own generation from its version up. PTX serves all that is newer.
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    if built and not any(
        (int(first), int(second)) <= (major, minor) and (kind == "compute" or int(first) == major)
        for kind, first, second in built
    ):
        return f"it has no code for compute capability {major}.{minor}"
    return None


def _is_present() -> bool:
    """On the bus, where it shows even without a driver; or handed to a container."""
    return any(_DEVICES.glob("nvidia[0-9]*")) or any(
        vendor.read_text().strip() == _NVIDIA
        and vendor.with_name("class").read_text().startswith(_DISPLAY)
        for vendor in _PCI.glob("*/vendor")
    )
