"""Judge past drafts by the reports that came later, and look for a breach of the guarantee."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from calibrant.conformal.selection.monitor import error_interval, is_breach, is_clear, log_evidence
from calibrant.io.artifacts import write_parquet
from calibrant.live import ledger
from calibrant.live.index import BATCH_NUMBER, WITHIN_LIMIT, Index
from calibrant.live.intake.inbox import Inbox
from calibrant.live.intake.reports import Reports
from calibrant.live.release import ALL, Machine, Release


@dataclass(frozen=True)
class Audit:
    index: Index
    releases: Callable[[str], Release]
    machine: Machine

    def run(self, inbox: Inbox, of_questions: bool = False) -> Reports:
        """Record the new reports, together with any breach that they show or hold they clear."""
        reports = Reports(self.index, of_questions)
        reports.read(inbox)
        if reports.new:
            outcomes = pd.DataFrame(list(reports.new.values())).assign(study_id=list(reports.new))
            columns = "release, day, rowid, batch, stratum, cleared, patient"
            outcomes = outcomes.join(self.index.look_up(columns, outcomes["study_id"]))
            outcomes = outcomes.sort_values(["day", "rowid"], ignore_index=True)
            outcomes = self._judgeable(outcomes, reports)
            breaches = self.index.ledger.latest_record(ledger.AUDIT).get("breaches", {})
            ended: dict[str, ledger.Hold] = {}
            outcomes["aligned"] = False
            for name, some in outcomes.groupby("release"):
                release = self.releases(str(name))
                outcomes.loc[some.index, "aligned"] = self._judge(release, some)
                if why := self._breach(release, outcomes.loc[some.index]):
                    breaches.setdefault(name, why)
                elif self._clears_hold(release, outcomes.loc[some.index]):
                    ended |= self.index.ledger.ended(release.name)
            with self.index.ledger.adding(ledger.AUDIT) as folder:
                kept = outcomes[["study_id", "report", "verdict", "digests", "aligned"]]
                write_parquet(kept.astype({"verdict": "boolean"}), folder / ledger.OUTCOMES)
                self.index.ledger.write_record(folder, ended, breaches=breaches)
            self.index.catch_up()
        inbox.remember(reports.finished, done=True)
        return reports

    def _judgeable(self, outcomes: pd.DataFrame, reports: Reports) -> pd.DataFrame:
        """Each study needs what its release was calibrated on: a verdict, or else a report."""
        by_release = outcomes.groupby("release")
        usable = pd.concat(self.releases(str(name)).can_judge(some) for name, some in by_release)
        usable = usable.sort_index()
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

    def _breach(self, release: Release, new: pd.DataFrame) -> str | None:
        """Drafts that cleared count even while passing is held, or the hold would hide a breach."""
        columns = ["study_id", "stratum", "patient", "aligned"]
        condition = "release = ? AND cleared AND aligned IS NOT NULL ORDER BY report_order"
        earlier = self.index.studies(", ".join(columns), condition, release.name)
        both = pd.concat([earlier, new.loc[new["cleared"] == 1, columns]])
        stream = both.groupby("study_id", sort=False).last()
        alpha, tests = release.settings.alpha, 2 if release.settings.by_finding else 1
        for stratum, some in stream.groupby("stratum"):
            misaligned = ~some["aligned"].to_numpy(bool)
            if is_breach(log_evidence(misaligned, some["patient"].to_numpy(), alpha), tests):
                which = f"{stratum} drafts" if tests > 1 else "drafts"
                return (
                    f"Passing is suspended until a new release: the audit found that more than "
                    f"{alpha:.0%} of the {which} that release {release.name} passes are misaligned."
                )
        return None

    def _clears_hold(self, release: Release, new: pd.DataFrame) -> bool:
        """Every stratum that could pass must be shown to be within alpha."""
        hold = self.index.ledger.holds().get(release.name)
        if not hold or hold.until:
            return False
        condition = (
            f"release = ? AND cleared AND NOT passed AND {BATCH_NUMBER} >= ? AND {WITHIN_LIMIT} "
            "ORDER BY rowid"
        )
        most, alpha = release.most_studies, release.settings.alpha
        columns = "study_id, stratum, patient, aligned"
        held = self.index.studies(columns, condition, release.name, hold.since, most)
        latest = held["study_id"].map(new.set_index("study_id")["aligned"].astype(float))
        held["aligned"] = latest.fillna(held["aligned"].astype(float))
        strata = [held[held["stratum"] == name] for name in {*release.thresholds, *held["stratum"]}]
        return bool(strata) and all(
            is_clear(some["aligned"].to_numpy(float), some["patient"].to_numpy(), alpha, most)
            for some in strata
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
