"""Triage and audit in a workspace. Call these inside `root.enter()`.

What they return is aggregates, fit for a log or a scheduler.
"""

import datetime
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from calibrant.errors import InputError
from calibrant.live.ledger import AUDIT, DECISIONS, LIFT, RESIZE
from calibrant.workspace import ledger
from calibrant.workspace.ledger import LEDGER, suspension
from calibrant.workspace.versions import DATA, STORE, Versions, live_release

if TYPE_CHECKING:
    from calibrant.live.index import Index
    from calibrant.live.release import Release
    from calibrant.report.audit import Account

AUDIT_PAGE, AUDIT_TABLE = DATA / "report/audit.html", DATA / "report/audit.csv"
PROMISE_TABLE, AUDITED = DATA / "report/promises.csv", DATA / "audited"


@contextmanager
def open_ledger(versions: Versions) -> Iterator["Index"]:
    """Restore what DVC has of the ledger first, or its studies would be decided again."""
    from calibrant.live.index import open_index

    ledger.restore(versions)
    with open_index(LEDGER, STORE) as index:
        yield index
    ledger.record(versions)


def lift_hold(versions: Versions) -> None:
    """End the live release's hold on the user's word, which the ledger keeps."""
    with open_ledger(versions):
        name = live_release()
        if name and (why := LEDGER.breach(name)):
            raise InputError(f"a breach can't be lifted. {why}")
        if not name or not LEDGER.shift(name):
            raise InputError("there is no hold to lift.")
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        with LEDGER.adding(LIFT) as folder:
            LEDGER.write_record(folder, LEDGER.ended(name), release=name, lifted_at=now)


def triage(
    source: Path, by_batch: bool = False, out: Path | None = None, no_patient_seen: bool = False
) -> dict[str, Any]:
    """`out` gets the decision of every study in `source`, whichever run made it.

    `no_patient_seen` states that the models saw none of the patients who come without an id.
    """
    from calibrant.live.intake.inbox import Inbox
    from calibrant.live.triage import Triage
    from calibrant.report.triage import save_batch
    from calibrant.workspace import releases

    if out and out.resolve().is_relative_to(source.resolve()):
        raise InputError("--out would be read as input there: put it outside INBOX.")
    versions = Versions()
    release = releases.obtain_live(versions)
    with open_ledger(versions) as index:
        machine, memo = releases.machine(), STORE / "probed"
        work = Triage(release, machine, index, memo, save_batch, by_batch, no_patient_seen)
        intake = work.run(Inbox(source, index, reread=out is not None))
        if out:
            _export(index, work.tally.decided + intake.repeated, release, out)
    tally = work.tally
    return {
        "release": release.name,
        "studies": len(tally.decided),
        "passed": tally.passed,
        "review": len(tally.decided) - tally.passed,
        **{f"review, {reason}": count for reason, count in tally.reviewed.most_common()},
        "taken as new patients": tally.without_patient,
        "decided before": len(intake.repeated),
        "waiting": intake.waiting,
        "other files": intake.ignored,
        "batches": len(tally.batches),
        "suspension": suspension(),
        **versions.push(),
    }


def audit(reports: Path | None = None) -> dict[str, Any]:
    """Without `reports`, it weighs readers' verdicts and the reports that it already has."""
    return audit_in_full(reports)[0]


def audit_in_full(reports: Path | None) -> tuple[dict[str, Any], list["Account"]]:
    """The summary, whose counts are the live release's, and an account of each release."""
    from calibrant.io.tables.write import write_table
    from calibrant.live import promises
    from calibrant.live.audit import Audit, by_month
    from calibrant.live.intake.inbox import Inbox
    from calibrant.report.audit import Account, promise_table, save_page
    from calibrant.workspace import releases

    versions = Versions()
    obtain = cache(lambda name: releases.obtain(name, versions))
    release = releases.obtain_live(versions)
    with open_ledger(versions) as index:
        inbox = Inbox(reports, index, use=AUDIT) if reports else None
        work = Audit(index, obtain, releases.machine())
        found = work.run(inbox, release.takes_questions, release.name)
        months = by_month(index)
    standing = promises.recorded(LEDGER, release.name)
    accounts = [
        Account(obtain(one.release), one, months[months["release"] == one.release])
        for one in standing
    ]
    write_table(months.rename(columns=release.worded), AUDIT_TABLE)
    write_table(promise_table(accounts), PROMISE_TABLE)
    save_page(accounts, suspension(), AUDIT_PAGE)
    passed = accounts[0].months.query("passed and not total")
    summary = {
        "release": release.name,
        "new reports": len(found.new),
        **{f"skipped, {why}": count for why, count in found.skipped.items()},
        "passed so far": int(passed["drafts"].sum()),
        "passed without a report": int(passed["without_report"].sum()),
        "passed and misaligned": int(passed["misaligned"].sum()),
        **{f"promise of {one.release}": one.state.value for one in standing},
        "suspension": suspension(),
        **versions.push(),
    }
    return summary, accounts


def resize_sample(share: float) -> None:
    """From now on, readers are dealt this share of the drafts that had the score to pass."""
    if not 0 < share <= 1:
        raise InputError("--sample is a share of the drafts, above 0 and at most 1, such as 0.25.")
    with open_ledger(Versions()), LEDGER.adding(RESIZE) as folder:
        LEDGER.write_record(folder, {}, share=share)


def export_verdicts(out: Path) -> int:
    """Write each reader's last word on each live study, with any correction, and count them."""
    from calibrant.io.tables.write import write_table
    from calibrant.live import verdicts
    from calibrant.live.verdicts import CALIBRATION
    from calibrant.workspace import releases

    versions = Versions()
    with open_ledger(versions) as index:
        rows = verdicts.read(LEDGER)
        rows = rows[(rows["job"] != CALIBRATION) & (rows["verdict"] != verdicts.DEALT)]
        rows = rows.drop_duplicates(["job", "study_id", "reader"], keep="last")
        studies = index.look_up("study_id, batch", rows["study_id"]).set_axis(rows.index)
        decided = index.stored(DECISIONS, studies) if len(rows) else studies
    # No column is named `aligned` or `report`: the audit would take that for a reference.
    about = decided.reindex(columns=["study_id", "patient_id", "date", "release", "draft"])
    table = about.join(rows[["verdict", "correction", "job", "reader", "at"]])
    if releases.obtain_live(versions).takes_questions:
        table = table.rename(columns={"study_id": "id", "patient_id": "user_id"})
    write_table(table, out)
    return len(table)


def join_cohort() -> int:
    """Add the audited studies to the cohort of the next run, and count them."""
    from calibrant.live.joining import write_audited
    from calibrant.workspace import releases
    from calibrant.workspace.params import change_params

    versions = Versions()
    with open_ledger(versions) as index:
        count = write_audited(index, releases.obtain_live(versions), AUDITED)
    change_params({"ingest.additions": AUDITED.as_posix()})
    return count


def _export(index: "Index", study_ids: list[str], release: "Release", out: Path) -> None:
    from calibrant.io.tables.write import write_table
    from calibrant.report.triage import decision_table

    studies = index.look_up("study_id, batch", dict.fromkeys(study_ids))
    decided = index.stored(DECISIONS, studies) if len(studies) else studies
    write_table(decision_table(decided, release), out)
