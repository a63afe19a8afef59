"""The Prefect server that `run` starts, and the way to it."""

import os
import sys
import time

import pytest

from calibrant.flows.environment import SECRET, kept_secret
from calibrant.proxy import bypass_for_loopback
from calibrant.telemetry import OFF

from .driver import Workspace

ASK = """
import httpx, pathlib
from calibrant.flows.environment import configure_prefect
configure_prefect(pathlib.Path.cwd())
from calibrant.flows.server import prefect_api
with prefect_api() as address:
    for auth in (None, ("me", "mine")):
        url = f"{address}/api/flow_runs/filter"
        print("answer", httpx.post(url, auth=auth, trust_env=False, timeout=60).status_code)
"""


@pytest.mark.slow
def test_the_users_own_secret_wins(env, tmp_path):
    (tmp_path / "data").mkdir()
    settings = {"PREFECT_SERVER_API_AUTH_STRING": "me:mine"}
    text = Workspace(tmp_path, env | OFF | settings).call(sys.executable, "-c", ASK).text
    assert "answer 401\nanswer 200\n" in text


@pytest.mark.slow
def test_a_database_that_a_kill_left_half_made_is_made_anew_and_needs_the_secret(env, tmp_path):
    (home := tmp_path / "data/.prefect").mkdir(parents=True)
    workspace = Workspace(tmp_path, env | OFF)
    with workspace.start(sys.executable, "-c", ASK) as process:
        while not (home / "prefect.db-wal").exists() and process.poll() is None:
            time.sleep(0.05)
        time.sleep(0.5)
        process.kill()
    assert (home / "unfinished").exists()
    assert "answer 401\nanswer 401\n" in workspace.call(sys.executable, "-c", ASK).text
    assert not (home / "unfinished").exists()


def test_the_secret_is_kept_until_others_could_have_read_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = kept_secret()
    assert kept_secret() == first
    SECRET.chmod(0o640)
    assert kept_secret() != first
    assert SECRET.stat().st_mode & 0o777 == 0o600


@pytest.mark.slow
def test_a_run_bypasses_the_proxy(logits_workspace, proxy):
    workspace = logits_workspace()
    workspace.env |= proxy.settings
    assert workspace.run("sets").ran
    assert not proxy.was_called()


@pytest.mark.parametrize(
    ("own", "expected"), [("a.org, localhost", "a.org,localhost,127.0.0.1,::1"), ("*", "*")]
)
def test_the_users_exceptions_to_the_proxy_stay(monkeypatch, own, expected):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("NO_PROXY", own)
    bypass_for_loopback()
    assert os.environ["no_proxy"] == os.environ["NO_PROXY"] == expected
