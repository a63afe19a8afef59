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
        help="a table of later references or verdicts, or a folder of those or of STUDY.txt files",
    )
    parser.add_argument(
        "--join", action="store_true", help="also add the audited studies to the cohort"
    )


def run(args: Namespace) -> None:
    from calibrant.report.audit import month_table, sentences
    from calibrant.workspace import ledger, live, releases, reviews, root
    from calibrant.workspace.versions import Versions

    reports = args.reports.absolute()
    with root.enter() as workspace:
        reviews.collect(Versions())
        done, months = live.audit_by_month(reports)
        ledger.try_commit("Record an audit")
        release = releases.obtain_live(Versions())
        say = release.worded
        print(say(f"{done['new reports']:,} new reports."))
        for name, count in done.items():
            if count and name.startswith("skipped, "):
                why = name.removeprefix("skipped, ")
                print(f"{count:,} {say(_SKIPPED[why]) if why in _SKIPPED else f'skipped: {why}'}.")
        if len(months):
            print(f"\n{month_table(months).rename(columns=say).to_string(index=False)}\n")
        for sentence in [*sentences(months), done["suspension"] or "No breach has been found."]:
            print(say(sentence))
        if caveat := release.caveat():
            print(caveat)
        print(f"Page: {workspace / live.AUDIT_PAGE}")
        if args.join:
            print(say(f"{live.join_cohort():,} audited studies join the cohort at the next run."))
