"""Who is shown which study, and which verdicts are taken. Several desks may share one journal."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from calibrant.errors import InputError
from calibrant.live.verdicts import DEALT, PICKED, digest
from calibrant.review import Case, Pile
from calibrant.review.journal import Journal, open_journal


class Deal(NamedTuple):
    case: Case | None
    upcoming: list[str]  # likely the next, but dealt to nobody
    waiting: int
    total: int


class Desk:
    """For one thread."""

    def __init__(self, piles: Sequence[Pile], journal: Path, recorded: pd.DataFrame) -> None:
        """`recorded` is what the ledger has, which a teammate's journal may have fed."""
        self.piles = {pile.job: pile for pile in piles}
        self._path, self._rows, self._read_up_to = journal, recorded, 0

    def deal(self, job: str, reader: str, passed_over: Collection[str] = ()) -> Deal:
        """The first study that waits and that nobody else has. In a sample, none is passed over."""
        pile = self._pile(job)
        with self._journal() as journal:
            waiting, leases = pile.waiting(self._rows), journal.leases(job)
            unwanted = set(passed_over if job == PICKED else ())
            unwanted |= {study for study, holder in leases.items() if holder != reader}
            free = [study for study in waiting if study not in unwanted]
            free.sort(key=lambda study: study not in leases)  # The reader's own comes first.
            case = pile.case(free[0]) if free else None
            if case:
                journal.lease(reader, job, case.study_id)
                if job != PICKED and self._said(job, reader, case).empty:
                    journal.add(**_about(job, reader, case), verdict=DEALT)
            else:
                journal.end_lease(reader)
        return Deal(case, free[1:2], len(waiting), len(pile.waiting(self._rows[:0])))

    def find(self, job: str, text: str) -> list[str]:
        if job != PICKED:
            raise InputError("A random sample is read in order, and can't be searched.")
        return self._pile(job).find(text.strip())

    def open(self, job: str, reader: str, study_id: str) -> Case:
        """Any study of the queue. Of a sample, only a draft that this reader was dealt."""
        with self._journal():
            try:
                case = self._pile(job).case(study_id)
            except LookupError:
                case = None
        if not case or (job != PICKED and self._said(job, reader, case).empty):
            raise InputError("This study wasn't dealt to you, or its draft has changed since.")
        return case

    def record(
        self, job: str, reader: str, study_id: str, draft: str, verdict: str, correction: str
    ) -> None:
        """`draft` is the digest of the one shown. The verdict is on the disk when this returns."""
        case = self.open(job, reader, study_id)
        if digest(case.draft) != draft:
            raise InputError("The draft has changed since it was shown. Load the page again.")
        with self._journal() as journal:
            journal.add(**_about(job, reader, case), verdict=verdict, correction=correction)

    def answered(self, job: str, reader: str) -> list[str]:
        """The studies on which this reader has said something, oldest first."""
        with self._journal():
            own = self._own(job, reader)
        return own["study_id"][own["verdict"] != DEALT].unique().tolist()

    def last_word(self, job: str, reader: str, case: Case) -> dict[str, str] | None:
        said = self._said(job, reader, case)
        said = said[said["verdict"] != DEALT]
        return said[["verdict", "correction"]].iloc[-1].to_dict() if len(said) else None

    def keep(self, reader: str) -> None:
        with open_journal(self._path) as journal:
            journal.renew(reader)

    def leave(self, reader: str) -> None:
        with open_journal(self._path) as journal:
            journal.end_lease(reader)

    def _pile(self, job: str) -> Pile:
        if job not in self.piles:
            raise InputError("This server has no such pile. Load the page again.")
        return self.piles[job]

    def _own(self, job: str, reader: str) -> pd.DataFrame:
        return self._rows[(self._rows["job"] == job) & (self._rows["reader"] == reader)]

    def _said(self, job: str, reader: str, case: Case) -> pd.DataFrame:
        own = self._own(job, reader)
        same = (own["study_id"] == case.study_id) & (own["release"] == case.release)
        return own[same & (own["draft"] == digest(case.draft))]

    @contextmanager
    def _journal(self) -> Iterator[Journal]:
        """With all that any desk has recorded up to now."""
        with open_journal(self._path) as journal:
            if len(new := journal.rows(self._read_up_to)):
                rows = pd.concat([self._rows, new], ignore_index=True)
                self._rows, self._read_up_to = rows.drop_duplicates("id"), int(new.index[-1])
            yield journal


def _about(job: str, reader: str, case: Case) -> dict[str, str]:
    study = {"release": case.release, "study_id": case.study_id, "draft": digest(case.draft)}
    return {"job": job, "reader": reader, **study}
