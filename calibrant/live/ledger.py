"""The record of live use: batches of decisions, audited reports and verdicts, which never change.

A batch is a folder such as 2025-03/000041-triage, numbered through all months. It appears whole,
by one rename, so a killed run has either recorded a batch or left its studies for the next run.
"""

import datetime
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from calibrant.io.artifacts import open_parquet, read_json, write_json
from calibrant.io.atomic import publish, staging
from calibrant.io.hashes import hash_file

TRIAGE, AUDIT, LIFT, RESIZE = "triage", "audit", "lift", "resize"
RECORD, HASHES = "batch.json", "hashes.json"
DECISIONS, INPUTS, OUTCOMES = "decisions.parquet", "inputs.parquet", "outcomes.parquet"
TABLE, PAGE = "decisions.csv", "decisions.html"
WAYS_OUT = (
    "Nothing passes until `calibrant audit` finds the held drafts' error within alpha, a new "
    "release is promoted, or you run `calibrant release --lift-hold`."
)


@dataclass(frozen=True)
class Hold:
    """A release's latest shift, after which nothing passes until the hold is ended."""

    why: str
    since: int  # the number of the batch that found the shift
    until: int | None = None  # that of the audit that cleared it, or of the lift


@dataclass(frozen=True)
class Ledger:
    folder: Path

    def months(self) -> list[Path]:
        return sorted(self.folder.glob("[0-9]*-[0-9][0-9]"))

    def batches(self) -> list[str]:
        """Each as month/name, oldest first."""
        found = [batch for month in self.months() for batch in month.glob("[0-9]*-*")]
        found.sort(key=lambda batch: number(batch.name))
        return [f"{batch.parent.name}/{batch.name}" for batch in found]

    def latest(self, kind: str) -> Path | None:
        names = [name for name in self.batches() if name.endswith(kind)]
        return self.folder / names[-1] if names else None

    def latest_record(self, kind: str) -> dict[str, Any]:
        batch = self.latest(kind)
        return read_json(batch / RECORD) if batch else {}

    def has_since(self, kind: str, other: str) -> bool:
        """Whether a batch of this kind came after the last of the other kind."""
        names = [name for name in self.batches() if name.endswith((kind, other))]
        return bool(names) and names[-1].endswith(kind)

    def next_number(self) -> int:
        return max((number(Path(name).name) for name in self.batches()), default=0) + 1

    @contextmanager
    def adding(self, kind: str) -> Iterator[Path]:
        """Yield a folder to fill, which becomes the next batch if the block succeeds."""
        # A clock that was set back must not put a batch before the ones that it follows.
        now = self.folder / f"{datetime.datetime.now(datetime.UTC):%Y-%m}"
        month = max([now, *self.months()])
        with staging(self.folder) as partial:
            partial.mkdir()
            yield partial
            hashes = {file.name: hash_file(file) for file in sorted(partial.iterdir())}
            write_json({"files": hashes}, partial / HASHES)
            publish(partial, month / f"{self.next_number():06d}-{kind}")

    def breach(self, release: str) -> str | None:
        """Why the audit has suspended this release. Going back to an older one is no way out."""
        breaches = self.latest_record(AUDIT).get("breaches", {})
        return next(
            (why for name, why in breaches.items() if number(name) >= number(release)), None
        )

    def holds(self) -> dict[str, Hold]:
        """By release. Every batch's record carries them on; older ones gave only a shift."""
        batches = [self.folder / name for name in self.batches()]
        if batches and "holds" in (record := read_json(batches[-1] / RECORD)):
            return {name: Hold(**hold) for name, hold in record["holds"].items()}
        holds: dict[str, Hold] = {}
        for batch in (batch for batch in batches if batch.name.endswith(TRIAGE)):
            record = read_json(batch / RECORD)
            if record["shift"]:
                found = record["shift"].partition(" Nothing passes")[0]
                holds.setdefault(record["release"], Hold(found, number(batch.name)))
            else:
                holds.pop(record["release"], None)
        return holds

    def shift(self, release: str) -> str | None:
        """Why this release is held, if it is."""
        hold = self.holds().get(release)
        return f"{hold.why} {WAYS_OUT}" if hold and not hold.until else None

    def ended(self, release: str) -> dict[str, Hold]:
        """This release's hold, as the next batch ends it."""
        return {release: replace(self.holds()[release], until=self.next_number())}

    def write_record(self, folder: Path, changed: dict[str, Hold], **content: Any) -> None:
        """For a batch that is being added, with the holds that it begins or ends."""
        holds = {name: asdict(hold) for name, hold in (self.holds() | changed).items()}
        write_json({**content, "holds": holds}, folder / RECORD)


def is_intact(batch: Path) -> bool:
    """Whether its files are as they were written. Older batches have no hashes to tell by."""
    try:
        if (batch / HASHES).exists():
            hashes = read_json(batch / HASHES)["files"]
            return all(hash_file(batch / name) == value for name, value in hashes.items())
        for table in batch.glob("*.parquet"):
            open_parquet(table).close()
        return "holds" not in read_json(batch / RECORD)
    except (FileNotFoundError, ValueError, KeyError):
        return False


def number(name: str) -> int:
    """What the name of a batch or a release begins with, as in 2-9f1c04ab."""
    return int(name.partition("-")[0])
