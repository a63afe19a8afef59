"""Batches that fit the device."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch

from calibrant.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")


class BatchLimit:
    """The largest batch to try. It halves, for good, whenever the GPU runs out of memory."""

    def __init__(self, size: int) -> None:
        self.size = size

    def run(
        self, step: Callable[[Sequence[Item]], Result], items: Sequence[Item], cost: int = 1
    ) -> Iterator[Result]:
        """Yield `step(batch)` for consecutive batches; an item takes `cost` of the limit."""
        done = 0
        while done < len(items):
            batch = items[done : done + max(1, self.size // cost)]
            try:
                result = step(batch)
            except torch.cuda.OutOfMemoryError:
                if len(batch) == 1:
                    raise InputError(
                        "The GPU ran out of memory on a batch of one, or one that can't be split. "
                        "Free the GPU, choose a smaller model or batch, or set compute.device "
                        "to cpu."
                    ) from None
                self.size = len(batch) // 2 * cost
            else:
                done += len(batch)
                yield result
                continue
            # Only outside the handler has the traceback let go of the failed batch's tensors.
            torch.cuda.empty_cache()
