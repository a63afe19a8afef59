"""What each stage reads from outside the workspace, and its fingerprint.

DVC doesn't follow links inside a folder, is slow over a large one, and can't let a dependency be
absent on a teammate's machine. So a stage's identity holds these inputs' hashes, and git has them
in fingerprints.yaml. A model on the hub is recorded by its commit, which every machine then loads.
"""

import os
import re
from collections import ChainMap
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from calibrant.errors import InputError
from calibrant.models import hub
from calibrant.tasks.graph import read_stages
from calibrant.tasks.settings import Params
from calibrant.tasks.settings.cohorts import DEMO_COHORT, DIGEST_MEMO
from calibrant.tasks.settings.file import read_yaml, write_yaml
from calibrant.tasks.settings.sets import RunSettings

FINGERPRINTS = Path("fingerprints.yaml")
ONLY_FOR_REPORTS = ("finetune", "labeler", "label", "embed")  # For answers, they run no network.
_DIGITS = Path("data/digits")
_MEMO = Path("data/.store/input-digests.parquet")
_HEADER = "Hashes of the inputs that lie outside data/. The stage `identity` refreshes them."
_PIN = "revision "  # what tells a commit from a folder's hash

Hashes = dict[str, str]  # by input, as params.yaml spells it


@dataclass(frozen=True)
class Sources:
    """Files and models are by the key of their setting."""

    files: dict[str, str] = field(default_factory=dict)
    models: dict[str, str] = field(default_factory=dict)  # folders, or names on the hub
    cohort: list[Path] = field(default_factory=list)
    task: str = "reports"  # what the cohort is read as
    chexbert: bool = False  # whether it reads CheXbert's weights from the hub
    images: list[str] = field(default_factory=list)  # data sets, which may be tables naming images

    @property
    def names(self) -> list[str]:
        return [*self.files.values(), *self.models.values()]


def sources(params: Params) -> dict[str, Sources]:
    """By stage. Those that are left out read nothing from outside."""

    def given(*keys: str) -> dict[str, str]:
        values = {
            key: getattr(getattr(params, key.split(".")[0]), key.split(".")[1]) for key in keys
        }
        return {key: value for key, value in values.items() if isinstance(value, str)}

    generator = given("finetune.generator") or given("finetune.encoder", "finetune.decoder")
    own = params.generate.model or {}
    weights = {"generate.model.weights": own["weights"]} if own.get("weights") else {}
    encoder = given("embed.encoder") if params.image_encoder else {}
    bert = params.labeler.pretrained
    cohort = [] if params.ingest.is_demo else params.ingest.paths
    beside_demo = [] if cohort else [str(p) for p in params.ingest.paths if p != DEMO_COHORT]
    more = {f"ingest.cohort[{at}]": path for at, path in enumerate(beside_demo)}
    chexbert = params.labeler.weights == "chexbert" and not params.labeler.checkpoint
    found = {
        "ingest": Sources(given("ingest.additions") | more, cohort=cohort, task=params.ingest.task),
        "holdout": Sources(given("holdout.trained_patients")),
        "finetune": Sources(models={} if params.generate.samples or own else generator),
        "labeler": Sources(
            given("labeler.checkpoint"), {"labeler.base": bert} if bert else {}, chexbert=chexbert
        ),
        "generate": Sources(given("generate.samples"), weights | encoder),
        "embed": Sources(models=encoder or weights),
        "label": Sources(given("labeler.checkpoint"), chexbert=chexbert),
        "nli": Sources(models=given("nli.model") if params.nli_model else {}),
        **{f"classifier@{name}": _of_training(name, run) for name, run in params.sets.runs.items()},
        **{f"logits@{name}": _of_run(name, run) for name, run in params.sets.runs.items()},
    }
    return found | dict.fromkeys(ONLY_FOR_REPORTS if params.answers else (), Sources())


def fingerprints(params: Params, stages: Iterable[str], ask_hub: bool = False) -> dict[str, Hashes]:
    """Hash these stages' sources. One that isn't on this machine keeps its recorded hash.

    A hub model that has no commit yet gets that of its cached copy, or with `ask_hub` the newest.
    """
    pin_models()
    every, recorded, found = sources(params), _recorded(), {}
    for stage in filter(every.__contains__, stages):
        known = ChainMap(recorded.get(_key(stage), {}), *recorded.values())
        hashes = {name: digest or known.get(name) for name, digest in _hash(every[stage]).items()}
        for name in _hub_names(every[stage]):
            hashes[name] = known.get(name) or _first_pin(name, ask_hub)
        found[stage] = {name: digest for name, digest in hashes.items() if digest}
    return found


