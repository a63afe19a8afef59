"""Errors that users are shown, and what is said of any other."""

import os
import traceback


class InputError(ValueError):
    """Bad input. The message names columns, rows, keys and counts, and never patient data."""


class TransientError(InputError):
    """An input that can't be had just now, such as a model while the hub is down."""


def describe(error: Exception) -> str:
    """Text that is safe to log. Another library's message may quote a report, an id or a path."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError) and error.errno:
        return f"{error.strerror or os.strerror(error.errno)}."
    return (
        f"{''.join(traceback.format_tb(error.__traceback__))}{type(error).__name__}. Its message "
        "is withheld, as it may quote patient data: set CALIBRANT_DEBUG=1 to see it."
    )


def is_transient(error: Exception) -> bool:
    """Whether trying again may help, as after a full disk or a lost connection."""
    lasting = (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError)
    if isinstance(error, TransientError | ConnectionError | TimeoutError | MemoryError):
        return True
    return isinstance(error, OSError) and bool(error.errno) and not isinstance(error, lasting)


def is_debugging(error: Exception) -> bool:
    """Whether the user has asked for this error in full."""
    return bool(os.environ.get("CALIBRANT_DEBUG")) and not isinstance(error, InputError)
