"""Look-ups into the ledger, so that a night's work doesn't grow with the history.

The index is SQLite, and is never the record: it catches up with the ledger when it is opened, and
is built anew if it is lost or damaged.
"""

import errno
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd

from calibrant.cohorts.patients import study_keys
from calibrant.errors import InputError
from calibrant.io.artifacts import read_parquet
from calibrant.io.formats import FORMATS
from calibrant.live.ledger import AUDIT, DECISIONS, OUTCOMES, TRIAGE, Ledger

_STUDY = (
    *("study_id", "patient", "release", "day", "stratum", "score"),
    *("eligible", "familiar", "cleared", "passed"),
)
_SCHEMA = f"""
    PRAGMA temp_store = MEMORY;
    CREATE TABLE IF NOT EXISTS batches (name TEXT PRIMARY KEY);
    CREATE TABLE IF NOT EXISTS studies (
        {", ".join(_STUDY)}, batch, aligned, report_batch, report_order, UNIQUE (study_id)
    );
    CREATE INDEX IF NOT EXISTS by_release ON studies (release);
    CREATE INDEX IF NOT EXISTS by_patient ON studies (patient, eligible);
    CREATE TABLE IF NOT EXISTS names (
        name, rank, study_id, PRIMARY KEY (name, rank, study_id)
    ) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS reports (study_id, digest, PRIMARY KEY (study_id, digest));
    CREATE TABLE IF NOT EXISTS files (path BLOB PRIMARY KEY, stamp, since, done) WITHOUT ROWID;
"""
# How a study may be named, from the surest way: as it was sent; by its id; by another of its
# names; by any of them as a spreadsheet might respell it.
SENT_AS, ID, OTHER_NAME, RESPELLED = range(4)
UNKNOWN_PATIENT = "?"  # before the study's id, so that each such study is a patient of its own
BATCH_NUMBER = "CAST(substr(batch, 9) AS INTEGER)"  # of 2025-03/000041-triage
# A condition: the study is among its patient's first so many eligible ones.
WITHIN_LIMIT = """rowid < coalesce((
    SELECT other.rowid FROM studies AS other WHERE other.patient = studies.patient
    AND other.eligible = 1 ORDER BY other.rowid LIMIT 1 OFFSET ?
), rowid + 1)"""


