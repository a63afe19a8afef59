"""Keep loopback traffic, which carries our own servers' secrets, away from the user's proxy."""

import os

_LOOPBACK = ("127.0.0.1", "localhost", "::1")


def bypass_for_loopback() -> None:
    """For this process and its children. Libraries differ in which spelling they read."""
    names = ("no_proxy", "NO_PROXY")
    hosts = [host.strip() for name in names for host in os.environ.get(name, "").split(",")]
    listed = "*" if "*" in hosts else ",".join(dict.fromkeys(filter(None, [*hosts, *_LOOPBACK])))
    os.environ.update(dict.fromkeys(names, listed))
