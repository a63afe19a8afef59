"""`calibrant run`."""

import signal
import time
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from calibrant.progress import duration, log

if TYPE_CHECKING:
    from calibrant.workspace.run import Run


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("flow", nargs="?", choices=["reports", "sets"], help="by default, both")
    parser.add_argument(
        "--set",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        help="change a setting in params.yaml first, as in select.alpha=0.1",
    )


def run(args: Namespace) -> int:
    start = time.monotonic()
    from calibrant.flows.environment import configure_prefect, has_team_server
    from calibrant.workspace import params, reviews, root
    from calibrant.workspace.checks import Plan
    from calibrant.workspace.run import REPORTS, Run
    from calibrant.workspace.versions import Versions

    changes = params.parse_assignments(args.set)
    with root.enter() as workspace:
        reviews.collect(Versions())
        result = Run(Plan(params.change_params(changes), args.flow))
        if not result.flows:
            return 1
        configure_prefect(workspace)
        if result.due() or has_team_server():
            _run_in_prefect(result)
        result.publish_cached()
        summaries = result.summaries()

    print(f"\n{result.tally()}, in {duration(time.monotonic() - start)}.", flush=True)
    for name, summary in summaries.items():
        print(f"\n{summary}\nReport: {workspace / REPORTS / name}.html", flush=True)
    failed = [name for name in result.plan.flows if name not in summaries]
    for name in failed:
        log.error("calibrant: the %s flow failed; the cause is above.", name)
    return int(bool(failed))


def _run_in_prefect(run: "Run") -> None:
    from calibrant.flows.environment import has_team_server
    from calibrant.workspace.dvc import stop

    def handle(number: int, frame: Any) -> None:
        """The flows then end at once, as failed, and what has finished stays finished."""
        log.error("calibrant: stopping. The next run goes on from here.")
        signal.signal(number, signal.SIG_DFL)
        stop()

    signal.signal(signal.SIGINT, handle)
    signal.signal(signal.SIGTERM, handle)
    # A team's server must see every stage that runs, so nothing starts before it has answered.
    with run.head_start(wanted=not has_team_server()) as relieved:
        from calibrant.flows.pipeline import run_flows
        from calibrant.flows.server import prefect_api

        with prefect_api():
            relieved.set()
            run_flows(run)
