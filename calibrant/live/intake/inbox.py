"""Which files of a folder are new, and which of those are still being written."""

import os
import time
from bisect import bisect
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from calibrant.errors import InputError
from calibrant.io import hashes
from calibrant.io.fingerprint import walk
from calibrant.io.tables.read import SUFFIXES, read_table
from calibrant.live.index import Index

SETTLE_SECONDS = 2.0
PATIENCE_SECONDS = 12 * 3600  # after this, a file that stays broken is no copy in progress
_ABSENT = "absent"


@dataclass(frozen=True, order=True)
class Entry:
    name: str  # within the source
    path: str

    @property
    def is_table(self) -> bool:
        return self.name.lower().endswith(SUFFIXES) and not Path(self.name).name.startswith("~$")


class Inbox:
    """A file or a folder, of which only what has changed since it was dealt with is opened."""

    def __init__(self, source: Path, index: Index, reread: bool = False, use: str = "") -> None:
        """A file that is done with for one `use` is still new to another."""
        if not source.exists():
            raise InputError(f"{source} does not exist")
        self.source = source
        self.is_folder = source.is_dir()
        self._database = index.database
        self._stamps: dict[str, str] = {}
        self.entries = sorted(
            Entry(os.fsencode(name or source.name).decode(errors="replace"), path)
            for name, path in walk(source)
        )
        self._reread, self._use = reread, use
        self.new = [e for e in self.entries if not self.is_folder or self.needs(e.path)]
        self.settle([entry.path for entry in self.new])

    def settle(self, paths: list[str]) -> None:
        """Give files written a moment ago the time to show that they are still growing."""
        changes = (int(stamp.split()[0]) for stamp in map(self.stamp, paths) if stamp != _ABSENT)
        age = time.time() - max(changes, default=0) / 1e9
        time.sleep(min(max(SETTLE_SECONDS - age, 0), SETTLE_SECONDS))

    def stamp(self, path: str) -> str:
        """As it was when this run first looked."""
        if path not in self._stamps:
            self._stamps[path] = _stamp(path)
        return self._stamps[path]

    def is_changing(self, path: str) -> bool:
        return self.stamp(path) != _stamp(path)

    def needs(self, path: str) -> bool:
        return self._reread or not self.is_done(path)

    def is_done(self, path: str) -> bool:
        return self._remembered(path, "done") == 1

    def is_overdue(self, path: str) -> bool:
        """Whether an earlier run, long ago, left it waiting just as it is now."""
        since = self._remembered(path, "since")
        return since is not None and time.time() - since >= PATIENCE_SECONDS

    def remember(self, paths: list[str], done: bool) -> None:
        """Call it with `done` only once the ledger has what came of these files."""
        rows = ((self._key(path), self.stamp(path), time.time(), done) for path in paths)
        with self._database:
            self._database.executemany(
                """INSERT OR REPLACE INTO files VALUES (?1, ?2, coalesce(
                       (SELECT since FROM files WHERE path = ?1 AND stamp = ?2), ?3
                   ), ?4)""",
                rows,
            )

    def place(self, entry: Entry) -> str:
        """A file in a folder may be named after a study or a patient, so messages give this."""
        return f"the folder's file number {bisect(self.entries, entry)} (by name)"

    def read_table(self, entry: Entry, expect: tuple[str, ...]) -> pd.DataFrame:
        if not self.is_folder:
            return read_table(self.source, expect)
        place = self.place(entry)
        try:
            table = read_table(entry.path, expect)
        except InputError as error:
            name = Path(entry.path).name
            raise InputError(str(error).replace(entry.path, place).replace(name, place)) from None
        table.attrs["name"] = place
        return table

    def _key(self, path: str) -> bytes:
        return os.fsencode(self._use + path)

    def _remembered(self, path: str, column: str) -> float | None:
        query = f"SELECT {column} FROM files WHERE path = ? AND stamp = ?"
        row = self._database.execute(query, (self._key(path), self.stamp(path))).fetchone()
        return row and row[0]


def _stamp(path: str) -> str:
    try:
        return hashes.stamp(path)
    except (OSError, ValueError):
        return _ABSENT
