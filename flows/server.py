"""A Prefect server on loopback, for as long as one command runs.

Prefect has no public call to embed its server or to drain its workers. pyproject.toml bounds it to
the versions tested with this.
"""

import contextvars
import os
import shlex
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import UUID

import uvicorn
from filelock import FileLock
from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import (
    PREFECT_API_AUTH_STRING,
    PREFECT_API_URL,
    PREFECT_SERVER_API_AUTH_STRING,
    temporary_settings,
)

from calibrant.errors import InputError
from calibrant.flows.environment import SECRET, kept_secret, new_secret

_PATIENCE = 20  # seconds


@contextmanager
def prefect_api(port: int | None = None) -> Iterator[str]:
    """The team's server if PREFECT_API_URL names one, and otherwise our own. Yields its address.

    With a port, ours has a UI and a scheduler. It runs in a thread: Prefect's own temporary server
    is a second process, which imports Prefect all over again and outlives a killed run.
    """
    if url := PREFECT_API_URL.value():
        with get_client(sync_client=True) as client:
            if client.api_healthcheck():
                raise InputError("The Prefect server that PREFECT_API_URL names does not answer.")
        yield url.removesuffix("/api")
        return
    secret = _users_secret() or (new_secret() if port is None else kept_secret())
    guard: dict[Any, Any] = {
        PREFECT_SERVER_API_AUTH_STRING: secret,
        PREFECT_API_AUTH_STRING: secret,
    }
    with temporary_settings(guard), _own_server(port) as address:
        yield address


def how_to_log_in() -> str:
    """Where the UI's password is, and never the password. Ask before starting the server."""
    if PREFECT_API_URL.value():
        return "It is your team's server: log in as usual."
    if _users_secret():
        return "Log in with the auth string that you have set for Prefect."
    return f"Log in with the line that `cat {shlex.quote(str(SECRET.absolute()))}` prints."


def _users_secret() -> str | None:
    return PREFECT_SERVER_API_AUTH_STRING.value() or PREFECT_API_AUTH_STRING.value()


@contextmanager
def _own_server(port: int | None) -> Iterator[str]:
    from prefect.server.api.server import create_app

    try:
        listener = socket.create_server(("127.0.0.1", port or 0))
    except OSError:
        raise InputError(f"Port {port} is taken: give another with --port.") from None
    app = create_app(ephemeral=port is None)
    server = uvicorn.Server(
        uvicorn.Config(app, log_config=None, log_level="critical", timeout_graceful_shutdown=2)
    )
    context = contextvars.copy_context()  # The secret is in it, and websockets look it up there.
    thread = threading.Thread(target=context.run, args=(server.run, [listener]), daemon=True)
    with _whole_database():
        thread.start()
        while not server.started:
            if not thread.is_alive():
                home = os.environ["PREFECT_HOME"]
                raise InputError(f"Prefect can't use its database in {home}. Is the disk full?")
            time.sleep(0.02)
    try:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with temporary_settings({PREFECT_API_URL: f"{address}/api"}):
            yield address
    finally:
        EventsWorker.drain_all()
        APILogWorker.drain_all()
        server.should_exit = True
        thread.join(_PATIENCE)


@contextmanager
def _whole_database() -> Iterator[None]:
    """A new database takes seconds to make, and Prefect can't go on from half of one."""
    home = Path(os.environ["PREFECT_HOME"])
    home.mkdir(parents=True, exist_ok=True)
    unfinished = home / "unfinished"
    with FileLock(home / "start.lock"):
        if unfinished.exists() or not (home / "prefect.db").exists():
            unfinished.touch()
            for file in home.glob("prefect.db*"):
                file.unlink()
        yield
        unfinished.unlink(missing_ok=True)


def wait_until_recorded(flow_run: UUID | None, tasks: int) -> None:
    """Task states reach the database through a queue, which is lost when the server stops."""
    deadline = time.monotonic() + _PATIENCE
    of_run = FlowRunFilter.model_validate({"id": {"any_": [flow_run]}})
    with get_client(sync_client=True) as client:
        while time.monotonic() < deadline:
            runs = client.read_task_runs(flow_run_filter=of_run)
            if sum(bool(run.state and run.state.is_final()) for run in runs) >= tasks:
                return
            time.sleep(0.05)
