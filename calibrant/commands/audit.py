"""`calibrant audit`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

_SKIPPED = {
    "unmatched": "reports name no triaged study of that patient",
    "ambiguous": "reports have a name that fits several studies: give the triage's id",
    "empty": "reports have no findings or impression, or no verdict",
    "tables without reports": "tables have no column of reports",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "reports",
        metavar="REPORTS",
        type=Path,
        nargs="?",
        help="a table of later references or verdicts, or a folder of those or of STUDY.txt files",
    )
    parser.add_argument(
        "--join", action="store_true", help="also add the audited studies to the cohort"
    )
    parser.add_argument(
        "--sample",
        metavar="SHARE",
        type=float,
        help="from now on, deal this share of passed drafts in `calibrant review` (at first 0.1)",
    )
    parser.add_argument(
        "--verdicts",
        metavar="FILE",
        type=Path,
        help="also write a table of readers' verdicts and corrections",
    )


def run(args: Namespace) -> None:
    from calibrant.io.tables.write import output_format
    from calibrant.report.audit import as_text
    from calibrant.workspace import ledger, live, reviews, root
    from calibrant.workspace.versions import Versions

    reports, out = (path and path.absolute() for path in (args.reports, args.verdicts))
    if out:
        output_format(out)
    with root.enter() as workspace:
        reviews.collect(Versions())
        if args.sample is not None:
            live.resize_sample(args.sample)
        done, accounts = live.audit_in_full(reports)
        ledger.try_commit("Record an audit")
        say = accounts[0].release.worded
        if reports:
            print(say(f"{done['new reports']:,} new reports."))
        for name, count in done.items():
            if count and name.startswith("skipped, "):
                why = name.removeprefix("skipped, ")
                print(f"{count:,} {say(_SKIPPED[why]) if why in _SKIPPED else f'skipped: {why}'}.")
        for account in reversed(accounts):  # so that the live release's stays on the screen
            print(f"\n{as_text(account)}\n")
        if done["suspension"]:
            print(say(done["suspension"]))
        print(f"Page: {workspace / live.AUDIT_PAGE}")
        if out:
            print(f"{live.export_verdicts(out):,} verdicts: {out}")
        if args.join:
            print(say(f"{live.join_cohort():,} audited studies join the cohort at the next run."))
