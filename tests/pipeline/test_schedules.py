"""When a job counts as failed or missed, and real scheduled runs on a real Prefect server."""

import contextlib
import os
import signal
import socket
import time
from argparse import ArgumentParser
from datetime import UTC, datetime, timedelta

import httpx
import psutil
import pytest
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from calibrant.commands.serve import _jobs, add_arguments
from calibrant.errors import InputError
from calibrant.workspace import schedule

from ..live.questions import save, sums
from .driver import EVERY_STAGE, MARKER, init
from .test_nothing_leaks import assert_no_leak, shareable_bytes

GRACE = timedelta(minutes=10)


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return schedule.ScheduledJob(
        "pipeline", "0 2 * * *", "Europe/Paris", None, 60, "succeeded", "2030-01-01T01:30:00+00:00"
    )


def test_a_run_is_missed_once_its_grace_has_passed(job):
    assert job.fault(datetime(2030, 1, 2, 1, 9, tzinfo=UTC), GRACE) is None
    assert "2030-01-02 02:00 CET" in job.fault(datetime(2030, 1, 2, 1, 11, tzinfo=UTC), GRACE)


def test_a_run_is_a_fault_once_it_is_stuck_or_killed(job):
    job.record("running")
    later = datetime.now(UTC) + timedelta(days=3)
    with schedule.turn("pipeline"):
        assert job.fault(datetime.now(UTC), GRACE) is None
        assert "still going" in job.fault(later, GRACE)
    assert "killed" in job.fault(later, GRACE)


def test_a_restart_hides_no_failure(job):
    job.record("failed", "the cause")
    schedule.replace_jobs([schedule.ScheduledJob("pipeline", "0 3 * * *", "UTC", None, 60)])
    assert "the cause" in schedule.read_jobs()["pipeline"].fault(datetime.now(UTC), GRACE)


@pytest.mark.parametrize(("cron", "zone"), [("nightly", "UTC"), ("0 2 * * *", "Paris")])
def test_a_bad_schedule_is_named(cron, zone):
    with pytest.raises(InputError, match=r"nightly|Paris"):
        schedule.ScheduledJob("pipeline", cron, zone, None, 60).due_after(datetime.now(UTC))


def test_an_audit_needs_no_reports_but_triage_needs_an_inbox():
    add_arguments(parser := ArgumentParser())
    _, audit = _jobs(parser.parse_args(["--cron", "0 2 * * *", "--audit-cron", "0 5 * * *"]))
    assert (audit.name, audit.cron, audit.source) == ("audit", "0 5 * * *", None)
    with pytest.raises(InputError, match="needs --inbox"):
        _jobs(parser.parse_args(["--cron", "0 2 * * *", "--triage-cron", "0 5 * * *"]))


class Server:
    def __init__(self, workspace, *arguments):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.workspace, self.address = workspace, f"http://127.0.0.1:{port}"
        self.process = workspace.start(
            "calibrant", "serve", "--port", port, "--retry-delay", 1, *arguments
        )

    @property
    def secret(self):
        own = self.workspace.env.get("PREFECT_SERVER_API_AUTH_STRING")
        return own or (self.workspace / "data/.prefect-secret").read_text().strip()

    def post(self, path, secret):
        auth = secret and tuple(secret.split(":"))
        url = f"{self.address}/api/{path}"
        for _ in range(30):  # While its SQLite file is locked, Prefect asks clients to try again.
            answer = httpx.post(url, json={}, auth=auth, timeout=30, trust_env=False)
            if answer.status_code != 503:
                break
            time.sleep(1)
        return answer

    def read(self, what):
        try:
            return self.post(f"{what}/filter", self.secret).raise_for_status().json()
        except (httpx.TransportError, FileNotFoundError):
            assert self.process.poll() is None, self.process.stdout.read()
            return []

    def wait_for(self, what, test):
        for _ in range(300):
            if found := [item for item in self.read(what) if test(item)]:
                return found[0]
            time.sleep(1)
        pytest.fail(f"none of the {what} is as expected: {self.kill().text}")

    def trigger(self, flow):
        deployment = self.wait_for("deployments", lambda d: d["entrypoint"].endswith(flow))
        path = f"deployments/{deployment['id']}/create_flow_run"
        return self.post(path, self.secret).raise_for_status().json()["id"]

    def open(self, open_page, path):
        """Log in to the UI, as its owner would."""
        page = open_page(f"{self.address}/{path}")
        page.locator("input[type=password]").fill(self.secret)
        page.keyboard.press("Enter")
        page.locator("input[type=password]").wait_for(state="detached")
        page.goto(f"{self.address}/{path}")
        return page

    def ended(self, run):
        final = ("COMPLETED", "FAILED", "CANCELLED", "CRASHED")
        return self.wait_for("flow_runs", lambda r: r["id"] == run and r["state_type"] in final)

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        return self.workspace.finish(self.process, fails=True)


@pytest.fixture
def serve():
    servers = []
    yield lambda *arguments: servers.append(Server(*arguments)) or servers[-1]
    for server in servers:
        if server.process.poll() is None:
            server.kill()


@pytest.mark.slow
def test_a_scheduled_run_is_summarised_in_the_ui_and_committed(finished, serve, open_page):
    finished.set({"select.alpha": 0.4})
    (finished / "notes.txt").write_text("mine")
    finished.git("add", "notes.txt")
    server = serve(finished, "--cron", "* * * * *")

    summary = server.wait_for("artifacts", lambda artifact: artifact["key"] == "pipeline-summary")
    tally = f"2 stages ran and {len(EVERY_STAGE) - 2} were cached"
    assert tally in summary["data"]
    assert server.ended(summary["flow_run_id"])["auto_scheduled"]
    assert "select:" in finished.git("show", "HEAD", "--function-context", "--", "dvc.lock")
    assert finished.git("status", "--porcelain") == "A  notes.txt\n M params.yaml\n"
    finished.calibrant("status")
    listening = {c.laddr.ip for c in psutil.Process(server.process.pid).net_connections()}
    assert listening == {"127.0.0.1"}

    page = server.open(open_page, f"artifacts/artifact/{summary['id']}")
    page.get_by_text(tally).first.wait_for()
    page.close()
    server.kill()
    assert_no_leak(finished)


