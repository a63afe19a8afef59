"""Find in seconds what would fail hours into a run."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from calibrant.errors import InputError, is_transient
from calibrant.progress import log
from calibrant.tasks.graph import read_stages
from calibrant.tasks.identity import write_identities
from calibrant.tasks.settings import Params
from calibrant.tasks.settings.file import read_yaml
from calibrant.tasks.sources import FINGERPRINTS, Sources, sources
from calibrant.workspace.dvc import REMOTE, Stage, open_repo, read_flows
from calibrant.workspace.outlook import Outlook, disk_needed, fine_tunes, look_ahead


@dataclass
class Plan:
    params: Params
    flows: dict[str, list[Stage]]
    problems: dict[str, list[str]]  # by flow, which can't run while it has any
    notes: list[str] = field(default_factory=list)
    transient: bool = False  # A problem may pass, as a full disk or a failed download does.
    cohort_unreachable: bool = False  # It was connected on this machine, and its link now dangles.
    out_of_reach: bool = False  # The run would work, and pass nothing.
    outlook: Outlook | None = None  # if stages of the reports flow are to run, on a known cohort

    def report(self) -> None:
        for note in self.notes:
            log.warning("%s", note)
        for name, problems in self.problems.items():
            for problem in problems:
                log.error("calibrant: the %s flow can't run: %s", name, problem)


def make_plan(params: Params, names: list[str], download: bool = False) -> Plan:
    """With `download`, the models that are due are fetched now, and so can all be checked."""
    problems: dict[str, list[str]] = {name: [] for name in names}
    for reader in read_stages(params):
        name = "sets" if "@" in reader or reader in ("digits", "sets_report") else "reports"
        if name in names:
            problems[name] += _faults(write_identities, params, [reader])
    plan = Plan(params, read_flows(names), problems)
    for name, stages in plan.flows.items():
        due = [stage for stage in stages if stage.reasons]
        found = problems[name]
        found += [f"{path} does not exist." for stage in stages for path in stage.missing]
        found += _faults(_refuse_inputs_among_outputs, params, stages)
        for stage in due:
            if stage.name != "ingest":  # The first stage, which may yet find its result stored.
                found += _faults(_check_sources, plan, stage, download)
        if any(stage.runs_network for stage in due):
            found += _faults(_require_device, params)
        if name == "reports" and not found:
            found += _faults(_check_cohort, plan, {stage.name for stage in due})
        if due and not found:
            outlook = plan.outlook if name == "reports" else None
            found += _disk_faults(disk_needed(params, outlook, {stage.name for stage in due}))
            plan.transient |= bool(found)
        problems[name] = list(dict.fromkeys(found))
    return plan


def require_sources(params: Params, stage: str) -> None:
    """Raise unless all that the stage reads from outside is here, or can be downloaded."""
    from calibrant.models import hub

    given = sources(params).get(stage, Sources())
    for path in given.cohort:
        if not path.exists():
            raise InputError(
                f"ingest.cohort is {path}, which does not exist, and no stored result can stand "
                "in for it. Connect it with `calibrant init . --cohort PATH`."
            )
    for key, name in given.files.items():
        if not Path(name).expanduser().exists():
            raise InputError(f"{key} is {name}, which does not exist.")
    for key, model in given.models.items():
        try:
            hub.find_local(model) or hub.ask_hub(model)
        except InputError as error:
            raise type(error)(f"{key}: {error}") from None
    if given.chexbert and not hub.find_local_file(*hub.CHEXBERT_FILE):
        try:
            hub.ask_hub(hub.CHEXBERT_FILE[0])
        except InputError as error:
            raise type(error)(
                f"CheXbert's weights ({'/'.join(hub.CHEXBERT_FILE)}) are not on this machine and "
                "could not be downloaded. Set labeler.checkpoint to your copy, or labeler.weights "
                "to train."
            ) from None


def _check_sources(plan: Plan, stage: Stage, download: bool) -> None:
    try:
        require_sources(plan.params, stage.name)
        write_identities(plan.params, [stage.name], ask_hub=True)
        if download or stage.has_new_sources:  # Loading takes seconds, so a run does it only once.
            _require_usable_models(plan.params, stage.name, download)
    except InputError as error:
        plan.transient |= is_transient(error)
        raise


def _require_usable_models(params: Params, stage: str, download: bool) -> None:
    from calibrant.models import hub

    given = sources(params).get(stage, Sources())
    if given.chexbert and not download and not hub.find_local_file(*hub.CHEXBERT_FILE):
        return
    for key, model in given.models.items():
        if download and not hub.find_local(model):
            log.info("Downloading %s.", model)
        if folder := hub.locate(model) if download else hub.find_local(model):
            from calibrant.workspace.pretrained import require_usable

            require_usable(params, key, folder)


def _faults(check: Callable[..., object], *arguments: object) -> list[str]:
    try:
        check(*arguments)
    except InputError as error:
        return [f"{str(error).rstrip('.')}."]
    return []


def _refuse_inputs_among_outputs(params: Params, stages: list[Stage]) -> None:
    outputs = [Path(output) for stage in stages for output in stage.outputs]
    for given in sources(params).values():
        for key, name in (given.files | given.models).items():
            if any(Path(name).absolute().is_relative_to(output) for output in outputs):
                raise InputError(f"{key} is {name}, which a stage deletes when it runs: move it.")


def _require_device(params: Params) -> None:
    if params.compute.ray:
        if not find_spec("ray"):
            raise InputError("compute.ray is set, but Ray is not installed: add the extra `ray`.")
    elif params.compute.device == "cuda":
        from calibrant.models.runtime import pick_device

        pick_device("cuda")


def _check_cohort(plan: Plan, due: set[str]) -> None:
    from calibrant.alignment.splits import Shares, out_of_reach

    params = plan.params
    if not params.ingest.is_demo and not all(path.exists() for path in params.ingest.paths):
        plan.cohort_unreachable = any(path.is_symlink() for path in params.ingest.paths)
        with open_repo() as repo:
            obtainable = "ingest" not in due or REMOTE in repo.config["remote"]
            obtainable |= bool(repo.config["cache"].get("shared"))
        if not obtainable or "cohort" not in read_yaml(FINGERPRINTS)["ingest"]:
            require_sources(params, "ingest")
        plan.notes.append("The cohort isn't on this machine: its stored copy is used as it stands.")
    if not due or not (outlook := look_ahead(params, due)):
        return
    plan.outlook = outlook
    if not params.generate.samples and not outlook.has_images:
        raise InputError("The cohort has no images. Add them, or give generate.samples.")
    if fine_tunes(params) and outlook.training_patients < 2:
        raise InputError("Fine-tuning needs two patients or more: raise holdout.training_share.")
    if params.labeler.weights == "train" and not outlook.labelled_training:
        raise InputError(
            "labeler.weights is train, but no training study has a row in a label table. Add the "
            "14 conditions' labels to the cohort, or set labeler.weights to chexbert."
        )
    shares = Shares(**params.split.model_dump())
    if outlook.rest_patients and (
        why := out_of_reach(outlook.rest_patients, shares, params.seed, params.select.alpha)
    ):
        plan.notes.append(f"Too few patients for select.alpha: {why}")
        plan.out_of_reach = True


def _disk_faults(needed: float) -> Iterator[str]:
    with open_repo() as repo:
        cache = Path(repo.cache.local_cache_dir)
    for folder in (Path("data"), next(path for path in (cache, *cache.parents) if path.exists())):
        if (free := shutil.disk_usage(folder).free) < needed:
            yield (
                f"The run needs about {needed / 1e9:.2f} GB, and {folder} has {free / 1e9:.2f} GB "
                "free. `calibrant gc` frees what is safe to."
            )
            return
