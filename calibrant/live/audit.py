"""Judge past drafts by later reports and readers' verdicts, and record what became of promises."""

import datetime
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from calibrant.conformal.selection.monitor import error_interval
from calibrant.conformal.selection.promise import State
from calibrant.errors import InputError
from calibrant.io.artifacts import write_parquet
from calibrant.live import ledger, promises, sample, sources, verdicts
from calibrant.live.index import Index
from calibrant.live.intake.inbox import Inbox
from calibrant.live.intake.reports import Reports
from calibrant.live.release import ALL, Machine, Release
from calibrant.wording import percent

_KEPT = ["study_id", "report", "verdict", "digests", "aligned"]


@dataclass(frozen=True)
class Audit:
    index: Index
    releases: Callable[[str], Release]
    machine: Machine

    def run(
        self, inbox: Inbox | None, of_questions: bool = False, live: str | None = None
    ) -> Reports:
        """Record any new reports, together with all that follows from them and from verdicts.

        Each release that has decided a study is weighed, and the `live` one in any case.
        """
        reports = Reports(self.index, of_questions)
        decided = self.index.studies("DISTINCT release")["release"]
        names = sorted({*decided, *filter(None, [live])}, key=ledger.number)
        outcomes = pd.DataFrame(columns=_KEPT)
        try:
            if inbox:
                reports.read(inbox)
            outcomes = self._outcomes(reports) if reports.new else outcomes
        except InputError:
            if self._has_new_verdicts():  # Bad reports must not delay what readers found.
                self._record(outcomes, names)
            raise
        self._record(outcomes, names)
        if inbox:
            inbox.remember(reports.finished, done=True)
        return reports

    def _has_new_verdicts(self) -> bool:
        return self.index.ledger.has_since(verdicts.REVIEW, ledger.AUDIT)

    def _outcomes(self, reports: Reports) -> pd.DataFrame:
        outcomes = pd.DataFrame(list(reports.new.values())).assign(study_id=list(reports.new))
        columns = "release, day, rowid, batch, aligned"
        outcomes = outcomes.join(self.index.look_up(columns, outcomes["study_id"]))
        outcomes = outcomes.sort_values(["day", "rowid"], ignore_index=True)
        unjudged = self._unjudged(outcomes)
        outcomes = self._usable(outcomes, unjudged, reports).assign(aligned=None)
        for name, some in outcomes[~unjudged[outcomes.index]].groupby("release"):
            outcomes.loc[some.index, "aligned"] = self._judge(self.releases(str(name)), some)
        return outcomes[_KEPT].astype({"aligned": "boolean"})

    def _unjudged(self, outcomes: pd.DataFrame) -> pd.Series:
        """Under a release that readers calibrated, a report judges nothing. It is kept all the
        same, to rule findings out and to join the cohort, unless it would replace a verdict."""
        by_readers = outcomes["release"].map(lambda name: self.releases(name).settings.by_readers)
        return by_readers & outcomes[["verdict", "aligned"]].isna().all(axis=1)

    def _record(self, outcomes: pd.DataFrame, names: list[str]) -> None:
        """In one batch, so that no report is recorded without the breach that it shows."""
        record, now = self.index.ledger, datetime.datetime.now(datetime.UTC)
        before, said = record.latest_record(ledger.AUDIT), sample.verdicts_on(record)
        known, breaches = before.get("promises", {}), dict(before.get("breaches", {}))
        found = {}
        ended: dict[str, ledger.Hold] = {}
        for name in names:
            release = self.releases(name)
            drafts = sources.cleared_drafts(self.index, name, outcomes, said)
            rows = sources.weigh_all(release, drafts)
            if why := _breach(release, rows):
                breaches.setdefault(name, why)
            broken_on = known.get(name, {}).get("broken_on") or f"{now:%Y-%m-%d}"
            broken_on = broken_on if name in breaches else None
            found[name] = promises.entry(release, len(drafts), rows, broken_on)
            hold = record.holds().get(name)
            if hold and not hold.until and name not in breaches:
                held = drafts[(drafts["passed"] == 0) & (drafts["batch"] >= hold.since)]
                ended |= record.ended(name) if sources.clears(release, held) else {}
        if outcomes.empty and not (ended or self._has_new_verdicts()) and found == known:
            return
        with record.adding(ledger.AUDIT) as folder:
            write_parquet(outcomes.astype({"verdict": "boolean"}), folder / ledger.OUTCOMES)
            at = now.isoformat(timespec="seconds")
            record.write_record(folder, ended, breaches=breaches, promises=found, at=at)
        self.index.catch_up()

    def _usable(
        self, outcomes: pd.DataFrame, unjudged: pd.Series, reports: Reports
    ) -> pd.DataFrame:
        """Each study needs what its release was calibrated on: a verdict, or else a report."""
        by_release = outcomes.groupby("release")
        usable = pd.concat(self.releases(str(name)).can_judge(some) for name, some in by_release)
        usable = usable.sort_index() | unjudged
        if not usable.any():
            return outcomes  # for the judge to refuse, with the cause
        for study in outcomes.loc[~usable, "study_id"]:
            del reports.new[study]
            reports.skipped["empty"] += 1
        return outcomes[usable].copy()

    def _judge(self, release: Release, outcomes: pd.DataFrame) -> np.ndarray:
        from calibrant.live.probes import check_labeler
        from calibrant.live.scoring import Models

        models = Models(release, self.machine)
        if release.criterion.needs == "report":
            release.verify()
            check_labeler(models)
        return models.judge(self.index.stored(ledger.DECISIONS, outcomes), outcomes)


