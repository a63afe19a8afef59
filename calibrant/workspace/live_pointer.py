"""Which release is live, and which were before it. Only `calibrant release` writes this."""

from calibrant.io.artifacts import read_json, write_json
from calibrant.workspace.live_versions import LIVE, tracked_file

POINTER = LIVE / "release.json"


def promoted() -> list[str]:
    """The live release is the last."""
    return read_json(POINTER)["promoted"] if POINTER.exists() else []


def live() -> str | None:
    return next(reversed(promoted()), None)


def write(names: list[str]) -> None:
    with tracked_file(POINTER) as partial:
        write_json({"promoted": names}, partial)