def record_fingerprints(
    params: Params, stages: Iterable[str], ask_hub: bool = False
) -> dict[str, Hashes]:
    """As `fingerprints`, and put them in fingerprints.yaml."""
    if found := fingerprints(params, stages, ask_hub):
        _MEMO.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(_MEMO.with_name("fingerprints.lock")):
            old = _recorded()
            new = {_key(name): found.get(name, old.get(_key(name), {})) for name in sources(params)}
            if new != old:
                write_yaml(new, FINGERPRINTS, _HEADER)
        pin_models()
    return found


def pin_models() -> None:
    """From now on, here and in child processes, a hub name means its recorded commit."""
    commits: dict[str, str] = {}
    for name, entry in (item for hashes in _recorded().values() for item in hashes.items()):
        if entry.startswith(_PIN):
            commit = commits.setdefault(name, entry.removeprefix(_PIN))
            if entry != _PIN + commit or not re.fullmatch("[0-9a-f]{40}", commit):
                raise InputError(
                    f"{FINGERPRINTS} must give {name} one commit, of 40 characters, wherever it "
                    "names it."
                )
    hub.pin(commits)


def link_into_experiment(params: Params) -> None:
    """`dvc exp run --temp` and `--queue` copy only what git tracks: link the rest from home."""
    home = Path(os.environ.get("DVC_ROOT", ".")).resolve()
    scratch = home / ".dvc/tmp"
    if not Path.cwd().is_relative_to(scratch):
        return
    stages = read_stages(params).values()
    made = [out for stage in stages for out in stage.outs] + ["data/identity"]
    wanted = [
        path
        for given in sources(params).values()
        for path in (*map(Path, given.names), *given.cohort)
    ]
    (home / _MEMO.parent).mkdir(parents=True, exist_ok=True)
    for path in (_MEMO.parent, *(Path(dep) for stage in stages for dep in stage.deps), *wanted):
        if path.exists() or not (home / path).exists() or any(map(path.is_relative_to, made)):
            continue
        if not path.resolve().is_relative_to(scratch):
            raise InputError(f"DVC's temporary copy can't reach {path}: link it into data/inputs/.")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(home / path)


def _recorded() -> dict[str, Hashes]:
    stages = (read_yaml(FINGERPRINTS) if FINGERPRINTS.exists() else None) or {}
    return {
        stage: {name: str(digest) for name, digest in (hashes or {}).items()}
        for stage, hashes in stages.items()
    }


def _key(stage: str) -> str:
    return stage.replace("@", "_")


def _hub_names(given: Sources) -> list[str]:
    names = [name for name in given.models.values() if not Path(name).expanduser().exists()]
    return [*names, hub.CHEXBERT_FILE[0]] if given.chexbert else names


def _first_pin(name: str, ask_hub: bool) -> str | None:
    if name == hub.CHEXBERT_FILE[0]:
        snapshot = (file := hub.find_local_file(*hub.CHEXBERT_FILE)) and file.parent
    else:
        snapshot = hub.find_local(name)
    commit = snapshot.name if snapshot else hub.ask_hub(name).sha if ask_hub else None
    return commit and _PIN + commit


def _of_training(name: str, run: RunSettings) -> Sources:
    return _of_run(name, run.model_copy(update={"shifted": None})) if run.train else Sources()


def _of_run(name: str, run: RunSettings) -> Sources:
    files, models, key = {}, {}, f"sets.runs.{name}"
    if run.shifted and not Path(run.shifted).is_relative_to(run.data):
        files[f"{key}.shifted"] = run.shifted
    if run.has_logits or run.model is None:
        return Sources(files)
    if run.weights and Path(run.weights).suffix:  # Names such as IMAGENET1K_V2 have none.
        files[f"{key}.weights"] = run.weights
    built_in = ("torchvision/", "timm/") if files.get(f"{key}.weights") else ("torchvision/",)
    if run.model != "small" and not run.model.startswith(built_in):
        models[f"{key}.model"] = run.model
    data = [path for path in (run.data, run.shifted) if path]
    return Sources(files, models, images=[p for p in data if not Path(p).is_relative_to(_DIGITS)])


def _hash(given: Sources) -> dict[str, str | None]:
    """None for what is absent, as a name on the hub is."""
    paths = {name: Path(name).expanduser() for name in given.names}
    present = {name: [path] if path.exists() else [] for name, path in paths.items()}
    for name in given.images:  # DVC hashes a label table, but not the images that it names.
        from calibrant.classification.examples import label_table, listed_images

        if table := label_table(Path(name)):
            present[f"images of {name}"] = list(filter(Path.exists, listed_images(table)))
    hashes: dict[str, str | None] = dict.fromkeys([*present, *(["cohort"] if given.cohort else [])])
    if any(present.values()):
        from calibrant.io.fingerprint import fingerprint

        hashes |= {name: fingerprint(files, _MEMO) for name, files in present.items() if files}
    if given.cohort and all(path.exists() for path in given.cohort):
        from calibrant.cohorts.read import fingerprint_cohort

        hashes["cohort"] = fingerprint_cohort(given.cohort, DIGEST_MEMO, given.task)
    return hashes
