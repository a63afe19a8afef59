"""`calibrant status`."""

import os
from argparse import ArgumentParser, Namespace
from datetime import UTC, datetime, timedelta


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--grace",
        metavar="MINUTES",
        type=float,
        default=10,
        help="how late a run may start before it counts as missed (default: 10)",
    )


def run(args: Namespace) -> int:
    """It answers while a run is going: only fetching the ledger takes a turn in the workspace."""
    from calibrant.report.promises import status_lines
    from calibrant.workspace import ledger, reviews, root, schedule
    from calibrant.workspace.versions import Versions, live_release

    os.chdir(root.find())
    healthy, jobs = True, schedule.read_jobs()
    for job in jobs.values():
        fault = job.fault(datetime.now(UTC), timedelta(minutes=args.grace))
        since = datetime.fromisoformat(job.since).astimezone()
        print(f"{job.name}: {fault or f'{job.state} ({since:%Y-%m-%d %H:%M %Z})'}")
        healthy &= not fault
    if not jobs:
        print("Nothing is scheduled.")
    reviews.collect_if_free()
    if not ledger.is_whole():
        with root.enter():
            ledger.restore(Versions())
    if name := live_release():
        for line in status_lines(ledger.LEDGER, name):
            print(line)
    if why := ledger.suspension():
        print(f"Nothing passes: {why}")
    return int(not healthy or bool(why))
