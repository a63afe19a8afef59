"""The `calibrant` command."""

import argparse
import io
import logging
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

from calibrant import telemetry
from calibrant.errors import describe, is_debugging
from calibrant.progress import log
from calibrant.proxy import bypass_for_loopback
from calibrant.startup import collect_garbage_rarely

COMMANDS = {
    "init": "create a workspace, or point one at a cohort or a remote",
    "run": "run the flows; stages whose inputs haven't changed are skipped",
    "check": "check settings, data, models, device and disk, and show what would run",
    "release": "freeze a finished run for live use, promote a release, or roll back",
    "triage": "draft reports for new studies, and pass each or send it to review",
    "review": "give verdicts on drafts in a browser: to calibrate, or on live studies",
    "audit": "compare past decisions with the reports that came later",
    "serve": "run the flows, the triage and the audit on a schedule",
    "status": "exit non-zero after a failed or missed scheduled run, or a suspension",
    "gc": "free disk space without touching what teammates or old commits need",
    "select": "choose which of any model's outputs to trust, at a given false discovery rate",
    "sets": "turn any classifier's logits into prediction sets",
}


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Only the named command's module is imported."""
    parser = argparse.ArgumentParser(
        prog="calibrant", description="Which of a model's outputs you can trust, with a guarantee."
    )
    parser.add_argument("--version", action="version", version=version("calibrant"))
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, purpose in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=purpose, description=purpose)
        if name in argv[:1]:
            command = import_module(f"calibrant.commands.{name}")
            command.add_arguments(subparser)
            subparser.set_defaults(run=command.run)
    return parser.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> int:
    collect_garbage_rarely()
    args = parse(sys.argv[1:] if argv is None else argv)
    telemetry.turn_off()
    bypass_for_loopback()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A column's name may be in any script.
    handler = logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        return args.run(args) or 0
    except Exception as error:
        if is_debugging(error):
            raise
        print(f"calibrant: {describe(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("calibrant: stopped.", file=sys.stderr)
        return 130
    finally:
        log.removeHandler(handler)
        log.propagate = True
