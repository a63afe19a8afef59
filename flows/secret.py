"""The secret of our own Prefect server, through which any local user could run code as us."""

import os
import secrets
from pathlib import Path

from calibrant.io.atomic import replacing

SECRET = Path("data/.prefect-secret")


def new_secret() -> str:
    return f"calibrant:{secrets.token_urlsafe(32)}"


def kept_secret() -> str:
    """The same after a restart, so that a browser stays logged in, unless others could read it."""
    if not _is_private(SECRET):
        SECRET.unlink(missing_ok=True)
        with replacing(SECRET) as partial:
            partial.touch(0o600)
            partial.write_text(new_secret() + "\n", encoding="utf-8")
    return SECRET.read_text(encoding="utf-8").strip()


def _is_private(path: Path) -> bool:
    if not path.is_file():
        return False
    stat = path.lstat()
    return stat.st_uid == os.geteuid() and not stat.st_mode & 0o077 and stat.st_size > 1
