"""Keep loopback traffic, which carries our own servers' secrets, away from the user's proxy."""

import os
from ipaddress import ip_address

_LOOPBACK = ("127.0.0.1", "localhost", "::1")


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback or ip_address(host).is_unspecified
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"


def bypass_for_loopback() -> None:
    """For this process and its children. Libraries differ in which spelling they read."""
    names = ("no_proxy", "NO_PROXY")
    hosts = [host.strip() for name in names for host in os.environ.get(name, "").split(",")]
    listed = "*" if "*" in hosts else ",".join(dict.fromkeys(filter(None, [*hosts, *_LOOPBACK])))
    os.environ.update(dict.fromkeys(names, listed))
