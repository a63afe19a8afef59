"""What is scheduled, and how each job last went. Kept in files, to be read with no server up."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError
from filelock import FileLock, Timeout

from calibrant.errors import InputError
from calibrant.io.artifacts import read_json, write_json

FOLDER = Path("data/.schedule")


@dataclass
class ScheduledJob:
    name: str  # pipeline, triage or audit
    cron: str
    timezone: str
    source: str | None  # the inbox, or the later reports
    retry_delay: float  # seconds before the first retry
    state: str = "waiting"  # then running, succeeded or failed
    since: str = ""  # when it came into that state
    cause: str = ""
    no_patient_seen: bool = False  # triage's option

    def due_after(self, moment: datetime) -> datetime:
        try:
            return next(CronSim(self.cron, moment.astimezone(ZoneInfo(self.timezone))))
        except (CronSimError, StopIteration):
            raise InputError(
                f"{self.cron!r} is not a cron expression; '0 2 * * *' is 02:00 every day."
            ) from None
        except (ZoneInfoNotFoundError, ValueError):
            raise InputError(f"{self.timezone!r} is not a time zone like Europe/Paris.") from None

    def record(self, state: str, cause: str = "") -> None:
        self.state, self.since, self.cause = state, datetime.now(UTC).isoformat(), cause
        self.save()

    def save(self) -> None:
        write_json(asdict(self), FOLDER / f"{self.name}.json")

    def fault(self, now: datetime, grace: timedelta) -> str | None:
        if self.state == "failed":
            return f"Its last run failed: {self.cause}"
        if self.state == "running":
            with turn(self.name) as free:
                if free:
                    return "Its last run was killed before it finished."
        due = self.due_after(datetime.fromisoformat(self.since))
        if now <= due + grace:
            return None
        why = ": the one before is still going" if self.state == "running" else ""
        return f"The run due at {due:%Y-%m-%d %H:%M %Z} was missed{why}."


def read_jobs() -> dict[str, ScheduledJob]:
    return {
        file.stem: ScheduledJob(**read_json(file)) for file in sorted(FOLDER.glob("[!.]*.json"))
    }


def replace_jobs(jobs: list[ScheduledJob]) -> None:
    """A job that was scheduled before keeps its record, so that a restart hides no fault."""
    before = read_jobs()
    for job in jobs:
        if old := before.pop(job.name, None):
            job.state, job.since, job.cause = old.state, old.since, old.cause
            job.save()
        else:
            job.record("waiting")
    for name in before:
        (FOLDER / f"{name}.json").unlink()


@contextmanager
def turn(name: str, patience: float = 0) -> Iterator[bool]:
    """Whether nobody else has the turn. A killed holder frees it, unlike a limit in Prefect."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    lock = FileLock(FOLDER / f"{name}.lock")
    try:
        lock.acquire(timeout=patience)
    except Timeout:
        yield False
        return
    try:
        yield True
    finally:
        lock.release()
