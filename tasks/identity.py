"""Write, for each later stage, a small file that says what DVC can't see of its inputs.

The file holds the stage's code identity, the hashes of its inputs from outside the workspace, the
commits of its hub models, and the precision of its network. The stage depends on that file.
"""

import json
import os
import platform
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import psutil

from calibrant.errors import InputError
from calibrant.io.atomic import replacing, write_whole
from calibrant.io.code import code_identity, constant, package_stamp
from calibrant.tasks import ledger, sources
from calibrant.tasks.graph import Stage, read_stages
from calibrant.tasks.kept import kept_hash
from calibrant.tasks.settings import Params

FOLDER = Path("data/identity")
_MEMO = Path("data/.store/identity.json")
_READ_THE_TASK = ("generate", "features")

Identity = dict[str, Any]


def run(params: Params) -> None:
    sources.link_into_experiment(params)
    write_identities(params)


def identities(
    params: Params, names: Iterable[str] | None = None, ask_hub: bool = False
) -> dict[str, Identity]:
    """By stage, for these stages or for all. Writes nothing but memos in data/.store.

    Opens no connection, unless `ask_hub` has it pin the models that aren't on this machine.
    """
    stages = _chosen(params, names)
    return _describe(params, stages, sources.fingerprints(params, stages, ask_hub))


def write_identities(
    params: Params, names: Iterable[str] | None = None, ask_hub: bool = False
) -> dict[str, Identity]:
    """As `identities`, and bring their files and fingerprints.yaml up to date."""
    stages = _chosen(params, names)
    found = _describe(params, stages, sources.record_fingerprints(params, stages, ask_hub))
    for name, identity in found.items():
        if not (path := FOLDER / f"{name}.json").exists() or path.read_bytes() != encode(identity):
            write_whole(path, encode(identity))
    return found


def encode(identity: Identity) -> bytes:
    """The bytes of its file, whose MD5 is what dvc.lock records."""
    return json.dumps(identity, indent=2, sort_keys=True).encode() + b"\n"


def runs_network(params: Params, stage: Stage) -> bool:
    """A stage that lists `compute.precision` does, unless the settings leave it nothing to run."""
    if params.answers and stage.task in sources.ONLY_FOR_REPORTS:
        return False
    run = params.sets.runs.get(stage.key)
    has_work = {
        "generate": params.image_encoder or not params.generate.samples,
        "embed": params.image_encoder
        or ("image" in params.fit.features and not params.generate.samples),
        "nli": params.nli_model,
        "classifier": run and run.train and not run.has_logits,
        "logits": run and not run.has_logits,
    }
    return "compute.precision" in stage.settings and bool(has_work.get(stage.task, True))


def _chosen(params: Params, names: Iterable[str] | None) -> dict[str, Stage]:
    stages = read_stages(params)
    return stages if names is None else {name: stages[name] for name in names if name in stages}


def _describe(
    params: Params, stages: dict[str, Stage], inputs: dict[str, dict[str, str]]
) -> dict[str, Identity]:
    memo, found = _Memo(), {}
    for name, stage in stages.items():
        identity: Identity = {"inputs": inputs.get(name, {})}
        kinds = _kinds(params, stage)
        identity |= memo.get([stage.task, stage.groups, kinds], partial(_code, stage), kinds)
        # Training depends on the setting as written, so that other hardware never retrains.
        if "training_version" not in identity and runs_network(params, stage):
            identity["precision"] = _precision(params, memo)
        if stage.task == "classifier":  # DVC can't depend on a group less one optional key.
            run = params.sets.runs[stage.key]
            identity["run"] = run.model_dump(
                mode="json", exclude={"shifted"}, exclude_defaults=True
            )
        # Named in dvc.yaml, the task would retrain at an upgrade, and any new wording of a prompt
        # would read the cohort again.
        if params.answers and stage.task in (*sources.ONLY_FOR_REPORTS, *_READ_THE_TASK):
            identity["task"] = params.ingest.task
        if stage.task == "ingest" and params.prompt_columns:
            identity["columns"] = params.prompt_columns
        if stage.task == "judge" and params.judge.readers and ledger.is_sampled():
            identity["verdicts"] = ledger.fingerprint()
        if kept := kept_hash(stage, params):
            identity["kept"] = kept
        found[name] = identity
    memo.save()
    return found


def _kinds(params: Params, stage: Stage) -> list[str]:
    """The modules of the generator and the criterion, which settings name and no task imports."""
    generator = f"calibrant.generators.{params.generator_spec['kind']}"
    criterion = f"calibrant.criteria.{params.criterion_spec['kind']}"
    modules = {"generate": generator, "generate.model": generator, "criterion": criterion}
    return [module for setting, module in modules.items() if setting in stage.settings]


def _code(stage: Stage, kinds: list[str]) -> Identity:
    """Of the settings' schema, which every task imports whole, only the stage's groups count."""
    task = f"calibrant.tasks.{stage.task}"
    if version := constant(task, "TRAINING_VERSION"):
        return {"training_version": version}
    schemas = (Params.model_fields[group].annotation.__module__ for group in stage.groups)
    return {"code": code_identity(task, *kinds, *schemas, not_through=Params.__module__)}


def _precision(params: Params, memo: "_Memo") -> str:
    if params.compute.precision != "auto":
        return params.compute.precision
    torch = Path(str(getattr(find_spec("torch"), "origin", __file__)))
    switches = ("CUDA_VISIBLE_DEVICES", "ONEDNN_MAX_CPU_ISA", "ATEN_CPU_CAPABILITY")
    machine = [platform.node(), psutil.boot_time(), str(torch), torch.stat().st_mtime_ns]
    machine += [params.compute.device, *map(os.environ.get, switches)]
    return memo.get(machine, _ask_torch, params.compute.device)


def _ask_torch(device: str) -> str:
    from calibrant.models.runtime import pick_device, pick_dtype

    try:
        return str(pick_dtype(pick_device(device))).removeprefix("torch.")
    except InputError:  # Without the GPU nothing can run here, but what a GPU made is of use.
        return "bfloat16"


class _Memo:
    """Answers that take seconds to find, kept until the package changes."""

    def __init__(self) -> None:
        self._stamp = package_stamp()
        self._saved: dict[str, Any] = {}
        with suppress(OSError, ValueError):
            self._saved = json.loads(_MEMO.read_bytes()).get(self._stamp, {})
        self._new: dict[str, Any] = {}

    def get(self, question: object, find: Callable[[Any], Any], argument: object) -> Any:
        key = json.dumps(question)
        if key not in self._saved and key not in self._new:
            self._new[key] = find(argument)
        return (self._saved | self._new)[key]

    def save(self) -> None:
        if self._new:
            with suppress(OSError), replacing(_MEMO) as file:
                file.write_text(json.dumps({self._stamp: self._saved | self._new}))