class Index:
    def __init__(self, ledger: Ledger, store: Path, database: sqlite3.Connection) -> None:
        self.ledger = ledger
        self.store = store
        self.database = database

    def catch_up(self) -> None:
        batches = self.ledger.batches()
        known = {name for (name,) in self.database.execute("SELECT name FROM batches")}
        if lost := known.difference(batches):
            raise InputError(
                f"{len(lost):,} batches have gone from {self.ledger.folder}, so their studies "
                "would be decided again. Check out the newest commit of live/, or put them back "
                "from a backup."
            )
        for batch in batches:
            if batch not in known:
                with self.database:
                    if batch.endswith(TRIAGE):
                        self._add_decisions(batch)
                    elif batch.endswith(AUDIT):
                        self._add_outcomes(batch)
                    self.database.execute("INSERT INTO batches VALUES (?)", (batch,))

    def named(
        self, name: str, ranks: Sequence[int], patient: str = "", surely: bool = False
    ) -> list[str]:
        """The studies that best answer to this name, of those that may be this patient's."""
        query = "SELECT rank, study_id, patient FROM names JOIN studies USING (study_id)"
        found = [
            (rank, study)
            for rank, study, known in self.database.execute(f"{query} WHERE name = ?", (name,))
            if rank in ranks
            and (patient in ("", known) or (known.startswith(UNKNOWN_PATIENT) and not surely))
        ]
        return [study for rank, study in found if rank == min(found)[0]]

    def asker(self, content: str) -> str:
        """The patient for whom this question first counted, or ""."""
        query = """SELECT patient FROM names JOIN studies USING (study_id)
            WHERE name = ? AND rank = ? AND eligible = 1 ORDER BY studies.rowid LIMIT 1"""
        found = self.database.execute(query, (content, SENT_AS)).fetchone()
        return str(found[0]) if found else ""

    def studies_so_far(self, patients: Iterable[str]) -> dict[str, int]:
        """Each patient's eligible studies, under any release."""
        query = "SELECT count(*) FROM studies WHERE patient = ? AND eligible = 1"
        return {key: self.database.execute(query, (key,)).fetchone()[0] for key in set(patients)}

    def has_report(self, study_id: str, digest: str) -> bool:
        query = "SELECT 1 FROM reports WHERE study_id = ? AND digest = ?"
        return self.database.execute(query, (study_id, digest)).fetchone() is not None

    def studies(self, columns: str, condition: str = "1", *values: Any) -> pd.DataFrame:
        query = f"SELECT {columns} FROM studies WHERE {condition}"
        return pd.read_sql_query(query, self.database, params=values)

    def look_up(self, columns: str, study_ids: Iterable[str]) -> pd.DataFrame:
        """In the order of `study_ids`, all of which are decided."""
        query = f"SELECT {columns} FROM studies WHERE study_id = ?"
        rows = [self.database.execute(query, (study,)).fetchone() for study in study_ids]
        return pd.DataFrame(rows, columns=columns.split(", "))

    def stored(self, file: str, studies: pd.DataFrame, batch: str = "batch") -> pd.DataFrame:
        """These studies' rows of a file in the ledger, from the batches in their column `batch`."""
        tables = (
            read_parquet(self.ledger.folder / str(name) / file)
            .set_index("study_id")
            .loc[some["study_id"].unique()]
            for name, some in studies.groupby(batch)
        )
        return pd.concat(tables).loc[studies["study_id"]].reset_index().set_index(studies.index)

    def _add_decisions(self, batch: str) -> None:
        table = read_parquet(self.ledger.folder / batch / DECISIONS)
        rows = table[list(_STUDY)].assign(batch=batch)
        marks = ", ".join("?" * rows.shape[1])
        self.database.executemany(
            f"INSERT OR IGNORE INTO studies ({', '.join(rows.columns)}) VALUES ({marks})",
            rows.itertuples(index=False),
        )
        self.database.executemany("INSERT OR IGNORE INTO names VALUES (?, ?, ?)", _names(table))

    def _add_outcomes(self, batch: str) -> None:
        table = read_parquet(self.ledger.folder / batch / OUTCOMES)
        (count,) = self.database.execute("SELECT coalesce(max(rowid), 0) FROM reports").fetchone()
        judged = table["aligned"].notna().tolist()
        # An amended report takes the place of the first, so that the sequence only ever grows.
        self.database.executemany(
            """UPDATE studies SET aligned = ?, report_batch = ?,
               report_order = coalesce(report_order, ?) WHERE study_id = ?""",
            (
                (bool(row.aligned), batch, count + at, row.study_id)
                if judged[at]
                else (None, batch, None, row.study_id)
                for at, row in enumerate(table.itertuples())
            ),
        )
        self.database.executemany(
            "INSERT OR IGNORE INTO reports VALUES (?, ?)",
            (
                (study, digest)
                for study, digests in zip(table["study_id"], table["digests"], strict=True)
                for digest in digests
            ),
        )


@contextmanager
def open_index(ledger: Ledger, store: Path) -> Iterator[Index]:
    store.mkdir(parents=True, exist_ok=True)
    path = store / f"index-{FORMATS['index']}.sqlite"
    try:
        with closing(sqlite3.connect(path)) as database:
            database.executescript(_SCHEMA)
            index = Index(ledger, store, database)
            index.catch_up()
            yield index
    except (sqlite3.DatabaseError, pd.errors.DatabaseError) as error:
        code = getattr(error.__cause__ or error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_FULL:
            raise OSError(errno.ENOSPC, "No space left on device") from None
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            path.unlink()
            raise OSError(errno.EIO, f"{path} was damaged: the next run rebuilds it") from None
        raise OSError(errno.EIO, f"{path} can't be used (SQLite error {code})") from error


def _names(decisions: pd.DataFrame) -> Iterator[tuple[str, int, str]]:
    # A file's name stands for a study only where nothing else named it.
    files = decisions["file"].where(decisions["sent_as"] == decisions["content"], "")
    others = [
        decisions["accession"],
        files.map(lambda file: PurePosixPath(file).name),
        files.map(lambda file: PurePosixPath(file).stem),
    ]
    ranked = [
        (SENT_AS, decisions["sent_as"]),
        (SENT_AS, decisions["content"]),
        (ID, decisions["study_id"]),
        (ID, decisions["given_id"]),
        *((OTHER_NAME, names) for names in others),
        *((RESPELLED, study_keys(names)) for names in (decisions["given_id"], *others)),
    ]
    for rank, names in ranked:
        yield from (
            (name, rank, study)
            for name, study in zip(names.tolist(), decisions["study_id"].tolist(), strict=True)
            if name
        )
