"""The audit's two sources of verdicts: later reports, and readers on the random sample.

They judge by different standards and come at different rates, so they are never pooled.
"""

from dataclasses import asdict

import numpy as np
import pandas as pd

from calibrant.conformal.selection.monitor import is_clear
from calibrant.conformal.selection.promise import SOURCES, weigh
from calibrant.live.index import BATCH_NUMBER, Index
from calibrant.live.promises import READERS, REPORTS, Row
from calibrant.live.release import ALL, Release

# Of the drafts under a bound, from the newer half of all: last year's confirm nothing today.
LEAST_RECENT = 0.25


def cleared_drafts(
    index: Index, release: str, new: pd.DataFrame, said: pd.DataFrame
) -> pd.DataFrame:
    """Oldest first, with the `new` outcomes and what readers `said`.

    Drafts that cleared count even while passing is held, or the hold would hide a breach.
    """
    columns = (
        f"study_id, stratum, patient, day, passed, {BATCH_NUMBER} AS batch, aligned, report_order"
    )
    drafts = index.studies(columns, "release = ? AND cleared ORDER BY day, rowid", release)
    drafts = drafts.astype({"aligned": float, "report_order": float}).set_index("study_id")
    new = new.set_index("study_id")
    latest = new["aligned"].astype(float).reindex(drafts.index)
    after = np.nan_to_num(drafts["report_order"].max()) + 1
    turns = pd.Series(after + np.arange(len(new)), new.index)
    return drafts.assign(
        aligned=latest.fillna(drafts["aligned"]), report_order=drafts["report_order"].fillna(turns)
    ).join(said)


def weigh_all(release: Release, drafts: pd.DataFrame) -> list[Row]:
    rows = []
    for stratum, some in _strata(release, drafts).items():
        some = some.assign(recent=np.arange(len(some)) >= len(some) // 2)
        covered = until_most_are_in(some["day"], some["aligned"].notna())
        reports = some.assign(covered=covered, skipped=False).sort_values("report_order")
        rows.append(_weigh(release, stratum, REPORTS, reports))
        rows.append(_weigh(release, stratum, READERS, _dealt(some).assign(covered=True)))
    return rows


def until_most_are_in(days: pd.Series, judged: pd.Series) -> pd.Series:
    """Which studies are no later than the last day on which most were judged."""
    shares = judged.groupby(days).mean()
    return days <= max(shares.index[shares > 0.5], default="")


def clears(release: Release, held: pd.DataFrame) -> bool:
    """In every stratum, one source shows the error within alpha and neither finds it above."""
    alpha = release.settings.alpha

    def is_within(some: pd.DataFrame) -> bool:
        most = max([release.most_studies, *some["patient"].value_counts().head(1)])
        streams = [some, _dealt(some)]
        return not any(1 - one["aligned"].mean() > alpha for one in streams) and any(
            is_clear(one["aligned"].to_numpy(), one["patient"].to_numpy(), alpha, most, SOURCES)
            for one in streams
        )

    return all(map(is_within, _strata(release, held).values()))


def _strata(release: Release, drafts: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Every stratum that could pass, even if nothing has."""
    names = sorted({*release.thresholds, *drafts["stratum"]}) or [ALL]
    return {name: drafts[drafts["stratum"] == name] for name in names}


def _dealt(drafts: pd.DataFrame) -> pd.DataFrame:
    dealt = drafts.dropna(subset="turn").sort_values("turn")
    return dealt.assign(aligned=dealt["verdict"])


def _weigh(release: Release, stratum: str, source: str, drafts: pd.DataFrame) -> Row:
    covered = drafts["covered"].to_numpy(bool)
    stale = drafts["recent"][covered].sum() < LEAST_RECENT * covered.sum()
    weighed = weigh(
        drafts["aligned"].to_numpy(float),
        drafts["patient"].to_numpy(),
        covered & ~stale,
        release.settings.alpha,
        release.most_studies,
        skipped=int(drafts["skipped"].sum()),
        strata=2 if release.settings.by_finding else 1,
    )
    through = max(drafts["day"][covered & ~stale], default="")
    fields = asdict(weighed)
    fields.update(state=weighed.state.value, bound=round(weighed.bound, 6))
    return Row(stratum, source, **fields, through=through, stale=bool(stale))
