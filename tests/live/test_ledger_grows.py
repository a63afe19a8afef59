"""The record only ever grows, whatever is cut off, checked out or deleted."""

import os
import re
import shutil
from pathlib import Path

import pytest

from calibrant.errors import InputError
from calibrant.live import ledger
from calibrant.workspace import live
from calibrant.workspace.history import git
from calibrant.workspace.ledger import ALTERED, commit, is_whole
from calibrant.workspace.ledger import record as record_ledger
from calibrant.workspace.versions import Versions, live_release


def add_batch(kind=ledger.LIFT, holds=None, **content):
    with live.LEDGER.adding(kind) as folder:
        (folder / ledger.TABLE).write_text("study_id,decision\n1,review\n")
        live.LEDGER.write_record(folder, holds or {}, **content)
    return live.LEDGER.latest(kind)


def record():
    record_ledger(Versions())
    commit("Record a batch")


def contents():
    files = (file for file in Path("data/ledger").rglob("*") if file.is_file())
    return {file: file.read_bytes() for file in files}


def test_a_changed_file_is_restored_or_refused(workspace):
    table = add_batch() / ledger.TABLE
    record()
    for damage in (b"study_id,dec", table.read_bytes().replace(b"review", b"passed")):
        add_batch()
        before = contents()
        table.write_bytes(damage)
        record()
        assert contents() == before
        assert damage in [file.read_bytes() for file in ALTERED.glob("*/*")]
    shutil.rmtree("data/ledger")
    record()
    assert contents() == before

    shutil.rmtree(".dvc/cache/files")
    shutil.rmtree("data/.store")
    assert is_whole()
    os.truncate(table, 5)
    add_batch()
    with pytest.raises(InputError, match="missing or altered"):
        record()
    assert not git("status", "--porcelain", "live")


@pytest.mark.parametrize("name", [ledger.TABLE, ledger.RECORD, ledger.HASHES])
def test_a_batch_that_is_cut_off_before_dvc_has_it_is_not_recorded(workspace, name):
    os.truncate(add_batch() / name, 5)
    with pytest.raises(InputError, match="damaged before DVC had a copy"):
        record()
    assert not list(Path("live").glob("ledger/*"))


@pytest.mark.parametrize("way_back", ["checkout", "reset"])
def test_an_old_commit_lifts_nothing(workspace, calibrant, clinic, tmp_path, way_back):
    inbox = clinic.manifest(clinic.studies(2), tmp_path / "in")
    add_batch()
    record()
    later = add_batch(ledger.AUDIT, breaches={live_release(): "Suspended."})
    record()
    before = contents()
    if way_back == "checkout":
        git("checkout", "HEAD~")
    else:
        git("reset", "--hard", "HEAD~2")
        git("reflog", "expire", "--expire=now", "--all")
    for folder in (later, "data/.store"):
        shutil.rmtree(folder)
    for command in [("triage", inbox), ("release", "--promote", 1), ("status",)]:
        printed = calibrant(*command, status=1)
        assert "older than the ledger" in printed
    git(*re.search("git (checkout .* live)", printed)[1].split())
    assert "Suspended." in calibrant("status", status=1)
    assert contents() == before


def test_another_workspaces_batch_replaces_none(workspace):
    theirs = add_batch(release="theirs")
    record()
    shutil.rmtree(theirs)
    add_batch(release="ours")
    before = contents()
    with pytest.raises(InputError, match="two workspaces"):
        record()
    assert contents() == before


@pytest.mark.parametrize("command", [("status",), ("release", "--promote", 1)])
def test_a_fresh_clone_knows_what_stops_passing(
    workspace, calibrant, tmp_path, monkeypatch, command
):
    name = live_release()
    if command == ("status",):
        add_batch(holds={name: ledger.Hold("Stopped.", 1)})
    else:
        add_batch(ledger.AUDIT, breaches={name: "Stopped."})
    record()
    git("clone", ".", str(tmp_path / "clone"))
    monkeypatch.chdir(tmp_path / "clone")
    assert "neither the cache nor the remote" in calibrant(*command, status=1)
    shutil.copytree(workspace / ".dvc/cache", ".dvc/cache", dirs_exist_ok=True)
    printed = calibrant(*command, status=int(command == ("status",)))
    assert "Stopped." in printed and "It is live" not in printed
