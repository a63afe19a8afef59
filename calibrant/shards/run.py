"""Compute what the store lacks, shard by shard."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, Protocol

from calibrant.io.hashes import content_key
from calibrant.progress import log, progress
from calibrant.shards.job import Job, Runner, Shard
from calibrant.shards.ray import run_on_ray
from calibrant.shards.store import Store, open_store


class Items(Protocol):
    """Anything indexed by position. Only missing items are read, in rising order."""

    def __getitem__(self, position: int, /) -> Any: ...


class Stream:
    """Items from an iterable, such as the rows of a file too large to hold."""

    def __init__(self, items: Iterable[Any]) -> None:
        self._items = enumerate(items)

    def __getitem__(self, position: int, /) -> Any:
        return next(item for at, item in self._items if at == position)


def compute(
    job: Job,
    items: Items,
    keys: Iterable[str | bytes],
    store: Path,
    shard_size: int,
    ray: str | None = None,
) -> Generator[bytes, None, None]:
    """Yield the job's result for each item, in order.

    `keys` holds a hash of each item's content; items with equal keys are computed once. Give
    each call site a `store` folder of its own: it keeps what its last few requests used.
    `ray` is None for this process, "local" for a cluster on this machine, or an address.
    """
    identity = job.identity()
    with open_store(store) as stored:
        if missing := _request(stored, identity, keys, store.name):
            shards = ((shard, [items[i] for i in shard]) for shard in stored.missing(shard_size))
            count = math.ceil(missing / shard_size)
            finished = (
                run_on_ray(job, identity, shards, count, ray) if ray else _run_here(job, shards)
            )
            with closing(finished):
                for positions, results in progress(finished, f"{store.name} shards", count):
                    stored.save(positions, results)
        yield from stored.results()


def compute_as_answered(
    identity: str,
    answer: Callable[[Iterator[tuple[int, Any]]], Generator[Shard, None, None]],
    items: Items,
    keys: Iterable[str | bytes],
    store: Path,
) -> Generator[bytes, None, None]:
    """As `compute`, for items that finish in any order, and are each saved as soon as they do.

    `answer` takes the missing items with their positions, and yields positions and results.
    """
    with open_store(store) as stored:

        def saved() -> Iterator[int]:
            wanted = ((at, items[at]) for shard in stored.missing(1024) for at in shard)
            with closing(answer(wanted)) as finished:
                for positions, results in finished:
                    stored.save(positions, results)
                    yield from positions

        if missing := _request(stored, identity, keys, store.name):
            for _ in progress(saved(), f"{store.name} items", missing):
                pass
        yield from stored.results()


def resuming(store: Path, shard_size: int, ray: str | None = None) -> Runner:
    """A runner for a whole cohort, in flat memory."""
    return lambda job, items, key: compute(
        job, Stream(items()), map(key, items()), store, shard_size, ray
    )


def _request(stored: Store, identity: str, keys: Iterable[str | bytes], name: str) -> int:
    """Returns how many results are missing."""
    stored.request(content_key(identity, key) for key in keys)
    total, distinct, missing = stored.counts()
    log.info("%s: %d items, %d distinct, %d to compute", name, total, distinct, missing)
    return missing


def _run_here(job: Job, shards: Iterable[Shard]) -> Generator[Shard, None, None]:
    work = job.load()
    for positions, items in shards:
        yield positions, work(items)
