"""Remotes and shared caches, with real DVC, real Unix users and a real S3 server."""

import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest

GROUP = 61000
DECISIONS = "data/select/decisions.parquet"


def objects(store):
    return {file for file in (store / "files").rglob("*") if file.is_file()}


def damage(store, digest):
    """As a failing disk would: the same name, size and mode."""
    file = store / "files/md5" / digest[:2] / digest[2:]
    mode, content = file.stat().st_mode, file.read_bytes()
    file.chmod(0o644)
    file.write_bytes(content[::-1])
    file.chmod(mode)
    return file, content


@pytest.mark.slow
def test_a_teammate_recomputes_nothing_and_changes_alpha_without_the_cohort(finished, tmp_path):
    finished.calibrant("init", ".", "--remote", tmp_path / "remote")
    finished.run()
    old = finished.commit()
    decisions = (finished / DECISIONS).read_bytes()

    teammate = finished.clone(tmp_path / "teammate")
    assert not (teammate / "data/cohort").exists()
    assert teammate.run("reports", settings={"select.alpha": 0.5}).ran == {"select", "report"}
    assert (teammate / DECISIONS).read_bytes() != decisions
    assert not finished.run("reports", settings={"select.alpha": 0.5}).ran

    teammate.commit()
    teammate.git("checkout", "--quiet", old)
    teammate.dvc("pull")
    assert (teammate / DECISIONS).read_bytes() == decisions

    studies = (teammate / "data/ingest/studies.parquet").read_bytes()
    refused = teammate.run("reports", fails=True, settings={"ingest.image_size": 32})
    assert "calibrant init . --cohort" in refused.text
    assert (teammate / "data/ingest/studies.parquet").read_bytes() == studies


@pytest.mark.slow
def test_a_remote_that_is_down_loses_nothing_and_damage_is_noticed(logits_workspace, tmp_path):
    remote = tmp_path / "remote"
    workspace = logits_workspace("--remote", remote)
    workspace.dvc("add", "logits.npz")
    remote.rmdir()
    assert "The remote can't be used" in workspace.run("sets").text
    assert not remote.exists()
    remote.mkdir()
    assert not workspace.run("sets").ran
    workspace.commit()

    file, content = damage(remote, workspace.outputs()["data/calibrate/own.json"])
    teammate = workspace.clone(tmp_path / "teammate")
    outcome = teammate.run("sets")
    assert "copy of an output of calibrate@own is damaged" in outcome.text
    assert outcome.ran == {"calibrate@own"}
    assert teammate.outputs() == workspace.outputs()
    assert file.read_bytes() == content


def test_nothing_is_pushed_to_a_remote_that_init_was_not_given(finished, tmp_path):
    (other := tmp_path / "other").mkdir()
    finished.dvc("remote", "add", "--default", "other", other)
    finished.run("sets")
    assert not list(other.iterdir())


@pytest.mark.slow
def test_gc_frees_only_what_nobody_can_need(finished):
    cache = finished / ".dvc/cache"
    committed = objects(cache)
    finished.run("reports", settings={"select.alpha": 0.4})
    abandoned = objects(cache) - committed
    finished.run("reports", settings={"select.alpha": 0.5})
    everything = objects(cache)
    finished.calibrant("gc", "--dry-run")
    assert objects(cache) == everything
    checkpoint = finished / "data/.store/classifier/own/run/latest.safetensors"
    checkpoint.parent.mkdir(parents=True)
    checkpoint.touch()
    finished.calibrant("gc")
    assert checkpoint.exists()
    assert set() < everything - objects(cache) <= abandoned
    assert finished.is_up_to_date()

    kept = objects(cache)
    (finished / "dvc.lock").write_text("<<<<<<< HEAD")
    finished.calibrant("gc")
    assert objects(cache) == kept


@pytest.mark.slow
def test_two_people_run_at_once(logits_workspace, tmp_path):
    first = logits_workspace("--remote", tmp_path / "remote")
    first.commit()
    second, third = (first.clone(tmp_path / name) for name in ("second", "third"))
    runners = [first, first, second]
    running = [workspace.start("calibrant", "run", "sets") for workspace in runners]
    outcomes = [w.finish(process) for w, process in zip(runners, running, strict=True)]
    assert sorted(bool(outcome.ran) for outcome in outcomes[:2]) == [False, True]
    assert not third.run("sets").ran
    assert first.outputs() == second.outputs() == third.outputs()


