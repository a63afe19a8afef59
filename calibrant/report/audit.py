"""The audit in words, as a table and as a page. All of it is aggregates."""

import datetime
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from calibrant.live.promises import Promise, Row
from calibrant.live.release import ALL, Release
from calibrant.report.promises import advice, grounds, headline, what_to_do

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from calibrant.report.page import Page

_ALARM_DAYS = 30  # for the breach of a release that is no longer live
_SOURCES = (
    "Each source is weighed apart, and either can confirm or break the promise. The upper bound "
    "takes every skip and missing verdict for an error, and allows for repeat patients and for "
    "daily looks. Verdicts on studies that a reader picked don't count."
)
_REPORTS_KEPT = "Readers calibrated this release, so later reports are kept, but judge no draft."
_MONTHS = (
    "Later reports, by the month of the study. Held drafts had the score to pass, but a shift or "
    "a breach held them back. Intervals allow for repeat patients. At worst, every missing report "
    "is an error."
)


@dataclass(frozen=True)
class Account:
    """All that the audit says of one release. In a list, the live release comes first."""

    release: Release
    promise: Promise
    months: pd.DataFrame

    @property
    def by_readers_alone(self) -> bool:
        """Then the months would say that no report has come, though reports judge nothing."""
        return self.release.settings.by_readers and not self.months["error"].notna().any()


def as_text(account: Account) -> str:
    release, promise, say = account.release, account.promise, account.release.worded
    tables, alone = [], account.by_readers_alone
    if promise.drafts:
        tables = [_source_table(account), *[_own_months(account)] * (not alone)]
        tables = [f"{table.to_string(index=False)}\n" for table in tables]
    counts = [_REPORTS_KEPT] if alone else sentences(account.months)
    said = [*counts, *grounds(promise), advice(promise), release.caveat()]
    return "\n".join([say(headline(promise)), *tables, *map(say, filter(None, said))])


def promise_table(accounts: list[Account]) -> pd.DataFrame:
    """A row for each release, stratum and source. `promise` is the state of the whole release."""
    rows = [
        {
            "release": promise.release,
            "live": promise.live,
            "alpha": promise.alpha,
            "promise": promise.state.value,
            **asdict(row),
            "source": account.release.worded(row.source),
            "what_to_do": account.release.worded(what_to_do(promise)),
        }
        for account in accounts
        for promise in [account.promise]
        for row in promise.rows
    ]
    return pd.DataFrame(rows)


def sentences(months: pd.DataFrame) -> list[str]:
    """Of one release's later reports."""
    passed = months[months["passed"] & ~months["total"]]
    drafts, lacking, errors = passed[["drafts", "without_report", "misaligned"]].sum()
    if not drafts:
        return []
    said = [f"Passed drafts: {drafts:,}, of which {lacking:,} have no report yet."]
    if drafts > lacking:
        share = errors / (drafts - lacking)
        said.append(f"Misaligned: {errors:,} of the {drafts - lacking:,} reported, or {share:.1%}.")
    if 0 < lacking < drafts:
        said.append(
            "A hand-picked subset proves nothing: with the missing reports, the error could be "
            f"anywhere from {errors / drafts:.1%} to {(errors + lacking) / drafts:.1%}."
        )
    return said


def month_table(months: pd.DataFrame) -> pd.DataFrame:
    """Drafts that were *held* had the score to pass, but a shift or a breach held them back."""
    known = months["error"].notna()
    kind = np.where(months["passed"], "passed", "held")
    stratum = months["stratum"].replace(ALL, "").mask(months["total"], "in all strata")
    table = {
        "Month": months["month"],
        "Release": months["release"],
        "Studies": months["studies"],
        "Drafts": (kind + " " + stratum).str.strip(),
        "Number": months["drafts"],
        "No report": months["without_report"],
        "Misaligned": months["misaligned"],
        "Error": _percent(months["error"]),
        "95% interval": (_percent(months["low"]) + " to " + _percent(months["high"])).where(
            known, ""
        ),
        "At worst": _percent(months["worst"]),
    }
    return pd.DataFrame(table)


