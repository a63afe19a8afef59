"""`calibrant check`."""

from argparse import ArgumentParser, Namespace
from contextlib import suppress
from typing import TYPE_CHECKING

from calibrant.errors import InputError
from calibrant.progress import log

if TYPE_CHECKING:
    from calibrant.workspace.dvc import PlannedStage


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("flow", nargs="?", choices=["reports", "sets"], help="by default, both")
    parser.add_argument(
        "--set",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        help="check as if this setting were changed, as in select.alpha=0.1; nothing is written",
    )


def run(args: Namespace) -> int:
    from calibrant.tasks.graph import read_stages
    from calibrant.tasks.kept import kept_hash
    from calibrant.workspace import params, root
    from calibrant.workspace.checks import Plan

    changes = params.parse_assignments(args.set)
    with root.enter():
        changed, text = params.try_changes(changes)
        plan = Plan(changed, args.flow, unsaved=text)
        plan.check_due(download=True)
        kept = [name for name, stage in read_stages(changed).items() if kept_hash(stage, changed)]
    for name, stages in plan.flows.items():
        print(f"The {name} flow:")
        for stage in stages:
            takes = stage.reasons and stage.name in kept
            note = "; it takes its kept model if that still fits" if takes else ""
            print(f"  {stage.name:<22}{_prospect(stage)}{note}")
    due = [stage.name for stages in plan.flows.values() for stage in stages if stage.reasons]
    if any(map(plan.runs_network, due)):
        from calibrant.models.runtime import announce

        with suppress(InputError):  # which is among the plan's problems
            announce("This machine", changed.compute.device, changed.compute.precision)
    plan.report()
    if any(plan.problems.values()) or plan.out_of_reach:
        return 1
    log.info("Nothing stands in the way of `calibrant run`.")
    return 0


def _prospect(stage: "PlannedStage") -> str:
    if stage.reasons:
        more = f", and {len(stage.reasons) - 2} more" if len(stage.reasons) > 2 else ""
        return f"would run: {', '.join(stage.reasons[:2])}{more}"
    return "up to date" if stage.fresh else "would be restored from the cache or the remote"
