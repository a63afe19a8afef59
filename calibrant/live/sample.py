"""The audit's random sample of the drafts that had the score to pass.

Each draft has a lot, from a hash that no reader chooses. The lowest lots are in the sample and are
dealt first, so whatever was dealt is a random sample too, wherever the readers stopped.
"""

import numpy as np
import pandas as pd

from calibrant.io.lots import lots
from calibrant.live import verdicts
from calibrant.live.ledger import RESIZE, Ledger
from calibrant.live.verdicts import AUDIT

SHARE = 0.1  # of the drafts, unless the ledger records another
LEAST = 50  # drafts of each release, so that a new one can be checked at once


def share_of(ledger: Ledger) -> float:
    return ledger.latest_record(RESIZE).get("share", SHARE)


def with_lots(drafts: pd.DataFrame) -> pd.DataFrame:
    return drafts.assign(lot=lots("audit", drafts["release"] + "/" + drafts["study_id"]))


def drawn(drafts: pd.DataFrame, share: float) -> pd.Series:
    """Which of these drafts, with their `lot` and `release`, are in the sample."""
    return (drafts["lot"] < share) | (drafts.groupby("release")["lot"].rank() <= LEAST)


def verdicts_on(ledger: Ledger) -> pd.DataFrame:
    """By study, in the order of dealing: the `verdict`, 1, 0 or NaN, and whether it was `skipped`.

    Every use of readers' verdicts in live use goes through here, so none sees a hand-picked one.
    """
    rows = verdicts.read(ledger)
    said = verdicts.outcomes(rows, AUDIT)
    # What is not aligned even if skips were, somebody called misaligned.
    lenient = verdicts.outcomes(
        rows.replace({"verdict": {verdicts.SKIPPED: verdicts.ALIGNED}}), AUDIT
    )
    said = said.assign(misaligned=lenient["answered"] & ~lenient["aligned"])
    said = said.groupby("study_id", sort=False)[["aligned", "misaligned", "answered"]].any()
    verdict = np.select([said["misaligned"], said["aligned"]], [0, 1], np.nan)
    skipped = said["answered"] & np.isnan(verdict)
    return pd.DataFrame({"verdict": verdict, "skipped": skipped, "turn": range(len(said))})
