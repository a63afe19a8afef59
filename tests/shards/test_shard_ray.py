"""Real Ray clusters, on loopback."""

import ipaddress
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from calibrant.errors import InputError
from calibrant.shards.ray import plan_workers
from calibrant.shards.run import compute

pytest.importorskip("ray")

MARKER = "zebrafinch"
# Large enough to pass through Ray's object store.
ITEMS = [f"{MARKER} {number} " * 5000 for number in range(24)]


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    """Ray keeps its token under the home folder."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_AUTH_TOKEN", "test-" + "0" * 32)


@pytest.fixture
def ray_files(monkeypatch):
    """The content of every file in Ray's temporary folder, taken just before its removal."""
    files = {}

    class Watched(tempfile.TemporaryDirectory):
        def cleanup(self):
            paths = [path for path in Path(self.name).rglob("*") if path.is_file()]
            files.update({path: path.read_bytes() for path in paths})
            super().cleanup()

    monkeypatch.setattr(tempfile, "TemporaryDirectory", Watched)
    return files


def job_with(before_shard, identity=lambda: "job"):
    class Job:  # local, so that it travels by value: workers can't import this file
        def identity(self):
            return identity()

        def load(self):
            def work(items):
                before_shard(items)
                return [f"{item}/{items[0][:20]}".encode() for item in items]

            return work

    return Job()


def run(job, store, ray=None):
    return list(compute(job, ITEMS, ITEMS, store, 2, ray))


def assert_left_nothing(files):
    assert any(path.name.startswith("worker-") for path in files)
    assert not [path for path, content in files.items() if MARKER.encode() in content]
    assert not any(path.exists() for path in files)


def test_two_workers_give_the_local_result_though_one_is_killed(tmp_path, ray_files):
    workers, killed, seen = tmp_path / "workers", tmp_path / "killed", tmp_path / "seen"
    workers.mkdir()
    driver, victim = os.getpid(), ITEMS[8]

    def before_shard(items):
        (workers / str(os.getpid())).touch()
        deadline = time.monotonic() + 60
        while len(list(workers.iterdir())) < 2 and time.monotonic() < deadline:
            time.sleep(0.05)
        if victim in items and not killed.exists():
            killed.write_text(str(len(list(workers.iterdir()))))
            processes = psutil.Process(driver).children(recursive=True)
            sockets = [one for process in processes for one in process.net_connections()]
            ends = [end.ip for one in sockets for end in (one.laddr, one.raddr) if end]
            seen.write_text(" ".join(ends))
            os.kill(os.getpid(), 9)

    spread = run(job_with(before_shard), tmp_path / "ray", "local")

    assert spread == run(job_with(lambda items: None), tmp_path / "here")
    assert int(killed.read_text()) >= 2
    addresses = {end.removeprefix("::ffff:") for end in seen.read_text().split()}
    assert addresses and all(ipaddress.ip_address(end).is_loopback for end in addresses)
    assert not [path for path in ray_files if path.name in ("dashboard.log", "dashboard.err")]
    assert_left_nothing(ray_files)


@pytest.mark.slow
def test_a_workers_exception_leaves_without_the_report_that_it_quotes(tmp_path, ray_files, capfd):
    def fail(items):
        raise KeyError(items[0])

    with pytest.raises(RuntimeError, match="KeyError") as failure:
        run(job_with(fail), tmp_path, "local")
    assert MARKER not in str(failure.value) + "".join(capfd.readouterr())
    assert_left_nothing(ray_files)


@pytest.mark.slow
def test_a_shard_that_kills_every_worker_ends_the_run_and_the_rest_is_kept(tmp_path):
    victim, left = ITEMS[-1], []
    with pytest.raises(OSError, match="keep failing"):
        run(job_with(lambda items: victim in items and os.kill(os.getpid(), 9)), tmp_path, "local")
    run(job_with(left.extend), tmp_path)
    assert left == ITEMS[-2:]


def test_an_address_where_nothing_listens_fails_at_once(tmp_path):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(OSError, match="No Ray cluster answers"):
            run(job_with(print), tmp_path, f"127.0.0.1:{reserved.getsockname()[1]}")


@pytest.mark.parametrize("address", ["locl", "localhost:port", ":6379", "localhost:99999"])
def test_a_malformed_address_is_explained(tmp_path, address):
    with pytest.raises(InputError, match="HOST:PORT"):
        run(job_with(print), tmp_path, address)


STANDING_CLUSTER = """
from calibrant.shards.ray import connect
with connect("local") as ray:
    print(ray.get_runtime_context().gcs_address, flush=True)
    input()
"""


@pytest.mark.slow
def test_a_standing_cluster_is_used_by_its_address_and_must_match_the_driver(tmp_path):
    command, pipe = [sys.executable, "-c", STANDING_CLUSTER], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as cluster:
        address = next(line for line in cluster.stdout if line.startswith("127.")).strip()
        job = job_with(lambda items: None)
        assert run(job, tmp_path / "ray", address) == run(job, tmp_path / "here")
        differing = job_with(lambda items: None, identity=lambda: str(os.getpid()))
        with pytest.raises(InputError, match="another version"):
            run(differing, tmp_path / "other", address)
        cluster.communicate("\n")


@pytest.mark.parametrize(
    ("nodes", "device", "workers", "gpus", "cores"),
    [
        ([{"CPU": 2}], "auto", 2, 0, 1),
        ([{"CPU": 1}], "auto", 1, 0, 1),
        ([{"CPU": 64, "GPU": 4}, {"CPU": 8, "GPU": 1}], "auto", 5, 1, 0),
        ([{"CPU": 64, "GPU": 4}], "cpu", 8, 0, 8),
        ([{}, {"CPU": 8}, {"CPU": 16}], "auto", 6, 0, 4),
    ],
)
def test_one_worker_for_each_gpu_or_else_for_a_share_of_cores(nodes, device, workers, gpus, cores):
    assert plan_workers(nodes, device) == (workers, {"num_gpus": gpus, "num_cpus": cores})
