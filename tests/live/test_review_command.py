"""`calibrant review` as a process, on a workspace's own piles. The verdicts are simulated."""

import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from calibrant.live import verdicts
from calibrant.live.verdicts import AUDIT, CALIBRATION, PICKED
from calibrant.workspace import history
from calibrant.workspace.ledger import LEDGER

from ..review.test_page import Keyboard


@contextmanager
def reviewing(open_page, *options):
    command = [sys.executable, "-m", "calibrant", "review", "--reader", "simulated", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, **pipes) as server:
        try:
            printed = ""
            while "Ctrl-C" not in printed and (line := server.stdout.readline()):
                printed += line
            found = re.search(r"(http\S+)\n.*`cat (\S+)`", printed)
            assert found, printed
            secret = Path(found[2]).read_text().strip()
            assert secret not in printed and not Path(found[2]).stat().st_mode & 0o077
            keys = Keyboard(open_page(found[1]))
            keys.fill("secret", secret)
            keys.fill("name", "")
            yield server, keys
        finally:
            server.kill()


@pytest.mark.slow
def test_verdicts_on_each_pile_end_in_the_ledger(workspace, calibrant, clinic, open_page, tmp_path):
    studies = clinic.studies(80)
    calibrant("triage", clinic.manifest(studies, tmp_path / "in"))
    with reviewing(open_page, "--calibrate", "20") as (server, keys):
        assert keys.text("piles") == "Calibration sample" and not keys.text("notes")
        assert keys.page.is_visible("#film") and keys.page.is_hidden("#notice")
        keys.press("a", "m", "s")
        assert keys.text("count").startswith("3 of 2")
    assert verdicts.read(LEDGER).empty  # It was killed.

    with reviewing(open_page) as (server, keys):
        assert len(verdicts.read(LEDGER)) == 7  # Four were dealt.
        assert "review" in keys.text("notes") and keys.page.is_hidden("#notice")
        keys.press("m", "/")
        keys.fill("wanted", studies["study_id"].iloc[-1])
        assert keys.text("study") == studies["study_id"].iloc[-1]
        keys.press("p")
        assert not keys.text("notes")
        keys.press("a")
        server.terminate()
        assert server.communicate()[0].strip() == "All verdicts are in the ledger."
        assert server.returncode == 0 and not keys.faults
    said = verdicts.read(LEDGER).query("verdict != 'dealt'")
    assert said["job"].tolist() == [*[CALIBRATION] * 3, PICKED, AUDIT]
    assert not history.git("status", "--short", "live")
    assert len(list(Path("data/reviews").glob("secret*"))) == 1  # the killed one, now worthless
