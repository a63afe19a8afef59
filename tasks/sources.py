"""What each stage reads from outside the workspace, and its fingerprint.

DVC doesn't follow links inside a folder, is slow over a large one, and can't let a dependency be
absent on a teammate's machine. So stages depend on these inputs' hashes, in fingerprints.yaml.
A model on the hub is recorded there by its commit, which every machine then loads.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock

from calibrant.tasks.settings import Params
from calibrant.tasks.settings.cohorts import DIGEST_MEMO
from calibrant.tasks.settings.file import read_yaml, write_yaml
from calibrant.tasks.settings.sets import Run

FINGERPRINTS = Path("fingerprints.yaml")
_MEMO = Path("data/.store/input-digests.parquet")
_HEADER = "Hashes of the inputs that lie outside data/. `calibrant check` and `run` refresh them."


@dataclass(frozen=True)
class Sources:
    """Files and models are by the key of their setting."""

    files: dict[str, str] = field(default_factory=dict)
    models: dict[str, str] = field(default_factory=dict)  # folders, or names on the hub
    cohort: list[Path] = field(default_factory=list)
    chexbert: bool = False  # whether it reads CheXbert's weights from the hub


def sources(params: Params) -> dict[str, Sources]:
    """By stage. Those that are left out read nothing from outside."""

    def given(*keys: str) -> dict[str, str]:
        values = {
            key: getattr(getattr(params, key.split(".")[0]), key.split(".")[1]) for key in keys
        }
        return {key: value for key, value in values.items() if isinstance(value, str)}

    generator = given("finetune.generator") or given("finetune.encoder", "finetune.decoder")
    bert = params.labeler.pretrained
    cohort = [] if params.ingest.is_demo else params.ingest.paths
    chexbert = params.labeler.weights == "chexbert" and not params.labeler.checkpoint
    return {
        "ingest": Sources(given("ingest.additions"), cohort=cohort),
        "holdout": Sources(given("holdout.trained_patients")),
        "finetune": Sources(models={} if params.generate.samples else generator),
        "labeler": Sources(
            given("labeler.checkpoint"), {"labeler.base": bert} if bert else {}, chexbert=chexbert
        ),
        "generate": Sources(given("generate.samples")),
        "label": Sources(given("labeler.checkpoint"), chexbert=chexbert),
        "nli": Sources(models=given("nli.model") if params.nli_model else {}),
        **{
            f"classifier@{name}": _of_run(name, _without_shifted(run)) if run.train else Sources()
            for name, run in params.sets.runs.items()
        },
        **{f"logits@{name}": _of_run(name, run) for name, run in params.sets.runs.items()},
    }


def record_fingerprints(
    params: Params, stages: Iterable[str], ask_hub: bool = False
) -> list[dict[str, str]]:
    """Hash these stages' sources. One that isn't on this machine keeps its recorded hash.

    A hub model that has no commit yet gets that of its cached copy, or with `ask_hub` the newest.
    """
    every = sources(params)
    found = {stage: _hash(params, stage, every[stage]) for stage in stages if stage in every}
    if not found:
        return []
    _MEMO.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(_MEMO.with_name("fingerprints.lock")):
        recorded = (read_yaml(FINGERPRINTS) if FINGERPRINTS.exists() else None) or {}
        hashes = {stage: dict(recorded.get(_key(stage), {})) for stage in every}
        for stage, now in found.items():
            merged = {path: digest or hashes[stage].get(path) for path, digest in now.items()}
            for name in _hub_names(every[stage]):
                merged[name] = hashes[stage].get(name) or _pin(name, ask_hub)
            hashes[stage] = {path: digest for path, digest in merged.items() if digest}
        if (content := {_key(stage): hashes[stage] for stage in every}) != recorded:
            write_yaml(content, FINGERPRINTS, _HEADER)
    return [hashes[stage] for stage in found]


def _key(stage: str) -> str:
    return stage.replace("@", "_")


def _hub_names(given: Sources) -> list[str]:
    names = [name for name in given.models.values() if not Path(name).expanduser().exists()]
    if given.chexbert:
        from calibrant.models.hub import CHEXBERT_FILE

        names.append(CHEXBERT_FILE[0])
    return names


def _pin(name: str, ask_hub: bool) -> str | None:
    from calibrant.models import hub

    if not (commit := hub.pinned(name)):
        if name == hub.CHEXBERT_FILE[0]:
            snapshot = (file := hub.find_local_file(*hub.CHEXBERT_FILE)) and file.parent
        else:
            snapshot = hub.find_local(name)
        commit = snapshot.name if snapshot else hub.ask_hub(name).sha if ask_hub else None
    return commit and hub.PIN + commit


def _without_shifted(run: Run) -> Run:
    return run.model_copy(update={"shifted": None})


def _of_run(name: str, run: Run) -> Sources:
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
    return Sources(files, models)


def _hash(params: Params, stage: str, given: Sources) -> dict[str, str | None]:
    """By path as params.yaml spells it; None for what is absent, as a name on the hub is."""
    paths = {name: Path(name).expanduser() for name in (given.files | given.models).values()}
    present = {name: [path] if path.exists() else [] for name, path in paths.items()}
    kind, _, key = stage.partition("@")
    if kind == "logits":
        present |= _listed_images(params.sets.runs[key])
    elif kind == "classifier" and params.sets.runs[key].train:
        present |= _listed_images(_without_shifted(params.sets.runs[key]))
    hashes: dict[str, str | None] = dict.fromkeys([*present, *(["cohort"] if given.cohort else [])])
    if any(present.values()):
        from calibrant.io.fingerprint import fingerprint

        hashes |= {name: fingerprint(files, _MEMO) for name, files in present.items() if files}
    if given.cohort and all(path.exists() for path in given.cohort):
        from calibrant.cohorts.read import fingerprint_cohort

        hashes["cohort"] = fingerprint_cohort(given.cohort, DIGEST_MEMO)
    return hashes


def _listed_images(run: Run) -> dict[str, Any]:
    """DVC hashes a label table, but not the images that it names."""
    if run.has_logits:
        return {}
    from calibrant.classification.examples import label_table, listed_images

    tables = {
        name: label_table(Path(name))
        for name in (run.data, run.shifted)
        if name and Path(name).exists()
    }
    return {
        f"images of {name}": [image for image in listed_images(table) if image.exists()]
        for name, table in tables.items()
        if table
    }
