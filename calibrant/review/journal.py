"""Verdicts from the moment they are given, and who is reading which study.

The ledger takes one writer at a time, and a run may keep it for days. This SQLite file takes any
number, and has each row on the disk before it answers.
"""

import datetime
import sqlite3
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from calibrant.errors import InputError
from calibrant.io.formats import FORMATS, check_format
from calibrant.live.verdicts import COLUMNS

LEASE_SECONDS = 300  # after which a study whose page has fallen silent is dealt again
_PATIENCE = 30  # seconds
_TABLES = (
    f"CREATE TABLE verdicts (number INTEGER PRIMARY KEY, {', '.join(COLUMNS)})",
    "CREATE TABLE collected (number)",
    "CREATE TABLE leases (reader PRIMARY KEY, job, study_id, until)",
    f"PRAGMA user_version = {FORMATS['journal']}",
)


@dataclass(frozen=True)
class Journal:
    database: sqlite3.Connection

    def add(self, **fields: str) -> None:
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")
        row = {"correction": "", **fields, "id": uuid.uuid4().hex, "at": now}
        query = f"INSERT INTO verdicts VALUES (NULL{', ?' * len(COLUMNS)})"
        self.database.execute(query, [row[column] for column in COLUMNS])

    def rows(self, after: int = 0) -> pd.DataFrame:
        """Indexed by their numbers, which rise."""
        query = "SELECT * FROM verdicts WHERE number > ? ORDER BY number"
        found = self.database.execute(query, (after,)).fetchall()
        return pd.DataFrame([row[1:] for row in found], [row[0] for row in found], COLUMNS, "str")

    def has_uncollected(self) -> bool:
        query = "SELECT 1 FROM verdicts WHERE number > (SELECT total(number) FROM collected)"
        return self.database.execute(query).fetchone() is not None

    def mark_collected(self, number: int) -> None:
        self.database.execute("DELETE FROM collected")
        self.database.execute("INSERT INTO collected VALUES (?)", (number,))

    def leases(self, job: str) -> dict[str, str]:
        """Each study that is being read, with its reader."""
        self.database.execute("DELETE FROM leases WHERE until < ?", (time.time(),))
        query = "SELECT study_id, reader FROM leases WHERE job = ?"
        return dict(self.database.execute(query, (job,)))

    def lease(self, reader: str, job: str, study_id: str) -> None:
        """It ends the reader's lease on any other study."""
        row = (reader, job, study_id, time.time() + LEASE_SECONDS)
        self.database.execute("REPLACE INTO leases VALUES (?, ?, ?, ?)", row)

    def renew(self, reader: str) -> None:
        query = "UPDATE leases SET until = ? WHERE reader = ?"
        self.database.execute(query, (time.time() + LEASE_SECONDS, reader))

    def end_lease(self, reader: str) -> None:
        self.database.execute("DELETE FROM leases WHERE reader = ?", (reader,))


@contextmanager
def open_journal(path: Path) -> Iterator[Journal]:
    """One transaction, alone among all processes, and durable once the block has ended."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()  # SQLite's own mode would shut the workspace's group out.
    try:
        with closing(sqlite3.connect(path, _PATIENCE, isolation_level=None)) as database:
            database.execute("PRAGMA synchronous = EXTRA")
            database.execute("BEGIN IMMEDIATE")
            if version := database.execute("PRAGMA user_version").fetchone()[0]:
                check_format("journal", version, path)
            else:
                for statement in _TABLES:
                    database.execute(statement)
            yield Journal(database)
            database.execute("COMMIT")
    except sqlite3.OperationalError as error:
        raise InputError(f"{path} can't be written: {error}.") from None
    except sqlite3.DatabaseError:
        raise InputError(
            f"{path} is damaged. Put it back from a backup; or move it away, and lose only the "
            "verdicts that hadn't reached the ledger."
        ) from None
