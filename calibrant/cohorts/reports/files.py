"""Reports in files, archives and XML, read only as far as the limits allow."""

import io
import re
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from calibrant import limits
from calibrant.cohorts.reports.sections import refuse_long_report
from calibrant.errors import InputError


def read_report(path: str) -> bytes:
    refuse_long_report(Path(path).stat().st_size)
    return Path(path).read_bytes()


def zipped_reports(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    """The .txt members, once all of them are known to be within the limits."""
    members = [member for member in archive.filelist if member.filename.lower().endswith(".txt")]
    _refuse_large_archive(len(archive.filelist), sum(member.file_size for member in members))
    for member in members:
        refuse_long_report(member.file_size)
        if member.flag_bits & 1:
            raise InputError("a zip file of reports has a password: unpack it first")
        # zipfile unpacks the other methods without a bound, whatever size the member declares.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError("a zip file of reports isn't compressed with Deflate: unpack it first")
    return members


def read_zipped(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    """A member that understates its size fails its checksum, with no more of it unpacked."""
    with archive.open(member) as file:
        return file.read(member.file_size + 1)


def tarred_reports(path: str, names: re.Pattern[str]) -> Iterator[tuple[str, bytes]]:
    """The content of each member whose name matches, by the pattern's first group."""
    with tarfile.open(path, tarinfo=_BoundedMember) as archive:
        unpacked = 0
        for count, member in enumerate(archive, 1):
            unpacked += member.size
            _refuse_large_archive(count, unpacked)
            if (match := names.fullmatch(member.name)) and member.isfile():
                refuse_long_report(member.size)
                if file := archive.extractfile(member):
                    yield match[1], file.read()


class _BoundedMember(tarfile.TarInfo):
    """tarfile reads an extended header whole, before it yields the member that it describes."""

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        if not self.isfile():
            refuse_long_report(self.size)
        _refuse_large_archive(0, self.offset + self.size)
        member: tarfile.TarInfo = super()._proc_member(archive)  # type: ignore[misc]
        return member


def parse_xml(content: bytes) -> Element:
    depth = 0
    for event, element in ElementTree.iterparse(io.BytesIO(content), ("start", "end")):
        depth += 1 if event == "start" else -1
        if depth > limits.NESTING:
            raise InputError(f"a report's XML is nested past the limit of {limits.NESTING} levels")
        root: Element = element  # the last to end
    return root


def _refuse_large_archive(members: int, size: int) -> None:
    if members > limits.ARCHIVE_MEMBERS:
        raise InputError(f"an archive has more files than the limit of {limits.ARCHIVE_MEMBERS:,}")
    if size > limits.ARCHIVE_BYTES:
        raise InputError(
            f"an archive unpacks to more than the limit of {limits.ARCHIVE_BYTES:,} bytes"
        )
