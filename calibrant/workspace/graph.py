"""The graph as DVC sees it: each flow's stages in order, and what has changed for each."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import networkx
from dvc.exceptions import DvcException
from dvc.repo import Repo, lock_repo

from calibrant.errors import InputError

# A flow is these stages and everything that they depend on.
FLOWS = {"reports": ("report",), "sets": ("digits", "sets_report")}

# Made by `init --remote`. A default remote that DVC had before may be no place for patient data.
REMOTE = "calibrant"

logging.getLogger("dvc").setLevel(logging.CRITICAL)

_ONE_THREAD = threading.Lock()
_NEVER_RUN, _SOURCES = "has not run yet", "its input from outside the workspace"
_NETWORK_CODE = "calibrant/models/runtime.py"


@dataclass(frozen=True)
class Stage:
    name: str
    upstream: tuple[str, ...]
    runs_network: bool
    fresh: bool  # It, and all that is upstream, matches dvc.lock, with its outputs in place.
    reasons: tuple[str, ...]  # Why dvc.lock's result won't do. Empty if it only needs fetching.
    missing: tuple[str, ...]  # Dependencies that are absent, and that no stage makes.
    outputs: tuple[str, ...]

    @property
    def has_new_sources(self) -> bool:
        return bool({_NEVER_RUN, f"{_SOURCES} changed"}.intersection(self.reasons))


@contextmanager
def open_repo() -> Iterator[Repo]:
    """A new Repo each time: one can't be shared between threads, and goes stale as stages end."""
    try:
        with _ONE_THREAD, Repo(_wait_for_lock=True) as repo, lock_repo(repo):
            yield repo
    except DvcException as error:
        raise InputError(f"DVC: {error}") from None


def read_flows(names: list[str]) -> dict[str, list[Stage]]:
    with open_repo() as repo:
        graph = repo.index.graph  # Edges point upstream.
        stages: dict[Any, Stage] = {}

        def describe(node: Any) -> Stage:
            if node not in stages:
                upstream = [describe(parent) for parent in graph.successors(node)]
                stages[node] = _describe(node, upstream, repo.index.outs)
            return stages[node]

        flows = {}
        for name in names:
            ends = [node for node in graph if node.addressing in FLOWS[name]]
            nodes = [node for end in ends for node in networkx.dfs_postorder_nodes(graph, end)]
            flows[name] = [describe(node) for node in dict.fromkeys(nodes)]
        return flows


def _describe(node: Any, upstream: list[Stage], outs: Any) -> Stage:
    made = [out.fs_path for out in outs]
    absent = [
        dep
        for dep in node.deps
        if not dep.exists and not any(dep.fs.overlaps(dep.fs_path, path) for path in made)
    ]
    reasons = _changes(node) or [f"follows {stage.name}" for stage in upstream if stage.reasons][:1]
    return Stage(
        name=node.addressing,
        upstream=tuple(stage.name for stage in upstream),
        runs_network=any(dep.def_path == _NETWORK_CODE for dep in node.deps),
        fresh=not reasons and all(stage.fresh for stage in upstream) and not node.changed(),
        reasons=tuple(reasons),
        missing=tuple(dep.def_path for dep in absent),
        outputs=tuple(out.fs_path for out in node.outs if not node.is_data_source),
    )


def _changes(node: Any) -> list[str]:
    if not all(out.hash_info for out in node.outs):
        return [_NEVER_RUN]
    changed = ["its command"] if node.changed_stage() else []
    for dep in node.deps:
        for path, status in dep.status().items():
            if path == "fingerprints.yaml":
                changed.append(_SOURCES)
            elif isinstance(status, dict):
                changed += _changed_keys(dep.hash_info.value or {}, dep.read_params()) or status
            elif status != "deleted":
                changed.append(path)
    if not changed and REMOTE not in node.repo.config["remote"] and not node.outs_cached():
        return ["its result is not in the cache"]
    return [f"{what} changed" for what in changed]


def _changed_keys(old: dict[str, Any], new: dict[str, Any], prefix: str = "") -> list[str]:
    keys = []
    for key in {**old, **new}:
        if isinstance(old.get(key), dict) and isinstance(new.get(key), dict):
            keys += _changed_keys(old[key], new[key], f"{prefix}{key}.")
        elif key not in old or key not in new or old[key] != new[key]:
            keys.append(prefix + key)
    return keys
