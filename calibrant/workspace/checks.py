"""What a run would do, and in seconds whatever would fail hours into it."""

import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from calibrant import kinds
from calibrant.errors import InputError, TransientError, is_transient
from calibrant.models import hub
from calibrant.progress import log
from calibrant.tasks import identity, ledger
from calibrant.tasks.graph import read_stages
from calibrant.tasks.settings import Params
from calibrant.tasks.settings.file import PARAMS
from calibrant.tasks.sources import Sources, sources
from calibrant.workspace import dvc, sizing
from calibrant.workspace.dvc import PlannedStage


class Plan:
    """The stages of one flow or of both, and what stands in their way.

    Given `unsaved`, the text that params.yaml would have, it writes nothing.
    """

    def __init__(self, params: Params, flow: str | None = None, unsaved: bytes | None = None):
        self.params, self.cache = params, dvc.Cache()
        if params.answers and all(run.data == "data/digits" for run in params.sets.runs.values()):
            flow = flow or "reports"  # The other would only be the demo of digits.
        # By flow, which can't run while it has any.
        self.problems: dict[str, list[str]] = {
            name: [] for name in dvc.FLOWS if flow in (None, name)
        }
        self.notes: list[str] = []
        self.transient = False  # A problem may pass, as a full disk or a failed download does.
        self.cohort_unreachable = False  # It was connected here, and its link now dangles.
        self.out_of_reach = False  # The run would work, and pass nothing.
        self._writes, self._declared = unsaved is None, read_stages(params)
        self._identities: dict[str, identity.Identity] = {}
        for name in self.problems:
            with self._noting(name):
                self._identify(name)
        self.flows = dvc.read_flows(self.problems, self._files(unsaved) if unsaved else {})
        for name, stages in self.flows.items():
            missing = dict.fromkeys(path for stage in stages for path in stage.missing)
            self.problems[name] += [f"{path} does not exist." for path in missing]
            with self._noting(name):
                _refuse_inputs_among_outputs(params, stages)

    def check_due(self, cached: Collection[str] = (), download: bool = False) -> None:
        """Check the stages that must run. With `download`, models are fetched, and all checked."""
        for name, stages in self.flows.items():
            due = [stage for stage in stages if stage.reasons and stage.name not in cached]
            for stage in due:
                with self._noting(name):
                    self._check_stage(stage, download)
            if not self.problems[name]:
                with self._noting(name):
                    self._check_size(name, {stage.name for stage in due})

    def runs_network(self, stage: str) -> bool:
        return stage in self._declared and identity.runs_network(self.params, self._declared[stage])

    def report(self) -> None:
        for note in self.notes:
            log.warning("%s", note)
        for name, problems in self.problems.items():
            for problem in problems:
                log.error("calibrant: the %s flow can't run: %s", name, problem)

    @contextmanager
    def _noting(self, flow: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.transient |= is_transient(error)
            if (problem := f"{str(error).rstrip('.')}.") not in self.problems[flow]:
                self.problems[flow].append(problem)

    def _identify(self, flow: str) -> None:
        """Do the work of the stage `identity`, without reading the other flow's inputs."""
        if flow == "reports" and self._writes and self.params.judge.readers:
            _restore_verdicts()
        others = {name for name in sources(self.params) if ("@" in name) != (flow == "sets")}
        names = self._declared.keys() - others - self._identities.keys()
        find = identity.write_identities if self._writes else identity.identities
        self._identities |= find(self.params, names)

    def _files(self, params: bytes) -> dict[Path, bytes]:
        found = self._identities.items()
        files = {identity.FOLDER / f"{name}.json": identity.encode(each) for name, each in found}
        return {PARAMS: params, **files}

    def _check_stage(self, stage: PlannedStage, download: bool) -> None:
        given = sources(self.params).get(stage.name, Sources())
        if stage.name != "ingest":  # It may yet find its result stored.
            require_sources(self.params, stage.name)
        if self._writes and (given.models or given.chexbert):
            identity.write_identities(self.params, [stage.name], ask_hub=True)
        if download or stage.has_new_sources:  # Loading takes seconds, so a run does it only once.
            _require_usable_models(self.params, given, download)
        if self.runs_network(stage.name):
            _require_device(self.params)
        if stage.name == "generate" and self.params.generate.model:
            _require_answer(self.params.generate.model, patiently=self._writes)

    def _check_size(self, flow: str, due: set[str]) -> None:
        needed = sizing.LEAST_DISK if due else 0
        if flow == "reports":
            self._check_cohort_is_obtainable(due)
            if due and (size := sizing.measure_cohort(self.params, due)):
                _require_enough_to_train(self.params, size)
                self._check_alpha(size.rest_patients)
                needed = sizing.disk_needed(self.params, size, due)
        cache = self.cache.folder
        for folder in (Path("data"), next(filter(Path.exists, (cache, *cache.parents)))):
            if (free := shutil.disk_usage(folder).free) < needed:
                raise TransientError(
                    f"The run needs about {needed / 1e9:.2f} GB, and {folder} has "
                    f"{free / 1e9:.2f} GB free. `calibrant gc` frees what is safe to."
                )

    def _check_cohort_is_obtainable(self, due: set[str]) -> None:
        ingest = self.params.ingest
        if self.params.answers and ingest.is_demo:
            raise InputError("There are no questions yet: run `calibrant init . --cohort FILE`.")
        if ingest.is_demo or all(path.exists() for path in ingest.paths):
            return
        self.cohort_unreachable = any(path.is_symlink() for path in ingest.paths)
        stored = "ingest" not in due or self.cache.remote_url or self.cache.is_shared
        if not stored or "cohort" not in self._identities["ingest"]["inputs"]:
            require_sources(self.params, "ingest")
        self.notes.append("The cohort isn't on this machine: its stored copy is used as it stands.")

    def _check_alpha(self, patients: list[str]) -> None:
        from calibrant.alignment.splits import Shares, out_of_reach

        params = self.params
        shares = Shares(**params.split.model_dump())
        levels = params.seed, params.select.alpha, params.fit.learn_from
        if patients and (why := out_of_reach(patients, shares, *levels)):
            self.notes.append(f"Too few patients for select.alpha: {why}")
            self.out_of_reach = True


def require_fresh(params: Params, last: str, fault: str) -> None:
    """Raise unless this stage of the reports flow, and all before it, are up to date."""
    identity.write_identities(params, [name for name in read_stages(params) if "@" not in name])
    stages = {stage.name: stage for stage in dvc.read_flows(["reports"])["reports"]}
    if not (stale := stages[last]).fresh:
        while earlier := [stages[name] for name in stale.upstream if not stages[name].fresh]:
            stale = earlier[0]
        why = stale.reasons[0] if stale.reasons else "its output is missing or was changed"
        raise InputError(f"{fault} (stage {stale.name}: {why}). Run `calibrant run reports` first.")


def require_sources(params: Params, stage: str) -> None:
    """Raise unless all that the stage reads from outside is here, or can be downloaded."""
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


def _restore_verdicts() -> None:
    """A clone has the ledger's pointers, and must not calibrate as if there were no verdicts."""
    if ledger.is_sampled() and not ledger.is_here():
        from calibrant.workspace.ledger import restore
        from calibrant.workspace.versions import Versions

        restore(Versions())
        ledger.require()


def _require_usable_models(params: Params, given: Sources, download: bool) -> None:
    if given.chexbert and not download and not hub.find_local_file(*hub.CHEXBERT_FILE):
        return
    for key, model in given.models.items():
        if download and not hub.find_local(model):
            log.info("Downloading %s.", model)
        if folder := hub.locate(model) if download else hub.find_local(model):
            from calibrant.workspace.pretrained import require_usable

            require_usable(params, key, folder)


def _require_answer(spec: kinds.Spec, patiently: bool) -> None:
    from calibrant.generators import Served

    if isinstance(generator := kinds.build("calibrant.generators", spec), Served):
        generator.require_answer(patiently)


def _refuse_inputs_among_outputs(params: Params, stages: list[PlannedStage]) -> None:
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


def _require_enough_to_train(params: Params, size: sizing.CohortSize) -> None:
    if params.answers:
        by_verdicts = params.generate.samples or params.criterion_spec["kind"] == "verdicts"
        if not by_verdicts and not size.has_references:
            raise InputError(
                "Some questions have no reference: give the cohort `references`, or set "
                "criterion.rule to verdicts and judge a sample with `calibrant review`."
            )
        return
    if not params.generate.samples and not size.has_images:
        raise InputError("The cohort has no images. Add them, or give generate.samples.")
    if not params.outside_generator and size.training_patients < 2:
        raise InputError("Fine-tuning needs two patients or more: raise holdout.training_share.")
    if params.labeler.weights == "train" and not size.labelled_training:
        raise InputError(
            "labeler.weights is train, but no training study has a row in a label table. Add the "
            "14 conditions' labels to the cohort, or set labeler.weights to chexbert."
        )
