"""The processes that train one network together, one per GPU, through Accelerate."""

import logging
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from calibrant.errors import InputError
from calibrant.progress import log


class Team:
    """One process's view. Each takes a share of every batch, and all make the same update."""

    def __init__(self, device: torch.device, accelerator: Any = None) -> None:
        self.accelerator = accelerator
        self.device = accelerator.device if accelerator else device
        self.rank = accelerator.process_index if accelerator else 0
        self.size = accelerator.num_processes if accelerator else 1

    def share(self, rows: Sequence[int]) -> Sequence[int]:
        return rows[self.rank :: self.size]

    def add_up(self, tensors: list[Tensor]) -> list[Tensor]:
        """Each tensor, summed over the processes."""
        if not self.accelerator:
            return tensors
        flat = self.accelerator.reduce(torch.cat([tensor.flatten() for tensor in tensors]), "sum")
        pieces = flat.split([tensor.numel() for tensor in tensors])
        return [piece.view_as(tensor) for piece, tensor in zip(pieces, tensors, strict=True)]

    def wait(self) -> None:
        if self.accelerator:
            self.accelerator.wait_for_everyone()


def run_as_team(
    work: Callable[[Team], None], device: torch.device, processes: int, folder: Path
) -> None:
    """Run `work` in this process, or in several new ones that meet through a file in `folder`."""
    if processes == 1:
        return work(Team(device))
    meeting, complaint = folder.absolute() / "meeting", folder / "complaint.txt"
    meeting.unlink(missing_ok=True)
    complaint.unlink(missing_ok=True)
    threads = max(1, torch.get_num_threads() // processes)
    settings = work, device, processes, meeting, complaint, threads, log.getEffectiveLevel()
    try:
        torch.multiprocessing.spawn(_join, settings, nprocs=processes)
    except torch.multiprocessing.ProcessRaisedException:
        if complaint.exists():
            raise InputError(complaint.read_text(encoding="utf-8")) from None
        raise


def _join(
    rank: int,
    work: Callable[[Team], None],
    device: torch.device,
    processes: int,
    meeting: Path,
    complaint: Path,
    threads: int,
    log_level: int,
) -> None:
    from accelerate import Accelerator

    if rank == 0:
        logging.basicConfig(format="%(message)s")
        log.setLevel(log_level)
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(
        dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank)),
        **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(processes)),
        **dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), loopback),
        MASTER_ADDR="127.0.0.1",
        OMP_NUM_THREADS=str(threads),
    )
    torch.set_num_threads(threads)
    on_cpu = device.type == "cpu"
    if not on_cpu:
        torch.cuda.set_device(rank)
    torch.distributed.init_process_group(
        "gloo" if on_cpu else "nccl", meeting.as_uri(), rank=rank, world_size=processes
    )
    try:
        work(Team(device, Accelerator(cpu=on_cpu)))
    except InputError as error:
        complaint.write_text(str(error), encoding="utf-8")
        raise
    torch.distributed.destroy_process_group()
