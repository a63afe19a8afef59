"""Make releases from a workspace's finished run, and choose the one that is live."""

import datetime
import json
import shutil
from dataclasses import asdict
from pathlib import Path

from calibrant.errors import InputError
from calibrant.io.atomic import publish, staging
from calibrant.live.index import Index
from calibrant.live.ledger import number
from calibrant.live.release import Machine, Release, Settings, digest
from calibrant.tasks.outputs import has_verdicts
from calibrant.tasks.settings import Params
from calibrant.tasks.settings.file import PARAMS, load_params, read_yaml
from calibrant.workspace.ledger import LEDGER
from calibrant.workspace.versions import DATA, Versions, live_release, recorded

FOLDER = DATA / "releases"


def names() -> list[str]:
    return sorted((folder.name for folder in recorded(FOLDER.name)), key=number)


def find(wanted: str) -> str:
    """A release's whole name, from that or from its number."""
    found = [name for name in names() if wanted in (name, str(number(name)))]
    if len(found) != 1:
        raise InputError(
            f"no one release is named {wanted}; there are: {', '.join(names()) or 'none'}."
        )
    return found[0]


def obtain(name: str, versions: Versions) -> Release:
    folder = FOLDER / find(name)
    versions.restore(folder)
    return Release.open(folder)


def obtain_live(versions: Versions) -> Release:
    name = live_release()
    if not name:
        raise InputError("no release is live: finish a run, and then run `calibrant release`.")
    return obtain(name, versions)


def live_caveat() -> str:
    return obtain_live(Versions()).caveat()


def machine() -> Machine:
    """The only two settings that live use takes from today's params.yaml."""
    values = read_yaml(PARAMS) or {}
    device = str(values.get("compute", {}).get("device", "auto")).strip().lower()
    return Machine(device, values.get("labeler", {}).get("checkpoint"))


def freeze_run(versions: Versions) -> str:
    """Returns the release's name, which is an old one if that has just the same content."""
    params = load_params()
    _refuse_one_sided(params)
    _refuse_unfinished(params)
    from calibrant.cohorts.holdout import read_patients
    from calibrant.live.freeze import freeze
    from calibrant.models.hub import locate

    table = params.holdout.trained_patients
    patients = read_patients(table) if table else []
    nli = locate(params.nli_model) if params.nli_model else None
    with staging(FOLDER) as partial:
        freeze(DATA, nli, patients, _settings(params), machine(), partial)
        return _add(partial, versions)


def recalibrate_live(index: Index, since: datetime.date, versions: Versions) -> str:
    from calibrant.live.recalibrate import recalibrate

    old = obtain_live(versions)
    with staging(FOLDER) as partial:
        recalibrate(old, index, since, machine(), partial)
        return _add(partial, versions)


def check(name: str, versions: Versions) -> None:
    """Before a release goes live: its parts, and what this installation makes of them."""
    from calibrant.live.probes import check_probes
    from calibrant.live.scoring import Models

    release = obtain(name, versions)
    release.verify()
    check_probes(Models(release, machine()))


def _add(partial: Path, versions: Versions) -> str:
    known, ending = names(), digest(partial)
    if same := [name for name in known if name.endswith(ending)]:
        return same[0]
    name = live_release()
    if name and LEDGER.breach(name) and obtain(name, versions).decides_like(partial):
        raise InputError(
            f"this would pass just what the suspended release {name} did. Recalibrate on recent "
            "studies, retrain, or lower alpha."
        )
    folder = FOLDER / f"{max(map(number, known), default=0) + 1}-{ending}"
    shutil.rmtree(folder, ignore_errors=True)  # from a run that was killed before it recorded
    publish(partial, folder)
    versions.record(folder)
    return folder.name


def _refuse_one_sided(params: Params) -> None:
    """Unless the team's own verdicts judge the drafts, in place of the criterion."""
    sides = ("miss_no_pathology", "invent_no_pathology")
    off = [f"criterion.{side}" for side in sides if not getattr(params.criterion, side)]
    if off and not (params.generate.samples and has_verdicts(DATA)):
        changes = " ".join(f"--set {setting}=true" for setting in off)
        raise InputError(
            "a release needs a criterion under which a draft neither misses nor invents a "
            f"pathology, but {' and '.join(off)} {'are' if off[1:] else 'is'} false. Run "
            f"`calibrant run reports {changes}` first."
        )


def _refuse_unfinished(params: Params) -> None:
    from calibrant.tasks.graph import read_stages
    from calibrant.tasks.identity import write_identities
    from calibrant.workspace.dvc import read_flows

    write_identities(params, [name for name in read_stages(params) if "@" not in name])
    stages = {stage.name: stage for stage in read_flows(["reports"])["reports"]}
    if not stages["select"].fresh:
        stale = next(stage for stage in stages.values() if not stage.fresh)
        why = stale.reasons[0] if stale.reasons else "its output is missing or was changed"
        raise InputError(
            f"the parts don't match their calibration (stage {stale.name}: {why}). "
            "Run `calibrant run reports` first."
        )


def _precision(params: Params) -> str:
    """That of the run, which may have been made on another machine."""
    from calibrant.models.runtime import pick_device, pick_dtype

    for stage in ("generate", "label"):
        metrics = json.loads((DATA / f"metrics/{stage}.json").read_bytes())
        if "precision" in metrics:
            return str(metrics["precision"])
    if not params.generate.samples:
        raise InputError(
            "the run doesn't say at what precision its samples were drawn. Run `dvc repro "
            "--force generate`, and then `calibrant run reports`."
        )
    dtype = pick_dtype(pick_device(params.compute.device), params.compute.precision)
    return str(dtype).removeprefix("torch.")


def _settings(params: Params) -> Settings:
    from calibrant.live.freeze import describe_samples
    from calibrant.models.sampling.settings import Sampling

    sampling = Sampling(**params.generate.model_dump(exclude={"samples"}), seed=params.seed)
    return Settings(
        alpha=params.select.alpha,
        delta=params.select.delta,
        by_finding=params.select.strata == "finding",
        precision=_precision(params),
        sampling=None if params.generate.samples else asdict(sampling),
        image_size=params.ingest.image_size,
        has_verdicts=has_verdicts(DATA),
        checkpoint=params.labeler.checkpoint,
        **describe_samples(DATA),
    )
