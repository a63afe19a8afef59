"""Run the review server on loopback until it is told to stop."""

import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI

from calibrant.errors import InputError, describe
from calibrant.progress import log


def listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError):
        raise InputError(f"Port {port} can't be used: give another with --port.") from None
    # Connections inherit it. Without it, each answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(app: FastAPI, listener: socket.socket, ready: Callable[[], None]) -> None:
    """Returns after Ctrl-C, a plain `kill`, or the closing of the terminal."""
    config = uvicorn.Config(
        app,
        log_config=None,
        log_level="critical",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=2,
    )
    server = uvicorn.Server(config)
    stops = [signal.SIGINT, signal.SIGTERM]
    stops += [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)  # under nohup
    before = {stop: signal.signal(stop, server.handle_exit) for stop in stops}
    try:
        ready()
        server.run([listener])
    finally:
        for stop, handler in before.items():
            signal.signal(stop, handler)


@contextmanager
def every(seconds: float, work: Callable[[], None]) -> Iterator[None]:
    """In a thread of its own. A failure is logged, and the next turn tries again."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(seconds):
            try:
                work()
            except Exception as error:
                log.warning("calibrant: %s", describe(error))

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
