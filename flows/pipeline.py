"""The reports flow and the sets flow: one Prefect task for each stage of dvc.yaml.

Prefect sees the names and states of stages, and none of their inputs or outputs.
"""

import contextvars
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed, Failed, State

from calibrant.flows.server import wait_until_recorded
from calibrant.workspace.dvc import PlannedStage
from calibrant.workspace.run import FAILED, Run


def run_flows(run: Run) -> None:
    """Run the flows that can run, side by side. A failure stops only what follows from it."""
    with ThreadPoolExecutor() as threads:
        futures = [
            threads.submit(contextvars.copy_context().run, _run_flow, run, name)
            for name in run.flows
        ]
    for future in futures:
        future.result()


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


def _as_task(run: Run, stage: PlannedStage) -> Any:
    def update() -> State:
        if (state := run.update(stage)) == FAILED:
            return Failed(message="See the run's own output for the cause.")
        return Completed(name=state)

    name = stage.name
    return task(name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False)(update)
