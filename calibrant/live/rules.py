"""From assessed studies to "pass" or "review", each with its reason."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from calibrant.alignment.selector import Decision
from calibrant.live.drift import WINDOWS, Scores, Shift, shifts_along
from calibrant.live.index import BATCH_NUMBER, WITHIN_LIMIT, Index
from calibrant.live.reasons import Reason
from calibrant.live.release import Release
from calibrant.live.ruling_out import listed


@dataclass(frozen=True)
class Standing:
    """What earlier nights have left for this release."""

    recent: Scores  # of its latest watched studies since any hold ended, oldest first
    accepted: Scores  # those under that hold, which are now as usual as calibration's
    so_far: dict[str, int]  # each patient's eligible studies
    held: bool
    breach: str | None


def decide(
    studies: pd.DataFrame, release: Release, standing: Standing, by_batch: bool
) -> tuple[pd.DataFrame, Shift | None]:
    """Add `eligible`, `threshold`, `p_value`, `cleared`, `passed`, `reason` and `not_ruled_out`.

    `studies` has `fault`, `trained`, `nameless`, `familiar`, `gate`, `stratum`, `score`,
    `patient_id` and `patient`. An *eligible* study is one that could calibrate, and calibration
    stands for each patient's first few. One of those has *cleared* if its score would pass it, and
    has passed unless a shift or a breach holds all back. Also returns the shift that begins a hold.
    """
    eligible = (studies["fault"] == "") & ~studies["trained"] & ~studies["nameless"]
    selector, some = release.selector, studies[eligible]
    rows = some["score"], some["patient"]
    about = {"strata": some["stratum"], "earlier": some["patient"].map(standing.so_far)}
    by_score = selector.decide(*rows, **about)["reason"].set_axis(some.index).reindex(studies.index)
    counted = eligible & (by_score != Decision.FREQUENT)
    p_values = pd.Series(np.nan, studies.index)
    if by_batch and counted.any():
        selection = selector.select(*rows, **about)
        p_values[eligible] = np.where(selection.over_limit, np.nan, selection.p_values)
        by_score[eligible] = np.where(selection.selected, Reason.SELECTED, Reason.NOT_SELECTED)
    cleared = by_score.isin([Reason.SELECTED, Decision.CERTIFIED])

    watched = counted & studies["familiar"]
    shifts = [] if standing.held else _shifts(studies[watched], release, standing)
    held = pd.Series(standing.held, studies.index)
    if shifts:
        held[watched] = np.logical_or.accumulate([shift is not None for shift in shifts])

    reasons = [
        (studies["fault"] != "", studies["fault"]),
        (studies["trained"], Decision.TRAINED),
        (~studies["familiar"], Reason.UNFAMILIAR),
        (studies["nameless"], Reason.NO_PATIENT),
        (~counted & (studies["patient_id"] == ""), Reason.ASKED_BEFORE),
        (~counted, Decision.FREQUENT),
        (studies["gate"] != "", f"{Reason.BARRED} " + studies["gate"]),
        (bool(standing.breach), Reason.SUSPENDED),
        (held, Reason.SHIFTED),
    ]
    reason = np.select(
        [np.broadcast_to(applies, len(studies)) for applies, _ in reasons],
        [np.asarray(text, str) for _, text in reasons],
        np.asarray(by_score, str),
    )
    ruling_out = release.ruling_out
    covered = watched & (studies["gate"] == "") & ~held & (not standing.breach)
    decided = studies.assign(
        eligible=eligible,
        threshold=np.nan if by_batch else studies["stratum"].map(release.thresholds).astype(float),
        p_value=p_values,
        cleared=cleared,
        passed=cleared & (reason == by_score),
        reason=reason,
        not_ruled_out="" if release.takes_questions else listed(studies, covered, ruling_out),
    )
    return decided, next(filter(None, shifts), None)


def _shifts(studies: pd.DataFrame, release: Release, standing: Standing) -> list[Shift | None]:
    """Unfamiliar images are left out on both sides: they are barred whatever the others score."""
    known, recent = release.calibration, standing.recent
    known = known[known["familiar"] & release.selector.counted_]
    stream = Scores(
        np.concatenate([recent.values, studies["score"]]),
        np.concatenate([recent.patients, studies["patient"]]),
    )
    calibration = Scores(known["score"].to_numpy(), known["patient"].to_numpy())
    shifts = shifts_along(calibration, stream, len(studies))
    if not len(standing.accepted.values):
        return shifts
    again = shifts_along(standing.accepted, stream, len(studies))
    return [shift if other else None for shift, other in zip(shifts, again, strict=True)]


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
