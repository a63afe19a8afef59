"""`calibrant run`."""

import signal
import time
from argparse import ArgumentParser, Namespace
from typing import Any

from calibrant import telemetry
from calibrant.progress import duration, log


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
    telemetry.turn_off()
    from calibrant.flows.environment import configure_prefect
    from calibrant.workspace import checks, dvc, params, root

    changes = params.parse_assignments(args.set)
    names = [args.flow] if args.flow else list(dvc.FLOWS)
    with root.enter() as workspace:
        plan = checks.make_plan(params.change_params(changes), names)
        plan.report()
        if all(plan.problems.values()):
            return 1
        configure_prefect(workspace)
        from calibrant.flows.pipeline import REPORTS, run_flows
        from calibrant.flows.server import prefect_api

        _stop_stages_on_signals()
        with prefect_api():
            result = run_flows(plan)
        summaries = result.summaries()

    print(f"\n{result.tally()}, in {duration(time.monotonic() - start)}.", flush=True)
    for name, summary in summaries.items():
        print(f"\n{summary}\nReport: {workspace / REPORTS / name}.html", flush=True)
    for name in names:
        if name not in summaries:
            log.error("calibrant: the %s flow failed; the cause is above.", name)
    return int(len(summaries) < len(names))


def _stop_stages_on_signals() -> None:
    """The flows then end at once, as failed, and what has finished stays finished."""
    from calibrant.workspace.dvc import stop

    def handle(number: int, frame: Any) -> None:
        log.error("calibrant: stopping. The next run goes on from here.")
        signal.signal(number, signal.SIG_DFL)
        stop()

    signal.signal(signal.SIGINT, handle)
    signal.signal(signal.SIGTERM, handle)
