"""What the ledger's earlier batches mean for the next one."""

from collections.abc import Iterable

import numpy as np

from calibrant.live.drift import WINDOWS, Scores
from calibrant.live.index import BATCH_NUMBER, WITHIN_LIMIT, Index
from calibrant.live.release import Release
from calibrant.live.rules import Standing


def standing_of(release: Release, index: Index, patients: Iterable[str]) -> Standing:
    hold = index.ledger.holds().get(release.name)
    ended = (hold and hold.until) or 0
    accepted = Scores(np.empty(0), np.empty(0, object))
    if hold and ended:
        accepted = _scores(release, index, max(WINDOWS), hold.since, ended)
        if len(accepted.values) < min(WINDOWS):  # against so few, no later shift would show
            accepted = _scores(release, index, min(WINDOWS), 0, ended)
    return Standing(
        recent=_scores(release, index, max(WINDOWS), ended, index.ledger.next_number()),
        accepted=accepted,
        so_far=index.studies_so_far(patients),
        held=bool(hold and not ended),
        breach=index.ledger.breach(release.name),
    )


def _scores(release: Release, index: Index, count: int, first: int, last: int) -> Scores:
    """Of the latest studies that are watched for a shift, in the batches from first to last."""
    condition = (
        f"release = ? AND eligible AND familiar AND {BATCH_NUMBER} BETWEEN ? AND ? "
        f"AND {WITHIN_LIMIT} ORDER BY rowid DESC LIMIT ?"
    )
    values = release.name, first, last, release.most_studies, count
    some = index.studies("score, patient", condition, *values)
    return Scores(some["score"].to_numpy(float), some["patient"].to_numpy(object))[::-1]
