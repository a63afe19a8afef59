"""`calibrant check`."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from calibrant import telemetry
from calibrant.progress import duration, log

if TYPE_CHECKING:
    from calibrant.workspace.checks import Plan
    from calibrant.workspace.dvc import Stage


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("flow", nargs="?", choices=["reports", "sets"], help="by default, both")


def run(args: Namespace) -> int:
    telemetry.turn_off()
    from calibrant.tasks.settings.file import load_params
    from calibrant.workspace import checks, dvc, root

    with root.enter():
        names = [args.flow] if args.flow else list(dvc.FLOWS)
        plan = checks.make_plan(load_params(), names, download=True)
        seconds = _estimate(plan)
    for name, stages in plan.flows.items():
        print(f"The {name} flow:")
        for stage in stages:
            time = f"about {duration(seconds[stage.name])}" if stage.name in seconds else ""
            print(f"  {stage.name:<22}{time:<15}{_prospect(stage)}")
    if seconds:
        print(f"The reports flow should take roughly {duration(sum(seconds.values()))}.")
    plan.report()
    if any(plan.problems.values()) or plan.out_of_reach:
        return 1
    log.info("Nothing stands in the way of `calibrant run`.")
    return 0


def _estimate(plan: "Plan") -> dict[str, float]:
    from calibrant.workspace.outlook import seconds

    if not plan.outlook:
        return {}
    due = [stage for stage in plan.flows["reports"] if stage.reasons]
    rate = 0.0
    if any(stage.runs_network for stage in due):
        from calibrant.models.runtime import pick_device, pick_dtype
        from calibrant.models.speed import matmul_rate

        device = pick_device("auto" if plan.params.compute.ray else plan.params.compute.device)
        dtype = pick_dtype(device, plan.params.compute.precision)
        rate = matmul_rate(device, dtype)
        print(f"Networks run on {device} in {str(dtype).removeprefix('torch.')}.")
    return {stage.name: seconds(plan.params, plan.outlook, stage.name, rate) for stage in due}


def _prospect(stage: "Stage") -> str:
    if stage.reasons:
        more = f", and {len(stage.reasons) - 2} more" if len(stage.reasons) > 2 else ""
        return f"would run: {', '.join(stage.reasons[:2])}{more}"
    return "up to date" if stage.fresh else "would be restored from the cache or the remote"