def save_page(accounts: list[Account], suspension: str | None, path: Path) -> None:
    from calibrant.report.page import Page

    page, today = Page("Audit"), datetime.datetime.now(datetime.UTC).date()
    lately = str(today - datetime.timedelta(_ALARM_DAYS))
    urgent = [one for one in accounts if (one.promise.broken_on or "") >= lately]
    told = {one.promise.release: one.promise for one in [accounts[0], *urgent]}
    answer = [
        " ".join(part)
        for promise in told.values()
        for part in ([headline(promise)], grounds(promise), [advice(promise)])
    ]
    answer += [headline(one.promise) for one in accounts if one.promise.release not in told]
    live = accounts[0].release
    answer = [live.worded(said) for said in [*answer, live.caveat()] if said]
    page.opening(answer, str(today), _blind_spots(live), alarm=bool(suspension or urgent))
    for account in accounts:
        _add_release(page, account, told=account.promise.release in told)
    page.save(path)


def _add_release(page: "Page", account: Account, told: bool) -> None:
    release, promise, say = account.release, account.promise, account.release.worded
    page.heading(f"Release {release.name}: {promise.state}")
    said = [] if told else [*grounds(promise), advice(promise)]
    for text in filter(None, [release.promise(), release.caveat(), " ".join(said)]):
        page.text(say(text))
    if not promise.drafts:
        return
    page.table(_source_table(account), say(_SOURCES))
    if account.by_readers_alone:
        page.text(say(_REPORTS_KEPT))
        return
    if counts := sentences(account.months):
        page.text(say(" ".join(["The rest is by later reports alone.", *counts])))
    if account.months["error"].notna().any():
        caption = "The error among drafts with a report, with 95% intervals, and this alpha."
        page.figure(_errors_by_month(account.months, promise.alpha), say(caption))
    page.table(_own_months(account), say(_MONTHS))


def _blind_spots(release: Release) -> str:
    from calibrant.report.page import blind_spots

    if release.criterion.needs == "verdict":
        return "People's verdicts judge these drafts. An error that they miss counts as right."
    return blind_spots(release.annotator, release.settings.undetected)


def _source_table(account: Account) -> pd.DataFrame:
    def cells(row: Row) -> dict[str, str]:
        source = account.release.worded(row.source).capitalize()
        return {
            "Source": source if row.stratum == ALL else f"{source}, {row.stratum}",
            "Judged": f"{row.judged:,}",
            "Misaligned": f"{row.misaligned:,}",
            "Error": f"{row.misaligned / row.judged:.1%}" if row.judged else "",
            "Skipped": f"{row.skipped:,}",
            "No verdict": f"{row.waiting:,}",
            "Upper bound": f"{row.bound:.1%}" if row.bound < 1 else "none",
            "Says": row.state if row.judged or row.skipped else "nothing",
        }

    return pd.DataFrame(map(cells, account.promise.rows))


def _own_months(account: Account) -> pd.DataFrame:
    table = month_table(account.months).drop(columns="Release")
    return table.rename(columns=account.release.worded)


def _errors_by_month(months: pd.DataFrame, alpha: float) -> "Figure":
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    figure, known = Figure(figsize=(9.6, 2.8), layout="constrained"), months.dropna(subset="error")
    axes, names = figure.subplots(), sorted(months["month"].unique())
    # Rows of one month stand side by side.
    places = known["month"].map(names.index) + 0.12 * known.groupby("month").cumcount()
    for passed, label, colour in [(True, "passed", "#0072b2"), (False, "held", "#d55e00")]:
        if len(some := known[known["passed"] == passed]):
            spread = [some["error"] - some["low"], some["high"] - some["error"]]
            at = places[some.index]
            axes.errorbar(at, some["error"], spread, fmt="o", color=colour, label=label)
    axes.axhline(alpha, color="black", linewidth=0.8, linestyle="--", label=f"alpha {alpha:g}")
    step = -(-len(names) // 12)
    axes.set_xticks(range(0, len(names), step), names[::step])
    axes.set(ylabel="misaligned", ylim=(0, None), xlim=(-0.5, len(names) - 0.5))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(frameon=False, ncols=3, loc="outside upper right")
    return figure


def _percent(shares: pd.Series) -> pd.Series:
    return shares.map(lambda share: "" if pd.isna(share) else f"{share:.1%}").astype("str")
