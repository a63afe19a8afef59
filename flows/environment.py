"""Prefect's settings, which it reads when it is first imported, and our own server's secret."""

import os
import secrets
from pathlib import Path

from calibrant.io.atomic import replacing


def configure_prefect(workspace: Path, port: int | None = None) -> None:
    """Keep its database in the workspace and its log out of ours. The user's own settings win."""
    home = workspace / "data" / ".prefect"
    defaults = {
        "PREFECT_HOME": str(home),
        "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
        "PREFECT_SERVER_LOGGING_LEVEL": "CRITICAL",
        "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
        # By default any web page open in a browser on this machine could use the API.
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": f"http://127.0.0.1:{port or 0}",
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
    }
    for name, value in defaults.items():
        os.environ.setdefault(name, value)


# Without the secret, any local user could run code as us through the server.
SECRET = Path("data/.prefect-secret")


def has_team_server() -> bool:
    """Prefect takes most of a second to import, so it is asked only if it has a file to read."""
    home = Path(os.environ["PREFECT_HOME"])
    files = (".env", "prefect.toml", "pyproject.toml", home / "profiles.toml")
    if "PREFECT_PROFILES_PATH" in os.environ or any(Path(file).exists() for file in files):
        from prefect.settings import PREFECT_API_URL

        return bool(PREFECT_API_URL.value())
    return bool(os.environ.get("PREFECT_API_URL"))


def new_secret() -> str:
    return f"calibrant:{secrets.token_urlsafe(32)}"


def kept_secret() -> str:
    """The same after a restart, so that a browser stays logged in, unless others could read it."""
    if not _is_private(SECRET):
        write_secret(SECRET, new_secret())
    return SECRET.read_text(encoding="utf-8").strip()


def write_secret(path: Path, secret: str) -> None:
    """For this user's eyes alone, whatever mode an older file had."""
    path.unlink(missing_ok=True)
    with replacing(path) as partial:
        partial.touch(0o600)
        partial.write_text(secret + "\n", encoding="utf-8")


def _is_private(path: Path) -> bool:
    if not path.is_file():
        return False
    stat = path.lstat()
    return stat.st_uid == os.geteuid() and not stat.st_mode & 0o077 and stat.st_size > 1
