"""What the shard runner needs from a computation."""

import json
from collections.abc import Callable, Mapping
from importlib.metadata import version
from typing import Any, Protocol

from calibrant.io.code import code_identity
from calibrant.io.hashes import content_key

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


def job_identity(settings: Mapping[str, object], module: str, *libraries: str) -> str:
    """Hash all that a job's results depend on, but the item: JSON values, code and versions."""
    return content_key(
        json.dumps(settings, sort_keys=True),
        code_identity(module),
        *(version(name).partition("+")[0] for name in libraries),  # "+cpu" or "+cu130" is a build
    ).hex()
