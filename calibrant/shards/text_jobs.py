"""What the labelling and NLI jobs share: where they run, and how they read their texts."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from calibrant.io.artifacts import open_parquet
from calibrant.models.runtime import pick_device, pick_dtype
from calibrant.shards.cluster import LOCAL
from calibrant.shards.job import job_identity

_CODE = ["dense", "text_batches", "text_encoder", "text_layers"]
_ROWS_IN_MEMORY = 8192
# Texts of one length share a batch, so a GPU needs many more of them to fill its batches.
_SHARD_SIZES = {"cpu": 1024, "cuda": 16384}


@dataclass(frozen=True)
class Hardware:
    device: str  # as set: each worker resolves "auto" for itself
    precision: str  # resolved here, so that all workers use the same
    shard_size: int
    ray: str | None

    @classmethod
    def pick(cls, device: str, precision: str, ray: str | None = None) -> "Hardware":
        here = pick_device(device)
        dtype = str(pick_dtype(here, precision)).removeprefix("torch.")
        # A cluster may well have GPUs where this machine has none.
        workers = "cuda" if ray not in (None, LOCAL) and device != "cpu" else here.type
        return cls(device, dtype, _SHARD_SIZES[workers], ray)

    def identity(self, model: str, code: list[str]) -> str:
        """A job's identity, from its model's hash and the files that are its own."""
        return job_identity(
            {"model": model, "precision": self.precision}, "calibrant.shards.labelling", "torch"
        )


def limit_kernel_caches() -> None:
    """Call before loading a model: oneDNN reads these settings once.

    It keeps CPU kernels for 1,024 shapes, so memory would climb by about a gigabyte as a cohort's
    lengths come by. A batch needs only a dozen.
    """
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "128")


def read_batches(path: Path, *columns: str) -> Iterator[pa.RecordBatch]:
    with open_parquet(path) as file:
        yield from file.iter_batches(_ROWS_IN_MEMORY, columns=columns, use_threads=False)


def read_rows(path: Path, *columns: str) -> Iterator[tuple[Any, ...]]:
    for batch in read_batches(path, *columns):
        yield from zip(*(batch[name].to_pylist() for name in columns), strict=True)
