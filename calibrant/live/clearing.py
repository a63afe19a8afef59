"""Is the error among held drafts within alpha? A test that may be looked at every night.

It bets against errors at odds that are fair at alpha, in the order that the drafts were decided.
While the true rate is alpha or more, the chance that the wealth ever reaches 1 / LEVEL is at most
LEVEL (Ville's inequality). A draft without a report counts as an error, which can only lower the
wealth, so no choice of reports can clear a hold.

A patient's drafts make one bet, on a stake that doesn't depend on their number. With repeats a bet
can grow after it is first counted, and the bound is shown by simulation, not proved.
"""

import numpy as np
import pandas as pd
from scipy.special import logsumexp

LEVEL = 0.05
_MOST_LOST = np.array([0.1, 0.3, 0.6, 0.9])  # shares of the wealth, on one patient at worst


def is_clear(aligned: np.ndarray, patients: np.ndarray, alpha: float, most_studies: int) -> bool:
    """`aligned` is 1, 0, or NaN without a report, for each held draft, oldest first."""
    reported = ~np.isnan(aligned)
    if not reported.any():
        return False
    at_worst = _log_wealth(aligned != 1, patients, alpha, most_studies)
    # A good start must not outvote the reports that came after it.
    as_reported = _log_wealth(aligned[reported] == 0, patients[reported], alpha, most_studies)
    return bool(min(at_worst.max(), as_reported[-1]) >= -np.log(LEVEL))


def _log_wealth(
    misaligned: np.ndarray, patients: np.ndarray, alpha: float, most_studies: int
) -> np.ndarray:
    """After each patient, in the order of their first drafts."""
    room = np.bincount(pd.factorize(patients)[0], alpha - misaligned)
    gains = np.outer(_MOST_LOST, room / (most_studies * (1 - alpha)))  # (bets, patients)
    return logsumexp(np.log1p(gains).cumsum(axis=1), axis=0, b=1 / len(_MOST_LOST))
