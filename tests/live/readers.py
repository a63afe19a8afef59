"""Simulated readers' verdicts."""

import uuid

import pandas as pd

from calibrant.live import verdicts


def simulated(cases, job, verdict, correction=""):
    said = verdict, correction, "simulated", "2026-03-01T08:00:00+00:00"
    rows = [
        (uuid.uuid4().hex, job, case.release, case.study_id, verdicts.digest(case.draft), *said)
        for case in cases
    ]
    return pd.DataFrame(rows, columns=verdicts.COLUMNS, dtype="str")


NONE = simulated([], "", "")
