"""A saved selector: plain JSON with a version and a checksum."""

import json
from pathlib import Path
from typing import Any

from calibrant.errors import InputError
from calibrant.io.atomic import write_whole
from calibrant.io.formats import FORMATS, check_format
from calibrant.io.hashes import content_key

_KIND = "calibrant.Selector"


def write_selector(content: dict[str, Any], path: Path) -> None:
    stored = {"kind": _KIND, "format": FORMATS["selector"], "checksum": _checksum(content)}
    write_whole(path, _text(stored | content) + "\n")


def read_selector(path: Path) -> dict[str, Any]:
    """The checksum catches damage and edits, such as a new alpha beside the old threshold."""
    try:
        content = json.loads(path.read_bytes())
        if content.pop("kind") == _KIND:
            check_format("selector", content.pop("format"), path)
            if content.pop("checksum") == _checksum(content):
                return dict(content)
            raise InputError(f"{path} has changed since it was saved: fit and save it again.")
    except InputError:
        raise
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
        pass
    raise InputError(f"{path} is not a saved Selector.")


def _checksum(content: dict[str, Any]) -> str:
    return content_key(_text(content)).hex()


def _text(content: dict[str, Any]) -> str:
    return json.dumps(content, allow_nan=False, sort_keys=True)
