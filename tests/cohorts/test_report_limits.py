import contextlib
import io
import tarfile
import time
import tracemalloc
import zipfile

import pytest

from calibrant import limits
from calibrant.cohorts.formats.mimic import Mimic
from calibrant.cohorts.formats.openi import OpenI
from calibrant.cohorts.reports.files import read_zipped
from calibrant.cohorts.reports.sections import read_sections
from calibrant.errors import InputError

LARGE = 40 * limits.REPORT_BYTES
REPORT_LIMIT = f"limit of {limits.REPORT_BYTES:,} bytes"


@contextlib.contextmanager
def refused_cheaply(match, error=InputError):
    tracemalloc.start()
    start = time.process_time()
    try:
        with pytest.raises(error, match=match):
            yield
        assert tracemalloc.get_traced_memory()[1] < LARGE / 8
        assert time.process_time() - start < 2
    finally:
        tracemalloc.stop()


def zipped(path, *contents):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for at, content in enumerate(contents):
            archive.writestr(f"files/p10/p1/s{at}.txt", content)
    return str(path)


def tarred(path, *contents, kind=tarfile.REGTYPE):
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for at, content in enumerate(contents):
            member = tarfile.TarInfo(f"ecgen-radiology/{at}.xml")
            member.size, member.type = len(content), kind
            archive.addfile(member, io.BytesIO(content))
    return str(path)


def test_a_small_zip_with_a_huge_report(tmp_path):
    path = zipped(tmp_path / "a.zip", bytes(LARGE))
    with refused_cheaply(REPORT_LIMIT):
        Mimic({"archive": path}).read()
    with zipfile.ZipFile(path) as archive, refused_cheaply("CRC", zipfile.BadZipFile):
        archive.filelist[0].file_size = 10
        read_zipped(archive, archive.filelist[0])


@pytest.mark.parametrize("kind", [tarfile.REGTYPE, tarfile.XHDTYPE, tarfile.GNUTYPE_LONGNAME])
def test_a_small_tar_with_a_huge_report_or_header(tmp_path, kind):
    path = tarred(tmp_path / "a.tgz", bytes(LARGE), kind=kind)
    with refused_cheaply(REPORT_LIMIT):
        OpenI({"archive": path}).read()


@pytest.mark.parametrize(("reader", "name"), [(Mimic, "p1/s1.txt"), (OpenI, "1.xml")])
def test_a_huge_unpacked_report(tmp_path, reader, name):
    with (tmp_path / "report").open("wb") as file:
        file.truncate(LARGE)
    with refused_cheaply(REPORT_LIMIT):
        reader({name: file.name}).read()


@pytest.mark.parametrize(("limit", "value"), [("ARCHIVE_MEMBERS", 2), ("ARCHIVE_BYTES", 900)])
@pytest.mark.parametrize(("reader", "pack"), [(Mimic, zipped), (OpenI, tarred)])
def test_an_archive_that_is_too_large(tmp_path, monkeypatch, limit, value, reader, pack):
    monkeypatch.setattr(limits, limit, value)
    path = pack(tmp_path / "archive", *[bytes(400)] * 3)
    with refused_cheaply(f"archive .* limit of {value}"):
        reader({"archive": path}).read()


def test_deep_xml(tmp_path):
    path = tarred(tmp_path / "a.tgz", b"<a>" * 100_000 + b"</a>" * 100_000)
    with refused_cheaply(f"limit of {limits.NESTING} levels"):
        OpenI({"archive": path}).read()


def test_a_huge_report_in_a_cell():
    report = "a" * (limits.REPORT_BYTES + 1)
    with refused_cheaply(REPORT_LIMIT):
        read_sections(report)


@pytest.mark.parametrize("piece", [" ", "\n", "a", "A. ", "A: ", "History:\n", "<b ", "<b>", "_ "])
def test_odd_text_is_read_quickly(piece):
    start = time.process_time()
    read_sections("Comparison: " + piece * (100_000 // len(piece)))
    assert time.process_time() - start < 3
