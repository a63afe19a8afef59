"""The flows that `calibrant serve` deploys. Each run is a process of its own."""

import errno
import hashlib
import logging
import os
import socket
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from prefect import flow, get_client, serve, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.schedules import Cron
from prefect.states import Cancelled, Completed, Crashed, Failed, State
from prefect.types.entrypoint import EntrypointType

from calibrant.errors import InputError, describe, is_transient
from calibrant.flows.pipeline import run_flows
from calibrant.progress import log
from calibrant.tasks.settings.file import load_params
from calibrant.tasks.sources import FINGERPRINTS
from calibrant.workspace import history, ledger, live, releases, reviews, root, schedule
from calibrant.workspace.checks import Plan
from calibrant.workspace.run import FAILED, Run
from calibrant.workspace.schedule import ScheduledJob, turn
from calibrant.workspace.versions import Versions

WORKSPACE = "CALIBRANT_WORKSPACE"
_BACKOFF = (1, 4, 16)  # multiples of the job's retry delay


class Fault(Exception):
    """Stands in for an error before Prefect, which would store its message."""

    def __init__(self, cause: str, transient: bool = False) -> None:
        super().__init__(cause)
        self.transient = transient


@flow(name="pipeline", persist_result=False)
def pipeline() -> State:
    return _run_job("pipeline", _run_pipeline)


@flow(name="triage", persist_result=False)
def triage() -> State:
    return _run_job("triage", _run_triage)


@flow(name="audit", persist_result=False)
def audit() -> State:
    return _run_job("audit", lambda job: _run_live(live.audit, job))


_FLOWS = {each.name: each for each in (pipeline, triage, audit)}


def _run_job(name: str, work: Callable[[ScheduledJob], str]) -> State:
    os.chdir(os.environ[WORKSPACE])
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    with schedule.turn(name, patience=1) as free:
        if not free:
            return Cancelled(name="Skipped", message="The run before this one is still going.")
        job = schedule.read_jobs()[name]
        job.record("running")
        state = _with_retries(job, work)
        if state.is_completed():
            summary = state.result()
            job.record("succeeded")
        else:
            summary = str(state.result(raise_on_failure=False))
            job.record("failed", summary)
    log.info("%s %s.\n%s", name, job.state, summary)
    # Indented, it stays plain text in the UI.
    text = "\n".join(f"    {line}" for line in summary.splitlines())
    create_markdown_artifact(f"## {name} {job.state}\n\n{text}", key=f"{name}-summary")
    return Completed() if state.is_completed() else Failed(message=summary)


def _with_retries(job: ScheduledJob, work: Callable[[ScheduledJob], str]) -> Any:
    def attempt() -> str:
        try:
            with root.enter():
                reviews.collect(Versions())
                return work(job)
        except Exception as error:
            fault = Fault(describe(error), is_transient(error))
        log.error("%s: %s", job.name, fault)
        raise fault  # Outside the handler, so that the error isn't chained to it.

    def may_mend(task: Any, task_run: Any, state: Any) -> bool:
        return getattr(state.result(raise_on_failure=False), "transient", False)

    return task(
        name=job.name,
        retries=len(_BACKOFF),
        retry_delay_seconds=[job.retry_delay * factor for factor in _BACKOFF],
        retry_condition_fn=may_mend,
        cache_policy=NO_CACHE,
        persist_result=False,
    )(attempt)(return_state=True)


def _run_pipeline(job: ScheduledJob) -> str:
    plan = Plan(load_params())
    run = Run(plan)
    run_flows(run)
    run.publish_cached()
    history.commit(["dvc.lock", FINGERPRINTS], "Record a scheduled run")
    faults = [problem for problems in plan.problems.values() for problem in problems]
    faults += [f"{stage} failed." for stage, state in run.states.items() if state == FAILED]
    faults += ["The results are not on the remote."] * run.cache.remote_down
    faults += ["The cohort's link leads nowhere: is its disk mounted?"] * plan.cohort_unreachable
    if run.transient or run.cache.remote_down or plan.transient or plan.cohort_unreachable:
        raise OSError(errno.EAGAIN, " ".join(faults).rstrip("."))
    if faults:
        raise InputError(" ".join(faults))
    return "\n\n".join([f"{run.tally()}.", *plan.notes, *run.summaries().values()])


def _run_triage(job: ScheduledJob) -> str:
    return _run_live(partial(live.triage, no_patient_seen=job.no_patient_seen), job)


def _run_live(command: Callable[..., Mapping[str, Any]], job: ScheduledJob) -> str:
    aggregates = command(Path(job.source) if job.source else None)
    ledger.commit(f"Record a scheduled {job.name}")
    if aggregates.get("pushed") is False:
        raise OSError(errno.EAGAIN, "The results are not on the remote")
    summary = "\n".join(f"{name}: {value}" for name, value in aggregates.items())
    return releases.obtain_live(Versions()).worded(summary)


def serve_jobs(workspace: Path, jobs: list[ScheduledJob]) -> None:
    os.environ[WORKSPACE] = str(workspace)
    # On a team's server, two workspaces must not take each other's runs.
    place = hashlib.sha256(f"{socket.gethostname()}:{workspace}".encode()).hexdigest()[:8]
    deployments = []
    for job in jobs:
        deployment: Any = _FLOWS[job.name].to_deployment(
            f"workspace-{place}",
            schedule=Cron(job.cron, timezone=job.timezone),
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        _catch_up(job, deployment.apply())
        deployments.append(deployment)
    # Twice the jobs: a run that finds its job still going needs a slot to say so and end.
    serve(*deployments, limit=2 * len(jobs), print_starting_message=False)


def _catch_up(job: ScheduledJob, deployment: Any) -> None:
    """After a restart: close the runs that were cut off, and make up for what was missed."""
    with turn(job.name) as free:
        if not free:
            return
    with get_client(sync_client=True) as client:
        for run in client.read_flow_runs(
            deployment_filter=DeploymentFilter.model_validate({"id": {"any_": [deployment]}}),
            flow_run_filter=FlowRunFilter.model_validate(
                {"state": {"type": {"any_": ["PENDING", "RUNNING"]}}}
            ),
        ):
            client.set_flow_run_state(run.id, Crashed(message="Cut off by a restart."), force=True)
        if job.fault(datetime.now(UTC), timedelta(0)):
            log.info("The last %s was missed or did not succeed: running it now.", job.name)
            client.create_flow_run_from_deployment(deployment)
