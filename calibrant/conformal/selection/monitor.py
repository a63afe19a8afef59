"""Watch the error among drafts as their reports come: two sequential tests, and bounds.

Both tests bet at odds that are fair at alpha, so they may be looked at every night: while the bet
is wrong, the chance that the wealth ever reaches 1 / level is at most that level (Ville's
inequality). A patient's studies make one bet. Without repeats the bounds are exact. With them a
bet can grow after it is first counted, and the bounds are shown by simulation, not proved.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import betaincinv, logsumexp

BREACH_LEVEL = 0.01
CLEARING_LEVEL = 0.05
_EXCESSES = np.array([0.04, 0.1, 0.2, 0.4])  # guesses, as shares of the way from alpha to 1
_MOST_LOST = 0.6  # of the wealth, on one patient whose drafts are all aligned
_BLOCK = 20  # studies between starts
_EARLY_STARTS = 50  # these share half of the stake, and all later ones the rest
_LIFE = 16  # blocks, for an odd start; twice that for every second, and so on
_NEARLY_1 = 0.999
_CLEARING_STAKES = np.array([0.1, 0.3, 0.6, 0.9])  # shares of the wealth, on one patient at worst


def log_evidence(misaligned: np.ndarray, patients: np.ndarray, alpha: float) -> float:
    """The log of the wealth from bets that the error is above alpha, in the order of the reports.

    The stake is spread over several guesses at the true rate, and over starts along the stream, so
    that good months build no cushion for a bad one to hide behind.
    """
    numbers = np.unique(patients, return_inverse=True)[1]
    wealth = [
        np.log(stake) + _wealth_on_errors(misaligned[first:], numbers[first:], alpha)
        for first, stake in _open_bets(len(misaligned))
    ]
    return float(logsumexp(wealth)) if wealth else 0.0


def is_breach(evidence: float, tests: int = 1) -> bool:
    """`tests` is the number of streams that are watched, which share the level."""
    return bool(evidence >= np.log(tests / BREACH_LEVEL))


def _open_bets(studies: int) -> Iterator[tuple[int, float]]:
    """Each start's first study and stake. Giving old ones up keeps the cost linear, and is safe."""
    blocks = -(-studies // _BLOCK)
    for start in range(blocks):
        if not start or blocks - start <= _LIFE * (start & -start):
            place = start + _EARLY_STARTS
            yield start * _BLOCK, _EARLY_STARTS / (place * (place + 1))


def _wealth_on_errors(misaligned: np.ndarray, patients: np.ndarray, alpha: float) -> float:
    """Its log. Without repeats, the wealth is a mixture of likelihood ratios."""
    sizes = np.bincount(patients)
    seen = sizes > 0
    excess = np.bincount(patients, misaligned - alpha)[seen]
    bets = np.minimum(_EXCESSES[:, None], _MOST_LOST / sizes[seen]) / alpha  # (guesses, patients)
    return float(logsumexp(np.log1p(bets * excess).sum(axis=1), b=1 / len(_EXCESSES)))


def is_clear(
    aligned: np.ndarray, patients: np.ndarray, alpha: float, most_studies: int, tests: int = 1
) -> bool:
    """Whether the error is shown to be within alpha.

    `aligned` is 1, 0, or NaN without a report, for each draft, oldest first. A draft without a
    report counts as an error, which can only lower the wealth, so no choice of reports can clear.
    """
    reported = ~np.isnan(aligned)
    if not reported.any():
        return False
    at_worst = _wealth_against_errors(aligned != 1, patients, alpha, most_studies)
    # A good start must not outvote the reports that came after it.
    as_reported = _wealth_against_errors(
        aligned[reported] == 0, patients[reported], alpha, most_studies
    )
    return bool(min(at_worst.max(), as_reported[-1]) >= np.log(tests / CLEARING_LEVEL))


def upper_bound(
    misaligned: np.ndarray, patients: np.ndarray, most_studies: int, level: float
) -> float:
    """A bound on the error that fails at any look at all with a chance of at most `level`.

    It is the least alpha that the bets against errors reject. Their wealth grows with alpha.
    """
    from scipy.optimize import brentq  # Deciding doesn't wait for it.

    if not len(misaligned):
        return 1.0
    numbers = np.unique(patients, return_inverse=True)[1]
    most = max(most_studies, np.bincount(numbers).max())  # older ledgers knew no limit

    def surplus(alpha: float) -> float:
        return _wealth_against_errors(misaligned, numbers, alpha, most)[-1] + np.log(level)

    return float(brentq(surplus, 0, _NEARLY_1, xtol=1e-9)) if surplus(_NEARLY_1) > 0 else 1.0


def _wealth_against_errors(
    misaligned: np.ndarray, patients: np.ndarray, alpha: float, most_studies: int
) -> np.ndarray:
    """Its log after each patient, on a stake that doesn't depend on their number of drafts."""
    _, first, numbers = np.unique(patients, return_index=True, return_inverse=True)
    room = np.bincount(numbers, alpha - misaligned)[np.argsort(first)]
    gains = np.outer(_CLEARING_STAKES, room / (most_studies * (1 - alpha)))  # (bets, patients)
    return logsumexp(np.log1p(gains).cumsum(axis=1), axis=0, b=1 / len(_CLEARING_STAKES))


def effective_size(patients: np.ndarray) -> float:
    """The number of independent studies that these are worth, if repeats are identical (Kish)."""
    sizes = np.unique(patients, return_counts=True)[1]
    return float(sizes.sum() ** 2 / (sizes @ sizes)) if len(sizes) else 0.0


def error_interval(
    misaligned: np.ndarray, patients: np.ndarray, level: float = 0.95
) -> tuple[float, float]:
    """Clopper and Pearson's interval for the share of errors, at the effective size."""
    if not len(misaligned):
        return 0.0, 1.0
    size, tail = effective_size(patients), (1 - level) / 2
    wrong, right = size * np.mean(misaligned), size * np.mean(~misaligned)
    low = betaincinv(wrong, right + 1, tail) if wrong else 0.0
    high = betaincinv(wrong + 1, right, 1 - tail) if right else 1.0
    return float(low), float(high)
