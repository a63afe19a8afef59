"""`calibrant serve`."""

from argparse import ArgumentParser, Namespace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from calibrant.errors import InputError
from calibrant.progress import log

if TYPE_CHECKING:
    from calibrant.workspace.schedule import ScheduledJob


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--cron", metavar="EXPR", required=True, help="when to run, as in '0 2 * * *'")
    add("--inbox", metavar="PATH", type=Path, help="also triage the new studies or questions here")
    add("--reports", metavar="PATH", type=Path, help="also audit against the later references here")
    add(
        "--no-patient-seen",
        action="store_true",
        help="state that the models saw none of the inbox's patients, so that they need no ids",
    )
    add("--triage-cron", metavar="EXPR", help="when to triage, if not at --cron")
    add(
        "--audit-cron",
        metavar="EXPR",
        help="when to audit, if not at --cron; without --reports, by readers' verdicts alone",
    )
    add("--timezone", metavar="ZONE", help="of the cron expressions; by default, this machine's")
    add("--port", type=int, default=4200, help="of the UI on 127.0.0.1 (default: 4200)")
    add(
        "--retry-delay",
        metavar="SECONDS",
        type=float,
        default=60,
        help="before the first of three retries; each waits four times as long (default: 60)",
    )


def run(args: Namespace) -> None:
    from calibrant.flows.environment import configure_prefect
    from calibrant.tasks.settings.file import load_params
    from calibrant.workspace import root, schedule

    jobs = _jobs(args)
    due = {job.name: job.due_after(datetime.now(UTC)) for job in jobs}

    with root.enter() as workspace:
        try:
            load_params()
        except InputError as error:
            if len(jobs) == 1:
                raise
            log.warning("The pipeline job will fail, though live use goes on: %s", error)
    configure_prefect(workspace, args.port)
    from calibrant.flows.scheduled import serve_jobs
    from calibrant.flows.server import how_to_log_in, prefect_api

    with schedule.turn("serve") as free:
        if not free:
            raise InputError("Another `calibrant serve` is serving this workspace.")
        log_in = how_to_log_in()
        with prefect_api(args.port) as address:
            schedule.replace_jobs(jobs)
            log.info("Prefect's UI: %s\n%s", address, log_in)
            for name, moment in due.items():
                log.info("The next %s: %s", name, f"{moment:%Y-%m-%d %H:%M %Z}")
            serve_jobs(workspace, jobs)


def _jobs(args: Namespace) -> list["ScheduledJob"]:
    from tzlocal import get_localzone_name

    from calibrant.workspace.schedule import ScheduledJob

    if args.triage_cron and not args.inbox:
        raise InputError("--triage-cron needs --inbox.")
    zone = args.timezone or get_localzone_name() or "UTC"
    jobs = [ScheduledJob("pipeline", args.cron, zone, None, args.retry_delay)]
    for name, source, cron in (
        ("triage", args.inbox, args.triage_cron),
        ("audit", args.reports, args.audit_cron),
    ):
        if source and not source.exists():
            raise InputError(f"{source} does not exist.")
        if source or cron:
            place = str(source.absolute()) if source else None
            jobs.append(ScheduledJob(name, cron or args.cron, zone, place, args.retry_delay))
            jobs[-1].no_patient_seen = args.no_patient_seen
    return jobs
