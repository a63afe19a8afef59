"""The three commands under `kill -9` and a full disk, and what they let out."""

import io
import itertools
import os
import re
import resource
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import torch
from dvc.repo import Repo

from calibrant.cli import main
from calibrant.io.artifacts import read_parquet
from calibrant.live import scoring
from calibrant.live.intake import arrivals
from calibrant.workspace import live, releases
from calibrant.workspace.versions import promoted_releases

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
MARKER = "zq9marker"


def in_child(arguments, prepare):
    """The command's exit status, in a fork that has its imports done."""
    if not (child := os.fork()):
        try:
            torch.set_num_threads(1)
            sys.stdout = sys.stderr = io.StringIO()
            sys.dont_write_bytecode = True  # Python would keep a .pyc file that a fault cut short.
            prepare()
            os._exit(main([str(argument) for argument in arguments]))
        finally:
            os._exit(99)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def kill_at(step):
    """Just before the step-th rename, which is how everything is committed."""
    renames = itertools.count(1)

    def hook(event, arguments):
        if event == "os.rename" and next(renames) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    return lambda: sys.addaudithook(hook)


def disk_with_room_for(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def until_done(arguments, faults):
    """Count the runs that fail before one succeeds."""
    for failures, fault in enumerate(faults):
        if (status := in_child(arguments, fault)) == 0:
            return failures
        assert status in (1, -signal.SIGKILL)
    raise AssertionError("it never finished")


def assert_whole(studies, decisions):
    assert sorted(decisions().index) == sorted(studies["study_id"])
    outcomes = Path("data/ledger").glob("[0-9]*/*/outcomes.parquet")
    reported = [study for path in outcomes for study in read_parquet(path)["study_id"]]
    assert sorted(reported) == sorted(studies["study_id"])
    assert len(live.LEDGER.batches()) == len(list(Path("data/ledger").glob("*/*/batch.json")))
    pointers = list(map(str, Path("live").glob("*/*.dvc")))
    kinds = Counter(Path(pointer).parent.name for pointer in pointers)
    assert kinds == {"ledger": 1, "releases": 2, "trials": 2, "validation": 2}
    with Repo() as repo:
        assert repo.status(pointers) == {}
    assert promoted_releases() == releases.names()
    assert not subprocess.check_output(["git", "status", "--porcelain", "live"])
    assert not subprocess.check_output(["git", "ls-files", "live/.*", "live/*/.*"])


FAULTS = {
    "kill": lambda: map(kill_at, range(1, 40, 3)),
    "full disk": lambda: (disk_with_room_for(600 * 8**power) for power in range(8)),
    "every kill": lambda: (kill_at(step // 2) for step in range(2, 80)),
}


@pytest.mark.parametrize(
    "fault", ["kill", "full disk", pytest.param("every kill", marks=pytest.mark.slow)]
)
def test_nothing_is_lost_or_repeated(workspace, clinic, decisions, tmp_path, monkeypatch, fault):
    monkeypatch.setattr(arrivals, "BATCH", 10)
    studies = clinic.studies(24)
    clinic.manifest(studies, tmp_path / "in")
    studies.drop(columns="picture").to_csv(tmp_path / "reports.csv")
    for command in [
        ["triage", tmp_path / "in"],
        ["audit", tmp_path / "reports.csv"],
        ["release", "--recalibrate", "2026-01-01", "--promote"],
    ]:
        assert until_done(command, FAULTS[fault]()) > 0
    assert_whole(studies, decisions)


def unmarked(text):
    """A page marks a draft's disputed sentences, which would hide the draft from a search."""
    return re.sub(r"</?mark\b[^>]*>", "", text)


def test_no_id_or_text_leaves_data(workspace, calibrant, clinic, tmp_path, monkeypatch, caplog):
    studies, folder = clinic.studies(30), tmp_path / "in"
    for column in ("study_id", "patient_id", "report"):
        studies[column] = MARKER + " " * (column == "report") + studies[column]
    clinic.manifest(studies, folder)
    picture = studies["picture"][0]
    clinic.dicom(folder / f"{MARKER}.dcm", picture, "1.2", MARKER, AccessionNumber=MARKER)
    (folder / f"{MARKER}-cut.dcm").write_bytes((folder / f"{MARKER}.dcm").read_bytes()[:900])
    (folder / f"{MARKER}.png").write_text(MARKER)
    studies.drop(columns="picture").to_csv(tmp_path / "reports.csv")
    said = [
        calibrant("triage", folder),
        calibrant("audit", tmp_path / "reports.csv", "--join"),
        calibrant("release", "--recalibrate", "2026-01-01", "--promote"),
        repr([live.triage(folder), live.audit(tmp_path / "reports.csv"), live.suspension()]),
    ]
    for content in (f"image,date,report\n{MARKER},{MARKER},a\n".encode(), b"\x1f\x8b\0"):
        bad = folder / (f"{MARKER}.csv.gz" if content[0] == 0x1F else f"{MARKER}.csv")
        bad.write_bytes(content)
        said += [calibrant("triage", folder, status=1)]
        bad.unlink()

    def fail(*arguments):
        raise RuntimeError(studies["report"][0])

    monkeypatch.setattr(scoring.Models, "label", fail)
    more = clinic.manifest(studies[:1].assign(study_id=MARKER), tmp_path / "more")
    said += [calibrant("triage", more, status=1), caplog.text]
    said += [subprocess.check_output(["git", "log", "--all", "--patch"], text=True)]

    drafts = read_parquet(live.LEDGER.latest("triage") / "decisions.parquet")["draft"]
    secrets = [MARKER, *drafts[drafts.str.len() > 20], "base64,/9j/"]
    page = (live.LEDGER.latest("triage") / "decisions.html").read_text()
    assert len(secrets) > 10 and all(secret in unmarked(page) for secret in secrets)
    for path in (*workspace.rglob("*"), live.AUDIT_PAGE, live.AUDIT_TABLE):
        private = any(path.is_relative_to(workspace / name) for name in ("data", ".dvc/cache"))
        if path.is_file() and not private:
            said += [path.read_bytes().decode("latin-1")]
        said += [path.name] * path.is_relative_to(workspace / "data/ledger")
    said = list(map(unmarked, said))
    assert not [secret for secret in secrets for text in said if secret in text]
