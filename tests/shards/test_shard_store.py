import errno
import resource
import signal
import subprocess
import sys
from dataclasses import dataclass, field

import pytest
from hypothesis import given
from hypothesis import strategies as st

from calibrant.errors import InputError
from calibrant.io.hashes import content_key, hash_model
from calibrant.shards import store as store_module
from calibrant.shards.job import job_identity
from calibrant.shards.run import compute


@dataclass
class Echo:
    """Its results name the shard's first item, as a model's last bits depend on its batch."""

    name: str = "echo"
    size: int = 1
    loads: int = 0
    seen: list = field(default_factory=list)

    def identity(self):
        return self.name

    def load(self):
        self.loads += 1
        return self.work

    def work(self, items):
        self.seen += items
        return [f"{item}/{items[0]}".encode() * self.size for item in items]


def run(job, items, store, shard_size=3):
    return list(compute(job, items, items, store, shard_size))


def numbered(start, stop):
    return [str(number) for number in range(start, stop)]


@given(st.lists(st.lists(st.sampled_from("abcdefgh")), min_size=1, max_size=3), st.integers(1, 4))
def test_results_come_in_order_and_each_item_is_computed_once(tmp_path_factory, requests, size):
    store, job = tmp_path_factory.mktemp("store"), Echo()
    for items in requests:
        assert [result[:1].decode() for result in run(job, items, store, size)] == items
    assert job.seen == list(dict.fromkeys(item for items in requests for item in items))


def test_the_model_is_not_loaded_when_nothing_is_missing(tmp_path):
    job = Echo()
    assert run(job, numbered(0, 10), tmp_path) == run(job, numbered(0, 10), tmp_path)
    assert job.loads == 1


def test_another_identity_shares_no_result(tmp_path):
    other = Echo("other")
    run(Echo(), numbered(0, 5), tmp_path)
    run(other, numbered(0, 5), tmp_path)
    assert other.seen == numbered(0, 5)


def test_a_job_that_drops_a_result_stores_nothing_of_that_shard(tmp_path):
    class Dropping(Echo):
        def work(self, items):
            return super().work(items)[:-1]

    with pytest.raises(ValueError, match="zip"):
        run(Dropping(), numbered(0, 3), tmp_path)
    job = Echo()
    run(job, numbered(0, 3), tmp_path)
    assert job.seen == numbered(0, 3)


KILLED_WHILE_SAVING = """
import os, sys
from pathlib import Path
from calibrant.shards.run import compute

class Job:
    def identity(self):
        return "echo"

    def load(self):
        return self.work

    def work(self, items):
        for item in items:  # lazily, so that the kill lands inside the transaction
            if item == sys.argv[2]:
                os.kill(os.getpid(), 9)
            yield f"{item}/{items[0]}".encode() * 100_000

items = [str(number) for number in range(40)]
list(compute(Job(), items, items, Path(sys.argv[1]), 10))
"""


@pytest.mark.parametrize("victim", [0, 19, 38])
def test_a_killed_run_resumes_to_the_unbroken_result(tmp_path, victim):
    command = [sys.executable, "-c", KILLED_WHILE_SAVING, tmp_path / "killed", str(victim)]
    assert subprocess.run(command).returncode == -signal.SIGKILL
    job, items = Echo(size=100_000), numbered(0, 40)
    resumed = run(job, items, tmp_path / "killed", 10)
    assert job.seen == items[victim // 10 * 10 :]
    assert resumed == run(Echo(size=100_000), items, tmp_path / "unbroken", 10)


@pytest.mark.parametrize("room", [0, 20_000, 150_000, 400_000])
def test_a_run_that_could_not_write_resumes_to_the_unbroken_result(tmp_path, monkeypatch, room):
    monkeypatch.setattr("sys.dont_write_bytecode", True)  # The limit would cut .pyc files short.
    items, limits = numbered(0, 40), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(OSError, match="finished shards are kept"):
            run(Echo(size=4000), items, tmp_path / "full")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    job = Echo(size=4000)
    assert run(job, items, tmp_path / "full") == run(Echo(size=4000), items, tmp_path / "roomy")
    assert (len(job.seen) < 40) == (room >= 150_000)


def test_no_space_is_reported_as_such(tmp_path, monkeypatch):
    small = store_module._RESULTS + "PRAGMA max_page_count = 20;"
    monkeypatch.setattr(store_module, "_RESULTS", small)
    with pytest.raises(OSError, match="No space left") as failure:
        run(Echo(size=4000), numbered(0, 40), tmp_path)
    assert failure.value.errno == errno.ENOSPC


def test_the_store_holds_the_last_three_requests_and_no_more(tmp_path):
    sizes = []
    for night in range(9):
        run(Echo(f"model {night}", size=2000), numbered(10, 60), tmp_path, 50)
        sizes.append(sum(path.stat().st_size for path in tmp_path.iterdir()))
    assert max(sizes) < 3.2 * sizes[0]
    kept, dropped = Echo("model 6", size=2000), Echo("model 5", size=2000)
    run(kept, numbered(10, 60), tmp_path)
    run(dropped, numbered(10, 60), tmp_path)
    assert (len(kept.seen), len(dropped.seen)) == (0, 50)


def test_retries_do_not_push_out_earlier_results(tmp_path):
    job = Echo()
    run(job, numbered(0, 10), tmp_path)
    for _ in range(5):
        run(Echo("trial"), numbered(0, 2), tmp_path)
    run(job, numbered(0, 10), tmp_path)
    assert job.loads == 1


def test_a_second_run_on_one_store_is_refused_and_harms_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "LOCK_WAIT_SECONDS", 0.01)
    items = numbered(0, 3)
    first = compute(Echo(), items, items, tmp_path, 1)
    assert next(first) == b"0/0"
    with pytest.raises(OSError, match="Another run") as refusal:
        run(Echo(), ["other"], tmp_path)
    assert refusal.value.errno == errno.EBUSY
    assert list(first) == [b"1/1", b"2/2"]


def test_a_damaged_store_is_named(tmp_path):
    run(Echo(), numbered(0, 3), tmp_path)
    next(tmp_path.glob("*.sqlite")).write_bytes(b"not a database" * 100)
    with pytest.raises(InputError, match="damaged"):
        run(Echo(), numbered(0, 3), tmp_path)


def test_keys_tell_where_the_parts_end():
    assert content_key("ab", "c") != content_key("a", "bc")


def test_a_model_is_known_by_its_content_and_not_its_place(tmp_path):
    for name, weights in [("a", b"1"), ("b", b"1"), ("c", b"2")]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "model.safetensors").write_bytes(weights)
    assert hash_model(tmp_path / "a") == hash_model(tmp_path / "b") != hash_model(tmp_path / "c")


def test_settings_code_and_libraries_each_change_the_identity():
    identities = {
        job_identity({"seed": 0}, "calibrant.errors"),
        job_identity({"seed": 1}, "calibrant.errors"),
        job_identity({"seed": 0}, "calibrant.progress"),
        job_identity({"seed": 0}, "calibrant.errors", "numpy"),
    }
    assert len(identities) == 4
