"""Memory for loops that allocate the same large arrays again and again."""

from functools import cache

import numpy as np


@cache
def keep_freed_memory() -> None:
    """Stop glibc from returning freed arrays to the kernel, only to fault each page in again.

    It keeps up to twice the largest block under 32 MiB that it has seen freed (M_MMAP_THRESHOLD in
    mallopt(3)). This one is never touched, so it costs nothing.
    """
    np.empty(30 * 2**20, np.uint8)
