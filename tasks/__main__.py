"""`python -m calibrant.tasks STAGE`, the command of every stage in dvc.yaml."""

import logging
import os
import sys
from importlib import import_module

from calibrant import telemetry
from calibrant.errors import describe, is_debugging, is_transient
from calibrant.progress import log
from calibrant.startup import collect_garbage_rarely
from calibrant.tasks import identity
from calibrant.tasks.device import announce_device
from calibrant.tasks.graph import read_stages
from calibrant.tasks.guard import die_with_parents, refuse_old_graph, steady_inputs
from calibrant.tasks.kept import take_kept
from calibrant.tasks.settings.file import load_params


def main(stage: str) -> int:
    telemetry.turn_off()
    die_with_parents()
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    try:
        _run(stage)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if is_debugging(error):
            raise
        log.error("%s", describe(error))
        return os.EX_TEMPFAIL if is_transient(error) else 1
    return 0


def _run(name: str) -> None:
    refuse_old_graph()
    params = load_params()
    if name == "identity":
        return identity.run(params)
    stage = read_stages(params)[name]
    with steady_inputs(stage, params):
        if not take_kept(stage, params):
            if identity.runs_network(params, stage):
                announce_device(stage, params)
            import_module(f"calibrant.tasks.{stage.task}").run(params, *filter(None, [stage.key]))


if __name__ == "__main__":
    collect_garbage_rarely()
    sys.exit(main(sys.argv[1]))
