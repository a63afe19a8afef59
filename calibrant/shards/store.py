"""Results by content, in a SQLite file that survives `kill -9` and a full disk.

The request itself is kept in a second, throwaway file, so that memory stays flat however
many items there are.
"""

import errno
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from calibrant.errors import InputError
from calibrant.io.formats import FORMATS

KEPT_REQUESTS = 3
LOCK_WAIT_SECONDS = 5.0

_RESULTS = """
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA auto_vacuum = FULL;
    PRAGMA journal_mode = TRUNCATE;
    BEGIN EXCLUSIVE;
    CREATE TABLE IF NOT EXISTS results (key BLOB UNIQUE, value BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS unused (key BLOB PRIMARY KEY, requests INTEGER) WITHOUT ROWID;
    COMMIT;
"""
_REQUEST = """
    PRAGMA request.journal_mode = OFF;
    PRAGMA request.synchronous = OFF;
    CREATE TABLE request.items (position INTEGER PRIMARY KEY, key BLOB);
    CREATE TABLE request.wanted (position INTEGER PRIMARY KEY, key BLOB UNIQUE);
"""
_IS_MISSING = "key NOT IN (SELECT key FROM results)"


class Store:
    """One request against the stored results: what is missing, and then everything in order."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def request(self, keys: Iterable[bytes]) -> None:
        """Record the keys whose results are needed, and free what has long gone unused."""
        checksum = 0

        def rows() -> Iterator[tuple[int, bytes]]:
            nonlocal checksum
            for position, key in enumerate(keys):
                checksum = zlib.crc32(key, checksum)
                yield position, key

        with self._database as database:
            database.executemany("INSERT INTO items VALUES (?, ?)", rows())
            database.execute("INSERT OR IGNORE INTO wanted SELECT * FROM items ORDER BY position")
        # A retry is the same request, and must not push out the results of earlier ones.
        if self._number("PRAGMA user_version") != checksum >> 1:
            self._forget_unused(checksum >> 1)

    def counts(self) -> tuple[int, int, int]:
        """Count the requested items, the distinct ones, and those still to compute."""
        return (
            self._number("SELECT count(*) FROM items"),
            self._number("SELECT count(*) FROM wanted"),
            self._number(f"SELECT count(*) FROM wanted WHERE {_IS_MISSING}"),
        )

    def missing(self, shard_size: int) -> Iterator[list[int]]:
        """Yield shards of the first positions of keys without a result.

        Shards are saved whole, so a resumed run cuts the rest at the same places as an
        unbroken one, and the model sees the same batches.
        """
        query = f"""SELECT position FROM wanted WHERE position > ? AND {_IS_MISSING}
                    ORDER BY position LIMIT ?"""
        last = -1
        while shard := [row[0] for row in self._database.execute(query, (last, shard_size))]:
            yield shard
            last = shard[-1]

    def save(self, positions: list[int], results: list[bytes]) -> None:
        """Commit a shard's results, all or none."""
        with self._database as database:
            database.executemany(
                "INSERT INTO results SELECT key, ? FROM items WHERE position = ?",
                zip(results, positions, strict=True),
            )

    def results(self) -> Iterator[bytes]:
        """Yield the result of every requested item, in order."""
        query = "SELECT value FROM items CROSS JOIN results USING (key) ORDER BY position"
        return (row[0] for row in self._database.execute(query))

    def _forget_unused(self, request: int) -> None:
        stale = f"SELECT key FROM unused WHERE requests >= {KEPT_REQUESTS}"
        with self._database as database:
            database.execute("DELETE FROM unused WHERE key IN (SELECT key FROM wanted)")
            database.execute(
                """INSERT INTO unused
                   SELECT key, 1 FROM results WHERE key NOT IN (SELECT key FROM wanted)
                   ON CONFLICT (key) DO UPDATE SET requests = requests + 1"""
            )
            database.execute(f"DELETE FROM results WHERE key IN ({stale})")
            database.execute(f"DELETE FROM unused WHERE key IN ({stale})")
            database.execute(f"PRAGMA user_version = {request}")

    def _number(self, query: str) -> int:
        return int(self._database.execute(query).fetchone()[0])


@contextmanager
def open_store(folder: Path) -> Iterator[Store]:
    """Open the store in `folder` for this process alone."""
    folder.mkdir(parents=True, exist_ok=True)
    results, request = folder / f"results-{FORMATS['store']}.sqlite", folder / "request.sqlite"
    try:
        with closing(sqlite3.connect(results, timeout=LOCK_WAIT_SECONDS)) as database:
            database.executescript(_RESULTS)
            request.unlink(missing_ok=True)
            try:
                database.execute("ATTACH ? AS request", (str(request),))
                database.executescript(_REQUEST)
                yield Store(database)
            finally:
                request.unlink(missing_ok=True)
    except sqlite3.DatabaseError as error:
        raise _explain(error, folder) from error


def _explain(error: sqlite3.DatabaseError, folder: Path) -> Exception:
    match getattr(error, "sqlite_errorcode", 0) & 0xFF:
        case sqlite3.SQLITE_FULL:
            return OSError(errno.ENOSPC, f"No space left for {folder}; finished shards are kept")
        case sqlite3.SQLITE_BUSY:
            return OSError(errno.EBUSY, f"Another run is using {folder}")
        case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
            return InputError(f"{folder} is damaged. Delete it: its results will be recomputed.")
    return OSError(errno.EIO, f"Can't use {folder} ({error}); finished shards are kept")