@pytest.mark.slow
def test_questions_are_triaged_and_audited_on_a_schedule(env, serve, tmp_path):
    workspace = init(tmp_path / "w", env, "--cohort", save(sums(600), tmp_path / "cohort.jsonl"))
    workspace.set({"study.labelled": [100], "study.splits": 2})
    workspace.run("reports")
    workspace.calibrant("release")
    rows = [row | {"question": f"{MARKER} {row['question']}"} for row in sums(40, 1000)]
    inbox = save(rows, tmp_path / "in/a.jsonl", "id", "question", "greedy", "samples").parent
    later = save(rows, tmp_path / "later.jsonl", "id", "references")
    server = serve(workspace, "--cron", "0 0 29 2 *", "--inbox", inbox, "--reports", later)

    for job, said in [("triage", "questions: 40"), ("audit", "new references: 40")]:
        assert server.ended(server.trigger(job))["state_type"] == "COMPLETED"
        server.wait_for("artifacts", lambda artifact, said=said: said in artifact["data"])
    assert "audit: succeeded" in workspace.calibrant("status").text
    assert MARKER not in server.kill().text
    assert [where for where, found in shareable_bytes(workspace) if MARKER.encode() in found] == []


@pytest.mark.slow
def test_serve_answers_only_its_owner_and_bypasses_a_proxy(
    logits_workspace, serve, proxy, open_page
):
    workspace = logits_workspace()
    workspace.set({"nli.model": "absent/on/purpose"})  # Only the sets flow runs.
    workspace.env |= proxy.settings
    server = serve(workspace, "--cron", "0 0 29 2 *")
    run = server.trigger("pipeline")
    for wrong in (None, "calibrant:wrong"):
        assert server.post("flow_runs/filter", wrong).status_code == 401
    events = f"{server.address.replace('http', 'ws')}/api/events/in"
    with pytest.raises(WebSocketException), connect(events, proxy=None):
        pass

    server.ended(run)
    assert (workspace / "data/report/sets.txt").exists()
    summary = server.wait_for("artifacts", lambda artifact: artifact["key"] == "pipeline-summary")
    page = server.open(open_page, f"artifacts/artifact/{summary['id']}")
    page.get_by_text("absent/on/purpose").first.wait_for()
    page.close()
    assert f"cat {workspace / 'data/.prefect-secret'}" in server.kill().text
    assert (workspace / "data/.prefect-secret").stat().st_mode & 0o777 == 0o600
    (workspace / "logits.npz").unlink()  # Git's log is read as text.
    workspace.commit()
    password = server.secret.partition(":")[2].encode()
    assert [where for where, found in shareable_bytes(workspace) if password in found] == []
    assert not proxy.was_called()


@pytest.mark.slow
def test_retries_overlaps_and_restarts(finished, serve, tmp_path):
    task = finished.use_own_package(tmp_path / "edited") / "tasks/select.py"
    task.write_text(
        task.read_text() + "\n_run = run\n\n\ndef run(params):\n    import time\n"
        "    from pathlib import Path\n"
        "    tries = Path('../tries')\n    tries.write_text(tries.read_text() + '.')\n"
        "    while Path('../hold').exists():\n        time.sleep(0.1)\n"
        "    if tries.read_text() == 'flaky.':\n        raise ConnectionResetError(104, 'Reset')\n"
        "    if tries.read_text().startswith('bad'):\n        raise ValueError\n"
        "    _run(params)\n"
    )
    tries, hold, never = tmp_path / "tries", tmp_path / "hold", ("--cron", "0 0 29 2 *")
    server = serve(finished, *never)

    tries.write_text("bad")
    assert server.ended(server.trigger("pipeline"))["state_type"] == "FAILED"
    assert tries.read_text() == "bad."
    assert "select failed" in finished.calibrant("status", fails=True).text

    tries.write_text("")
    hold.touch()
    cut_off = server.trigger("pipeline")
    server.wait_for("flow_runs", lambda run: tries.read_text())
    assert server.ended(server.trigger("pipeline"))["state_name"] == "Skipped"
    server.kill()
    assert "killed" in finished.calibrant("status", fails=True).text

    tries.write_text("flaky")
    hold.unlink()
    server = serve(finished, *never)
    assert server.ended(cut_off)["state_type"] == "CRASHED"
    server.wait_for("artifacts", lambda artifact: "pipeline succeeded" in artifact["data"])
    assert tries.read_text() == "flaky.."
    finished.calibrant("status")


@pytest.mark.slow
def test_a_teams_server_records_a_run_with_nothing_to_do(finished, serve):
    server = serve(finished, "--cron", "0 0 29 2 *")
    server.wait_for("deployments", bool)
    before = {run["id"] for run in server.read("flow_runs")}
    finished.env |= {"PREFECT_API_URL": f"{server.address}/api"}
    finished.env |= {"PREFECT_API_AUTH_STRING": server.secret}
    assert not finished.run().ran
    new = {run["id"] for run in server.read("flow_runs")} - before
    tasks = [task for task in server.read("task_runs") if task["flow_run_id"] in new]
    assert {t["name"]: t["state_name"] for t in tasks} == dict.fromkeys(EVERY_STAGE, "Cached")
