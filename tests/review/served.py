"""A pile from a list of cases. As a program, it serves twenty generated drafts until killed."""

import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import uvicorn

from calibrant.live import verdicts
from calibrant.live.verdicts import CALIBRATION, PICKED
from calibrant.review import Case
from calibrant.review.desk import Desk
from calibrant.review.guard import Guard
from calibrant.review.journal import open_journal
from calibrant.review.server import create_app
from calibrant.review.serving import listen, serve

SECRET = "a-secret-for-tests"


@dataclass
class ListPile:
    job: str
    cases: list

    def waiting(self, rows):
        said = verdicts.outcomes(rows, self.job)
        done = set(said.loc[said["answered"], "study_id"])
        return [case.study_id for case in self.cases if case.study_id not in done]

    def find(self, text):
        return [
            case.study_id for case in self.cases if case.study_id == text and self.job == PICKED
        ]

    def case(self, study_id):
        return {case.study_id: case for case in self.cases}[study_id]


def desk_of(journal, *piles):
    return Desk(piles, Path(journal), pd.DataFrame(columns=verdicts.COLUMNS, dtype="str"))


def rows_of(path):
    with open_journal(path) as journal:
        return journal.rows()


def drafts(count, job=CALIBRATION):
    notes = {"score": "0.123"}
    return ListPile(job, [Case(f"s{n}", "", f"Draft {n}.", [], notes=notes) for n in range(count)])


@contextmanager
def serving(desk):
    guard = Guard(SECRET)
    server = uvicorn.Server(uvicorn.Config(create_app(desk, guard), log_config=None))
    with listen(0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/", guard
        finally:
            server.should_exit = True
            thread.join()


if __name__ == "__main__":
    listener = listen(0)
    app = create_app(desk_of(sys.argv[1], drafts(20)), Guard(SECRET))
    serve(app, listener, lambda: print(listener.getsockname()[1], flush=True))
