"""A computation as a job, which runs the same way in memory and with a resume store."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib.metadata import version
from itertools import islice
from typing import Any, Protocol

from calibrant.io.code import code_identity
from calibrant.io.hashes import content_key
from calibrant.progress import progress

Work = Callable[[list[Any]], list[bytes]]
Shard = tuple[list[int], list[Any]]  # positions in the request, and the items at them


class Job(Protocol):
    """A small description of a computation, which can be sent to another process.

    A job with a `device` attribute other than "cpu" gets a GPU where a Ray cluster has any.
    """

    def identity(self) -> str:
        """Hash the model, the settings and the code."""

    def load(self) -> Work:
        """Load the model, and return the function from a shard's items to their results."""


# Gives a job's result for each item, in order. It takes a function that lists the items, as often
# as it is asked, and one that hashes an item. Items with equal hashes are computed once.
Runner = Callable[[Job, Callable[[], Iterable[Any]], Callable[[Any], bytes]], Iterator[bytes]]
_ITEMS_AT_ONCE = 1024


class InMemory:
    """A runner for a few thousand studies, which keeps each job's model loaded."""

    def __init__(self) -> None:
        self._loaded: dict[str, Work] = {}

    def __call__(
        self, job: Job, items: Callable[[], Iterable[Any]], key: Callable[[Any], bytes]
    ) -> Iterator[bytes]:
        keyed = [(key(item), item) for item in items()]
        distinct, results = dict(keyed), []
        if distinct and repr(job) not in self._loaded:
            self._loaded[repr(job)] = job.load()
        waiting, count = iter(distinct.values()), -(-len(distinct) // _ITEMS_AT_ONCE)
        for _ in progress(range(count), type(job).__name__.lower(), count):
            results += self._loaded[repr(job)](list(islice(waiting, _ITEMS_AT_ONCE)))
        by_key = dict(zip(distinct, results, strict=True))
        return (by_key[hashed] for hashed, _ in keyed)


def job_identity(settings: Mapping[str, object], module: str, *libraries: str) -> str:
    """Hash all that a job's results depend on, but the item: JSON values, code and versions."""
    return content_key(
        json.dumps(settings, sort_keys=True),
        code_identity(module),
        *(version(name).partition("+")[0] for name in libraries),  # "+cpu" or "+cu130" is a build
    ).hex()
