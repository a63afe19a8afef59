"""Bring stages up to date: restore what is stored, and run the rest.

DVC alone decides what is cached, so whatever a flow or `dvc repro` has run, the other skips.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from calibrant.errors import describe, is_transient
from calibrant.progress import duration, log
from calibrant.tasks.sources import sources
from calibrant.workspace import dvc
from calibrant.workspace.checks import Plan, require_sources
from calibrant.workspace.dvc import PlannedStage

REPORTS = Path("data/report")
CACHED, COMPLETED, FAILED = "Cached", "Completed", "Failed"

# Networks take turns on the GPU, or on the cores. A limit kept by Prefect's server would do the
# same, but a killed run would leave its slot taken.
_DEVICE = threading.Lock()


class Run:
    """Making one restores what is stored, and then checks and reports on the rest of the plan."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.cache = plan, plan.cache
        self.states: dict[str, str] = {}
        self.transient = False  # A stage failed in a way that another try may mend.
        self._turns = {stage.name: threading.Lock() for stage in self._stages()}
        self.cache.open_to_team()
        cached = [stage.name for stage in self._stages() if stage.fresh]
        if stale := [stage for stage in self._stages() if not stage.fresh]:
            self.cache.learn_runs()
            cached += self.cache.restore(stale)
        plan.check_due(cached)
        plan.report()
        for stage in self._stages():
            if stage.name in cached:
                self._end(stage, CACHED)
        # These were looked for just now, and have no model whose pin the checks might have added.
        looked_for = {stage.name for stage in stale if set(stage.upstream) <= set(cached)}
        self._not_stored = looked_for - sources(plan.params).keys()

    @property
    def flows(self) -> dict[str, list[PlannedStage]]:
        """Those that can run."""
        plan = self.plan
        return {name: stages for name, stages in plan.flows.items() if not plan.problems[name]}

    def due(self) -> list[PlannedStage]:
        return [stage for stage in self._stages() if stage.name not in self.states]

    def update(self, stage: PlannedStage) -> str:
        """Its state, once it has been brought up to date. Call it after the stages upstream."""
        with self._turns[stage.name]:
            if stage.name not in self.states:
                try:
                    stored = stage.name not in self._not_stored and self.cache.restore([stage])
                    self._end(stage, CACHED if stored else self._run(stage))
                except Exception as error:
                    log.error("%s: %s", stage.name, describe(error))
                    self.transient |= is_transient(error)
                    self._end(stage, FAILED)
        return self.states[stage.name]

    @contextmanager
    def head_start(self, wanted: bool) -> Iterator[threading.Event]:
        """Update stages in order until the event is set, as Prefect takes seconds to start."""
        relieved = threading.Event()

        def work() -> None:
            for stage in self.due() if wanted else ():
                if relieved.is_set() or self.update(stage) == FAILED:
                    return

        thread = threading.Thread(target=work)
        thread.start()
        try:
            yield relieved
        except BaseException:
            dvc.stop()
            raise
        finally:
            relieved.set()
            thread.join()

    def publish_cached(self) -> None:
        """They may come from a run that found the remote down, or from plain `dvc repro`."""
        if cached := [name for name, state in self.states.items() if state == CACHED]:
            self.cache.publish(cached)

    def succeeded(self, name: str) -> bool:
        states = {self.states.get(stage.name) for stage in self.flows.get(name, [])}
        return name in self.flows and states <= {COMPLETED, CACHED}

    def summaries(self) -> dict[str, str]:
        """For each flow that finished, its result in a few sentences of aggregates."""
        files = {name: REPORTS / f"{name}.txt" for name in self.flows if self.succeeded(name)}
        return {name: file.read_text(encoding="utf-8").strip() for name, file in files.items()}

    def tally(self) -> str:
        states = list(self.states.values())
        return f"{states.count(COMPLETED)} stages ran and {states.count(CACHED)} were cached"

    def _stages(self) -> list[PlannedStage]:
        return list(dict.fromkeys(stage for stages in self.flows.values() for stage in stages))

    def _end(self, stage: PlannedStage, state: str) -> None:
        self.states[stage.name] = state
        if state != COMPLETED:
            log.info("%s: %s", stage.name, state)

    def _run(self, stage: PlannedStage) -> str:
        require_sources(self.plan.params, stage.name)  # DVC deletes the old outputs first.
        with _DEVICE if self.plan.runs_network(stage.name) else nullcontext():
            start = time.monotonic()
            log.info("%s: Running", stage.name)
            if status := dvc.reproduce(stage.name):
                self.transient |= status == os.EX_TEMPFAIL
                return FAILED
        log.info("%s: Completed in %s", stage.name, duration(time.monotonic() - start))
        self.cache.publish([stage.name])
        return COMPLETED
