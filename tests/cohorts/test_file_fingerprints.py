import os
import shutil
import time

import pytest

from calibrant.io import fingerprint as module
from calibrant.io.fingerprint import fingerprint


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model/inner").mkdir(parents=True)
    (tmp_path / "model/weights").write_text("abc")
    (tmp_path / "model/inner/config").write_text("def")
    return tmp_path / "model"


@pytest.fixture
def read(monkeypatch):
    """The files whose content has been read."""
    paths, digest_all = [], module._digest_all
    monkeypatch.setattr(module, "_digest_all", lambda task: paths.extend(task) or digest_all(task))
    return paths


def test_a_copy_through_links_is_equal_and_a_renamed_file_is_not(folder, tmp_path):
    shutil.copytree(folder, tmp_path / "copy")
    (tmp_path / "copy/inner").rename(tmp_path / "moved")
    (tmp_path / "copy/inner").symlink_to(tmp_path / "moved")
    (tmp_path / "moved/back").symlink_to(tmp_path / "copy")
    (tmp_path / "copy/.DS_Store").write_text("litter")
    original = fingerprint([folder], tmp_path / "memo")
    assert fingerprint([tmp_path / "copy"], tmp_path / "other memo") == original
    (folder / "weights").rename(folder / "heights")
    assert fingerprint([folder], tmp_path / "memo") != original


def test_only_changed_files_are_read_again(folder, tmp_path, read, monkeypatch):
    monkeypatch.setattr(module, "SETTLE_NANOSECONDS", 0)
    before = fingerprint([folder], tmp_path / "memo")
    assert fingerprint([folder], tmp_path / "memo") == before and len(read) == 2
    time.sleep(0.02)
    status = (folder / "weights").stat()
    (folder / "weights").write_text("abd")
    os.utime(folder / "weights", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert fingerprint([folder], tmp_path / "memo") != before
    assert read[2:] == [str(folder / "weights")]


def test_a_file_just_written_is_not_trusted_to_the_memo(folder, tmp_path, read):
    fingerprint([folder / "weights"], tmp_path / "memo")
    fingerprint([folder / "weights"], tmp_path / "memo")
    assert len(read) == 2


def test_a_damaged_memo_only_costs_time(folder, tmp_path):
    before = fingerprint([folder], tmp_path / "memo")
    (tmp_path / "memo").write_text("damaged")
    assert fingerprint([folder], tmp_path / "memo") == before
