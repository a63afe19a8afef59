"""Readers' verdicts as the ledger keeps them. Rows are only ever added."""

import pandas as pd

from calibrant.io.artifacts import read_parquet, write_parquet
from calibrant.io.hashes import content_key
from calibrant.live.ledger import Ledger

REVIEW, FILE = "review", "verdicts.parquet"
# The jobs. Only the first two are random samples. A reader chooses the studies of the last.
CALIBRATION, AUDIT, PICKED = "calibration", "audit", "picked"
# A study that was dealt, and then neither aligned nor misaligned, counts as skipped.
DEALT, SKIPPED, ALIGNED, MISALIGNED = "dealt", "skipped", "aligned", "misaligned"
# All text. `id` is unique, `draft` is the `digest` of what was shown, and `at` is ISO, in UTC.
COLUMNS = ["id", "job", "release", "study_id", "draft", "verdict", "correction", "reader", "at"]


def digest(draft: str) -> str:
    return content_key(draft).hex()


def add(ledger: Ledger, rows: pd.DataFrame) -> None:
    with ledger.adding(REVIEW) as folder:
        write_parquet(rows[COLUMNS].astype("str"), folder / FILE)
        ledger.write_record(folder, {})


def read(ledger: Ledger) -> pd.DataFrame:
    """Oldest first."""
    names = [name for name in ledger.batches() if name.endswith(REVIEW)]
    tables = [read_parquet(ledger.folder / name / FILE) for name in names]
    rows = pd.concat([pd.DataFrame(columns=COLUMNS, dtype="str"), *tables])
    return rows.drop_duplicates("id").reset_index(drop=True)


def outcomes(rows: pd.DataFrame, job: str) -> pd.DataFrame:
    """For each `release`, `study_id` and `draft` of a job: whether it is `aligned`, and `answered`.

    A reader's last word stands. A draft is aligned only if some reader says so, and none says no.
    """
    keys, rows = ["release", "study_id", "draft"], rows[rows["job"] == job]
    said = rows[rows["verdict"] != DEALT].drop_duplicates([*keys, "reader"], keep="last")
    both = pd.concat([rows[rows["verdict"] == DEALT], said])
    flags = both[keys].assign(
        yes=both["verdict"] == ALIGNED,
        no=both["verdict"] == MISALIGNED,
        answered=both["verdict"] != DEALT,
    )
    flags = flags.groupby(keys, sort=False, as_index=False).any()
    return flags[keys].assign(aligned=flags["yes"] & ~flags["no"], answered=flags["answered"])
