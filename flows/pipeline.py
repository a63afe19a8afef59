"""The reports flow and the sets flow: one Prefect task for each stage of dvc.yaml.

DVC alone decides what is cached, so that whatever one of the two has run, the other skips. Prefect
sees the names and states of stages, and none of their inputs or outputs.
"""

import contextvars
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed, Failed, State

from calibrant.errors import describe, is_transient
from calibrant.flows.server import wait_until_recorded
from calibrant.progress import duration, log
from calibrant.tasks.settings import Params
from calibrant.workspace.checks import Plan, require_sources
from calibrant.workspace.dvc import Cache, Stage, reproduce

REPORTS = Path("data/report")

# Networks take turns on the GPU, or on the cores. A limit kept by Prefect's server would do the
# same, but a killed run would leave its slot taken.
_DEVICE = threading.Lock()


@dataclass
class Run:
    """What the tasks of one run share."""

    params: Params
    cache: Cache
    flows: dict[str, list[Stage]]
    states: dict[str, str] = field(default_factory=dict)
    transient: bool = False  # A stage failed in a way that another try may mend.

    def succeeded(self, name: str) -> bool:
        states = {self.states.get(stage.name) for stage in self.flows.get(name, [])}
        return name in self.flows and states <= {"Completed", "Cached"}

    def summaries(self) -> dict[str, str]:
        """For each flow that finished, its result in a few sentences of aggregates."""
        files = {name: REPORTS / f"{name}.txt" for name in self.flows if self.succeeded(name)}
        return {name: file.read_text(encoding="utf-8").strip() for name, file in files.items()}

    def tally(self) -> str:
        states = list(self.states.values())
        return f"{states.count('Completed')} stages ran and {states.count('Cached')} were cached"


def run_flows(plan: Plan) -> Run:
    """Run the flows that can run, side by side. A failure stops only what follows from it."""
    ready = {name: stages for name, stages in plan.flows.items() if not plan.problems[name]}
    run = Run(plan.params, Cache(), ready)
    run.cache.learn_runs()
    with ThreadPoolExecutor() as threads:
        futures = [
            threads.submit(contextvars.copy_context().run, _run_flow, run, name)
            for name in run.flows
        ]
    for future in futures:
        future.result()
    # Also the results of earlier runs that found the remote down, or that were plain `dvc repro`.
    run.cache.publish(name for name, state in run.states.items() if state == "Cached")
    return run


def _run_flow(run: Run, name: str) -> None:
    # Closures, since Prefect would store a flow's parameters and inspect a task's.
    def submit_stages() -> State:
        futures: dict[str, Any] = {}
        for stage in run.flows[name]:
            upstream = [futures[parent] for parent in stage.upstream]
            futures[stage.name] = _as_task(run, stage).submit(wait_for=upstream)
        for future in futures.values():
            future.wait()
        return Completed() if run.succeeded(name) else Failed(message="A stage failed.")

    state = flow(name=name, persist_result=False)(submit_stages)(return_state=True)
    ended = sum(stage.name in run.states for stage in run.flows[name])
    wait_until_recorded(state.state_details.flow_run_id, ended)


def _as_task(run: Run, stage: Stage) -> Any:
    def update() -> State:
        try:
            state = _update(run, stage)
        except Exception as error:
            log.error("%s: %s", stage.name, describe(error))
            run.transient |= is_transient(error)
            state = Failed(message="See the run's own output for the cause.")
        run.states[stage.name] = str(state.name)
        if state.name != "Completed":
            log.info("%s: %s", stage.name, state.name)
        return state

    return task(
        name=stage.name,
        task_run_name=stage.name,
        cache_policy=NO_CACHE,
        persist_result=False,
    )(update)


def _update(run: Run, stage: Stage) -> State:
    if stage.fresh:
        return Completed(name="Cached")
    stored = run.cache.fetch(stage.name)
    if not stored:
        require_sources(run.params, stage.name)  # DVC deletes the old outputs before it starts.
    with _DEVICE if stage.runs_network and not stored else nullcontext():
        start = time.monotonic()
        if not stored:
            log.info("%s: Running", stage.name)
        if status := reproduce(stage.name):
            run.transient |= status == os.EX_TEMPFAIL
            return Failed(message="See the run's own output for the cause.")
    if stored:
        return Completed(name="Cached")
    log.info("%s: Completed in %s", stage.name, duration(time.monotonic() - start))
    run.cache.publish([stage.name])
    return Completed()
