"""Training in a process for each GPU. Each takes a share of every batch; all make one update."""

import logging
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor, distributed

from calibrant.errors import InputError
from calibrant.progress import log

Item = TypeVar("Item")


def count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def share(items: Sequence[Item]) -> Sequence[Item]:
    return items[rank() :: count()]


def add_up(tensors: list[Tensor]) -> list[Tensor]:
    """Each tensor, summed over the processes. None goes on before all have come this far."""
    if count() == 1:
        return tensors
    flat = torch.cat([tensor.flatten() for tensor in tensors])
    distributed.all_reduce(flat)
    pieces = flat.split([tensor.numel() for tensor in tensors])
    return [piece.view_as(tensor) for piece, tensor in zip(pieces, tensors, strict=True)]


def spawn(work: Callable[[], None], device: torch.device, size: int, folder: Path) -> None:
    """Run `work` in this process, or in several new ones that meet through a file in `folder`."""
    if size == 1:
        return work()
    meeting, complaint = folder.absolute() / "meeting", folder / "complaint.txt"
    meeting.unlink(missing_ok=True)
    complaint.unlink(missing_ok=True)
    threads = max(1, torch.get_num_threads() // size)
    settings = work, device, size, meeting, complaint, threads, log.getEffectiveLevel()
    try:
        torch.multiprocessing.spawn(_join, settings, nprocs=size)
    except torch.multiprocessing.ProcessRaisedException:
        if complaint.exists():
            raise InputError(complaint.read_text(encoding="utf-8")) from None
        raise


def _join(
    number: int,
    work: Callable[[], None],
    device: torch.device,
    size: int,
    meeting: Path,
    complaint: Path,
    threads: int,
    log_level: int,
) -> None:
    if number == 0:
        logging.basicConfig(format="%(message)s")
        log.setLevel(log_level)
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    torch.set_num_threads(threads)
    if device.type == "cuda":
        torch.cuda.set_device(number)
    backend = "nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, meeting.as_uri(), rank=number, world_size=size)
    try:
        work()
    except InputError as error:
        complaint.write_text(str(error), encoding="utf-8")
        raise
    distributed.destroy_process_group()
