"""Shards spread over Ray's workers. Only the driver touches the store.

Keeping Ray from sending anything anywhere but to the cluster takes its private parts, so
pyproject.toml ties it to one release.
"""

import errno
import logging
import os
import socket
import tempfile
import traceback
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

from calibrant.errors import InputError
from calibrant.progress import log
from calibrant.shards.job import Job, Shard

LOCAL = "local"
_THIS_MACHINE = (LOCAL, "localhost", "127.0.0.1")


@contextmanager
def connect(address: str) -> Iterator[Any]:
    """Yield the `ray` module, connected to `address` or to a new cluster on loopback."""
    if find_spec("ray") is None:
        raise InputError("compute.ray is set, but Ray is not installed: install the `ray` extra.")
    if address != LOCAL:
        _check_answers(address)
    import ray
    from ray._private import node, ray_constants

    options: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
    with ExitStack() as stack:
        use = stack.enter_context
        use(patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0"))
        # Under `uv run`, Ray would upload the working directory, and the cohort with it.
        use(patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))
        if address.partition(":")[0] in _THIS_MACHINE:
            # Despite its name, this is the one switch that keeps Ray on loopback on Linux too.
            use(patch.dict(os.environ, {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}))
            use(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        if address == LOCAL:
            # Even with the dashboard and usage statistics off, the API server asks the cloud
            # metadata addresses where it is. No option stops it, and nothing here needs it.
            use(patch.object(node.Node, "start_api_server"))
            options |= {
                "include_dashboard": False,
                "resources": {"TPU": 0},  # identifying a TPU also asks a metadata address
                "_temp_dir": use(
                    tempfile.TemporaryDirectory("", "ray", ignore_cleanup_errors=True)
                ),
                "_system_config": {"automatic_object_spilling_enabled": False},
            }
        stack.callback(ray.shutdown)
        try:
            ray.init(address, **options)
        except Exception as error:  # a plain Exception, on a machine too busy to start it in time
            raise OSError(errno.EAGAIN, f"Ray did not start: {error}") from error
        yield ray


def _check_answers(address: str) -> None:
    """Ray itself would keep trying for many minutes."""
    host, _, port = address.rpartition(":")
    if not (host and "/" not in host and port.isdecimal() and int(port) < 2**16):
        raise InputError(f"compute.ray is {address!r}: it should be null, local or HOST:PORT.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except OSError:
        raise OSError(errno.EHOSTUNREACH, f"No Ray cluster answers at {address}") from None


CORES_PER_WORKER = 8
LOSSES_IN_A_ROW = 3  # for each worker


class _Worker:
    """Returns its exceptions, as Ray would log a raised one with any report that it quotes."""

    def load(self, job: Job, identity: str) -> Exception | None:
        try:
            if job.identity() != identity:
                raise InputError(
                    "A Ray worker has another model, or another version of calibrant or of its "
                    "libraries, than this machine. Install the same on every node."
                )
            self._work = job.load()
        except Exception as error:
            return _without_data(error)
        return None

    def run(self, items: list[Any]) -> list[bytes] | Exception:
        try:
            return self._work(items)
        except Exception as error:
            return _without_data(error)


def run_on_ray(
    job: Job, identity: str, shards: Iterator[Shard], count: int, address: str
) -> Generator[Shard, None, None]:
    """Yield each of `count` shards' positions and results, as they finish.

    A lost worker is replaced, and its shard goes to whichever worker is free first.
    """
    with connect(address) as ray:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        workers, share = plan_workers(nodes, getattr(job, "device", "cpu"))
        workers, worker_class = min(workers, count), ray.remote(**share)(_Worker)
        log.info("Ray: %d workers on %s", workers, "GPUs" if share["num_gpus"] else "CPUs")
        idle: list[Any] = []
        again: list[Shard] = []
        busy: dict[Any, tuple[Any, Shard | None]] = {}  # a worker that is loading has no shard
        losses = 0
        while count:
            while len(idle) + len(busy) < workers:
                worker = worker_class.remote()
                busy[worker.load.remote(job, identity)] = worker, None
            while idle and (shard := again.pop() if again else next(shards, None)):
                worker = idle.pop()
                busy[worker.run.remote(shard[1])] = worker, shard
            (answer,), _ = ray.wait(list(busy))
            worker, shard = busy.pop(answer)
            try:
                outcome = ray.get(answer)
            except ray.exceptions.RayError as error:
                ray.kill(worker)
                again += [shard] if shard else []
                losses += 1
                _report_loss(error, hopeless=losses >= LOSSES_IN_A_ROW * workers)
                continue
            if isinstance(outcome, Exception):
                raise outcome
            idle.append(worker)
            if shard:
                count, losses = count - 1, 0
                yield shard[0], outcome


def plan_workers(nodes: list[dict[str, float]], device: str) -> tuple[int, dict[str, int]]:
    """How many workers the nodes' resources hold, and what each reserves."""
    gpus = sum(int(node.get("GPU", 0)) for node in nodes)
    if gpus and device != "cpu":
        return gpus, {"num_gpus": 1, "num_cpus": 0}
    cores = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
    if not cores:
        raise InputError("The Ray cluster has no node with a CPU or a GPU that this job can use.")
    each = min(max(min(cores) // 2, 1), CORES_PER_WORKER)
    return sum(count // each for count in cores), {"num_gpus": 0, "num_cpus": each}


def _report_loss(error: Exception, hopeless: bool) -> None:
    if hopeless:
        raise OSError(
            errno.ECHILD,
            f"Ray's workers keep failing ({type(error).__name__}); finished shards are kept. "
            "Check that every node has calibrant installed, and memory enough",
        ) from None
    log.warning("Ray lost a worker (%s); starting another", type(error).__name__)


def _without_data(error: Exception) -> Exception:
    if isinstance(error, InputError):
        return InputError(str(error))
    if isinstance(error, FileNotFoundError):
        return InputError(
            "A Ray worker can't find a file. Every node needs the workspace and the models at "
            "the same paths as this machine."
        )
    frames = "".join(traceback.format_tb(error.__traceback__))
    return RuntimeError(f"A Ray worker raised {type(error).__name__}:\n{frames}")
