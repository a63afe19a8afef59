"""The audit's random sample of the drafts that had the score to pass.

Each draft has a lot, from a hash that no reader chooses. The lowest lots are in the sample and are
dealt first, so whatever was dealt is a random sample too, wherever the readers stopped.
"""

import pandas as pd

from calibrant.io.lots import lots
from calibrant.live.ledger import SAMPLE, Ledger

SHARE = 0.1  # of the drafts, unless the ledger records another
LEAST = 50  # drafts of each release, so that a new one can be checked at once


def share_of(ledger: Ledger) -> float:
    return ledger.latest_record(SAMPLE).get("share", SHARE)


def with_lots(drafts: pd.DataFrame) -> pd.DataFrame:
    return drafts.assign(lot=lots("audit", drafts["release"] + "/" + drafts["study_id"]))


def drawn(drafts: pd.DataFrame, share: float) -> pd.Series:
    """Which of these drafts, with their `lot` and `release`, are in the sample."""
    return (drafts["lot"] < share) | (drafts.groupby("release")["lot"].rank() <= LEAST)