def two_users(origin, folder, tmp_path, umasks):
    """Clones that belong to two members of the group which `folder` is given."""
    if os.geteuid() or not shutil.which("setpriv"):
        pytest.skip("it takes root and setpriv to act as other users")
    origin.commit()
    os.chown(folder, -1, GROUP)
    for uid, umask in zip((61001, 61002), umasks, strict=True):
        home = tmp_path / str(uid)
        user = origin.clone(home / "workspace")
        subprocess.run(["chown", "-R", f"{uid}:{uid}", home], check=True)
        user.env |= {"HOME": str(home), "LOGNAME": str(uid)}
        user.env["DVC_SITE_CACHE_DIR"] = str(home / "site")
        # They may read anything, since Python may lie under /root, but write only as themselves.
        read = "+dac_read_search"
        user.prefix = [
            *f"setpriv --reuid {uid} --regid {uid} --groups {GROUP}".split(),
            *f"--inh-caps {read} --ambient-caps {read} --securebits +no_setuid_fixup".split(),
            *("sh", "-c", f'umask {umask}; exec "$@"', "sh"),
        ]
        yield user


def assert_open_to_the_group(folder):
    stats = {path: path.stat() for path in folder.rglob("*")}
    assert {stat.st_uid for stat in stats.values()} >= {61001, 61002}
    for path, stat in stats.items():
        needed = 0o070 if path.is_dir() else 0o040
        assert (stat.st_gid, stat.st_mode & needed) == (GROUP, needed), path


def looser_than(umask, workspace):
    """Of what a run has made under data/. Prefect copies its UI's files with their own modes."""
    made = [path for path in (workspace / "data").rglob("*") if path.name != ".gitignore"]
    ui = workspace / "data/.prefect/ui"
    return [path for path in made if path.lstat().st_mode & umask and ui not in path.parents]


@pytest.mark.slow
def test_two_unix_users_share_a_folder_remote(logits_workspace, tmp_path):
    remote = tmp_path / "remote"
    origin = logits_workspace("--remote", remote)
    first, second = two_users(origin, remote, tmp_path, ("077", "022"))
    assert first.run("sets").ran
    outcome = second.run("sets", settings={"sets.alpha": 0.2})
    assert "can't be used" not in outcome.text
    assert "logits@own" in outcome.stages("Cached")
    assert_open_to_the_group(remote)
    assert looser_than(0o077, first) == looser_than(0o022, second) == []


@pytest.mark.slow
def test_two_unix_users_share_a_cache_folder(logits_workspace, tmp_path):
    cache = tmp_path / "cache"
    origin = logits_workspace("--shared-cache", cache)
    first, second = two_users(origin, cache, tmp_path, ("077", "077"))
    assert first.run("sets").ran
    damage(cache, first.outputs()["data/calibrate/own.json"])
    outcome = second.run("sets")
    assert "A cached output of calibrate@own is damaged" in outcome.text
    assert outcome.ran == {"calibrate@own"}
    assert second.run("sets", settings={"sets.alpha": 0.2}).ran
    assert not first.run("sets", settings={"sets.alpha": 0.2}).ran

    assert_open_to_the_group(cache)
    assert looser_than(0o077, first) == looser_than(0o077, second) == []
    everything = objects(cache)
    assert "shared" in first.calibrant("gc").text
    assert objects(cache) == everything


@pytest.fixture
def s3(tmp_path):
    rclone = shutil.which("rclone")
    if not rclone or b"s3" not in subprocess.check_output([rclone, "serve", "--help"]):
        pytest.skip("no rclone with `serve s3` on PATH")
    (tmp_path / "s3/bucket").mkdir(parents=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--addr", f"127.0.0.1:{port}", "--auth-key", "key,secret", "--quiet"]
    with subprocess.Popen([rclone, "serve", "s3", tmp_path / "s3", *options]) as server:
        for _ in range(300):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        yield server, f"http://127.0.0.1:{port}"
        server.kill()


@pytest.mark.slow
def test_an_s3_remote(logits_workspace, s3, tmp_path):
    server, address = s3
    workspace = logits_workspace("--remote", "s3://bucket/team")
    workspace.env |= {
        "AWS_ACCESS_KEY_ID": "key",
        "AWS_SECRET_ACCESS_KEY": "secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    workspace.dvc("remote", "modify", "calibrant", "endpointurl", address)
    workspace.commit()
    assert "can't be used" not in workspace.run("sets").text

    teammate = workspace.clone(tmp_path / "teammate")
    assert not teammate.run("sets").ran
    assert teammate.outputs() == workspace.outputs()

    server.kill()
    assert "The remote can't be used" in teammate.run("sets", settings={"sets.alpha": 0.2}).text
    assert "80%" in (teammate / "data/report/sets.txt").read_text()
    assert not Path(workspace.env["CONNECTIONS"]).read_text()


def test_dvc_clears_the_umask_only_before_any_stage_or_server_starts(logits_workspace, monkeypatch):
    from calibrant.workspace.dvc import open_repo

    monkeypatch.chdir(logits_workspace().path)
    with open_repo():
        pass
    monkeypatch.setattr(os, "umask", lambda mask: pytest.fail("the umask was changed"))
    with open_repo() as repo:
        assert repo.index.stages