def _breach(release: Release, rows: list[promises.Row]) -> str | None:
    row = next((row for row in rows if row.state == State.BROKEN), None)
    if not row:
        return None
    return (
        "Passing is suspended until a new release: the audit found that more than "
        f"{percent(release.settings.alpha)} of the {row.drafts} that release "
        f"{release.name} passes are misaligned."
    )


def by_month(index: Index) -> pd.DataFrame:
    """Aggregates by month, release and stratum, for the drafts that passed and those held back.

    `worst` is the error if every draft that has no report is misaligned. A row that is a `total`
    adds up the strata of its month and release.
    """
    month = "substr(day, 1, 7) AS month"
    totals = index.studies(f"{month}, release, count(*) AS studies", "1 GROUP BY 1, 2")
    cleared = index.studies(f"{month}, release, stratum, passed, patient, aligned", "cleared")
    together = cleared[cleared["stratum"] != ALL].assign(stratum=ALL, total=True)
    both, rows = pd.concat([cleared.assign(total=False), together]), []
    for keys, some in both.groupby(["month", "release", "total", "stratum", "passed"]):
        reported = some.dropna(subset="aligned")
        misaligned = ~reported["aligned"].to_numpy(bool)
        errors, lacking = int(misaligned.sum()), len(some) - len(reported)
        error = errors / len(reported) if len(reported) else np.nan
        interval = error_interval(misaligned, reported["patient"].to_numpy())
        worst = (errors + lacking) / len(some)
        rows.append((*keys, len(some), lacking, errors, error, *interval, worst))
    columns = [
        *("month", "release", "total", "stratum", "passed", "drafts", "without_report"),
        *("misaligned", "error", "low", "high", "worst"),
    ]
    months = totals.merge(pd.DataFrame(rows, columns=columns), "left", ["month", "release"])
    counts = {"drafts": 0, "without_report": 0, "misaligned": 0, "passed": 1}
    kinds = dict.fromkeys(counts, int) | dict.fromkeys(columns[-4:], float)
    months = months.fillna({**counts, "stratum": "", "total": False}).astype(kinds)
    return months.astype({"passed": bool, "total": bool})
