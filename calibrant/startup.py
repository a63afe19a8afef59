"""What every process of calibrant's own does first."""

import atexit
import gc


def collect_garbage_rarely() -> None:
    """Imports make millions of objects and little garbage. Searching them costs seconds, while
    the process starts and once more as it exits."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
