"""Dealing and recording, through the server's API."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import httpx
import pytest

from calibrant.errors import InputError
from calibrant.live import verdicts
from calibrant.live.verdicts import AUDIT, CALIBRATION, PICKED
from calibrant.review import journal
from calibrant.review.serving import every

from . import served
from .served import SECRET, desk_of, drafts, rows_of, serving

KEY = {"Authorization": f"Bearer {SECRET}"}


def client(address):
    return httpx.Client(base_url=f"{address}api/", headers=KEY, trust_env=False)


def answer(desk, reader, case, verdict="aligned", job=CALIBRATION):
    desk.record(job, reader, case.study_id, verdicts.digest(case.draft), verdict, "")


def test_a_sample_is_dealt_in_order_to_one_reader_at_a_time(tmp_path, monkeypatch):
    one, other = (desk_of(tmp_path / "journal", drafts(4)) for _ in range(2))
    first = one.deal(CALIBRATION, "a", passed_over=["s0"]).case
    assert rows_of(tmp_path / "journal")[["study_id", "verdict"]].values.tolist() == [
        ["s0", "dealt"]
    ]
    second = other.deal(CALIBRATION, "b").case
    assert [first.study_id, second.study_id] == ["s0", "s1"]
    one.leave("a")
    assert other.deal(CALIBRATION, "b").case == second
    answer(other, "b", second)
    monkeypatch.setattr(journal, "LEASE_SECONDS", -1)
    assert other.deal(CALIBRATION, "b").case == first  # abandoned
    assert one.deal(CALIBRATION, "c").case == first  # and then its page fell silent


@pytest.mark.parametrize("job", [CALIBRATION, AUDIT])
def test_a_sample_takes_verdicts_only_on_what_was_dealt(tmp_path, job):
    pile = drafts(3, job)
    desk = desk_of(tmp_path / "journal", pile)
    dealt = desk.deal(job, "a").case
    for reader, case in [("a", pile.cases[1]), ("b", dealt), ("a", replace(dealt, study_id="x"))]:
        with pytest.raises(InputError, match="wasn't dealt"):
            answer(desk, reader, case, job=job)
    with pytest.raises(InputError, match="since it was shown"):
        answer(desk, "a", replace(dealt, draft="Another."), job=job)
    with pytest.raises(InputError, match="can't be searched"):
        desk.find(job, "s1")
    pile.cases[0] = replace(dealt, draft="After another run.")
    with pytest.raises(InputError, match="wasn't dealt"):
        answer(desk, "a", pile.cases[0], job=job)
    assert rows_of(tmp_path / "journal")["verdict"].tolist() == ["dealt"]


def test_two_servers_share_a_sample_and_a_kill_loses_nothing(tmp_path):
    path = tmp_path / "journal"

    def read(reader, port):
        asked, judged = {"reader": reader, "job": CALIBRATION}, []
        with client(f"http://127.0.0.1:{port}/") as api:
            while case := api.post("deal", json=asked).json()["case"]:
                assert case["notes"] == {}
                said = {"study": case["study"], "draft": case["draft"], "verdict": "aligned"}
                api.post("verdict", json=asked | said).raise_for_status()
                judged.append([case["study"], reader])
        return judged

    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        command = [sys.executable, served.__file__, path]
        servers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
        for server in servers:
            stack.enter_context(server)
            stack.callback(server.send_signal, signal.SIGKILL)
        ports = [int(server.stdout.readline()) for server in servers]
        judged = [pair for pairs in pool.map(read, "abcd", ports * 2) for pair in pairs]
    rows = rows_of(path).query("verdict == 'aligned'")
    assert sorted(rows[["study_id", "reader"]].values.tolist()) == sorted(judged)
    assert len(rows) == rows["study_id"].nunique() == 20
    assert rows["at"].str.endswith("+00:00").all()


def test_only_its_own_page_with_the_secret_is_answered(tmp_path, caplog):
    pile, asked = drafts(2, PICKED), {"reader": "a", "job": PICKED}
    with serving(desk_of(tmp_path / "journal", pile)) as (address, guard), client(address) as api:
        for headers, status in [
            ({"Authorization": ""}, 401),
            ({"Authorization": f"Bearer {SECRET}x"}, 401),
            ({"Authorization": f"Bearer {guard.ticket}"}, 401),
            ({"Host": "review.example"}, 403),
            ({"Origin": "http://127.0.0.1:1"}, 403),
            ({"Origin": "null"}, 403),
            ({"Host": "localhost:9", "Origin": "http://localhost:9"}, 200),  # through a tunnel
        ]:
            response = api.post("deal", json=asked, headers=headers)
            assert response.status_code == status
            assert ("Draft" in response.text) == (status == 200)
            assert response.headers["cache-control"] == "no-store"
        assert "default-src 'none'" in api.get(address).headers["content-security-policy"]
        assert {api.get(address + page).status_code for page in ("docs", "openapi.json")} == {404}
        link = {"secret": guard.ticket}
        assert [api.post("log-in", json=link).status_code for _ in range(2)] == [200, 401]

        said = asked | {"study": "s0", "draft": "", "verdict": "dealt"}
        refused = api.post("verdict", json=said)
        assert refused.status_code == 422 and "s0" not in refused.text
        assert api.post("find", json=asked | {"text": "x" * 1_000_001}).status_code == 413
        pile.find = lambda text: int(text)
        assert api.post("find", json=asked | {"text": "patient-7"}).status_code == 500
    assert "ValueError" in caplog.text and "patient-7" not in caplog.text


def test_verdicts_reach_the_ledger_once_whatever_happens(tmp_path, monkeypatch):
    from filelock import FileLock

    from calibrant.cli import main
    from calibrant.workspace import history, ledger, reviews

    monkeypatch.chdir(tmp_path)
    assert main(["init", "."]) == 0
    desk = desk_of(reviews.JOURNAL, drafts(2))
    answer(desk, "simulated", desk.deal(CALIBRATION, "simulated").case)
    with FileLock(".dvc/tmp/calibrant.lock"):
        assert main(["status"]) == 0  # It doesn't wait for a run.
    assert main(["gc"]) == 0 and not ledger.LEDGER.batches()
    with monkeypatch.context() as cut_off:
        cut_off.setattr(ledger, "record", lambda versions: 1 / 0)
        assert main(["status"]) == 1
    assert main(["status"]) == 0 and not reviews.has_uncollected()
    assert len(ledger.LEDGER.batches()) == 1
    assert verdicts.read(ledger.LEDGER)["verdict"].tolist() == ["dealt", "aligned"]
    assert "live/ledger" in history.git("ls-files") and not history.git(
        "status", "-s", "data", "live"
    )

    answer(desk, "simulated", desk.deal(CALIBRATION, "simulated").case)
    collected = threading.Event()
    with every(0.01, lambda: (reviews.collect_if_free(), collected.set())):
        assert collected.wait(60) and len(verdicts.read(ledger.LEDGER)) == 4

    reviews.JOURNAL.write_text("not a database" * 100)
    with pytest.raises(InputError, match="is damaged"):
        reviews.has_uncollected()
