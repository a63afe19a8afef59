"""Items that mostly wait, as requests to a server do, several at a time."""

from collections.abc import Callable, Generator, Iterable, Sequence
from itertools import islice
from multiprocessing.pool import ThreadPool
from queue import SimpleQueue
from typing import Any, TypeVar

from calibrant.shards.job import Shard

Item = TypeVar("Item")
Result = TypeVar("Result")


def as_finished(
    work: Callable[[Any], Any], items: Iterable[tuple[int, Any]], width: int
) -> Generator[Shard, None, None]:
    """Yield positions and results as they finish, with at most `width` begun and not yet taken.

    After an error nothing more is begun, and it is raised once those under way have been yielded.
    """
    outcomes = SimpleQueue[tuple[int, Any] | BaseException]()
    waiting, errors, busy = iter(items), list[BaseException](), 0

    def run(position: int, item: Any) -> tuple[int, Any]:
        return position, work(item)

    with ThreadPool(width) as pool:  # Unlike an executor's, its threads don't hold up Ctrl-C.
        while True:
            for item in islice(waiting, 0 if errors else width - busy):
                pool.apply_async(run, item, callback=outcomes.put, error_callback=outcomes.put)
                busy += 1
            if not busy:
                break
            ended = [outcomes.get(), *(outcomes.get() for _ in range(outcomes.qsize()))]
            busy -= len(ended)
            errors += [one for one in ended if isinstance(one, BaseException)]
            if done := dict(one for one in ended if isinstance(one, tuple)):
                yield list(done), list(done.values())
    if errors:
        raise errors[0]


def map_in_threads(
    work: Callable[[Item], Result], items: Sequence[Item], width: int
) -> list[Result]:
    results: dict[int, Result] = {}
    for positions, some in as_finished(work, enumerate(items), min(width, len(items)) or 1):
        results.update(zip(positions, some, strict=True))
    return [results[position] for position in range(len(items))]
