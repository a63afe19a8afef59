"""Make releases from a workspace's finished run, and choose the one that is live."""

import datetime
import json
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from calibrant import kinds
from calibrant.cohorts.store import has_images
from calibrant.cohorts.studies import CONTENT
from calibrant.criteria.rouge_l import RougeL
from calibrant.errors import InputError
from calibrant.io.artifacts import read_json, read_parquet
from calibrant.io.atomic import publish, staging
from calibrant.live.index import Index
from calibrant.live.ledger import number
from calibrant.live.release import (
    ENCODER,
    GENERATOR,
    LABELER,
    NLI,
    Machine,
    Release,
    Settings,
    digest,
)
from calibrant.progress import log
from calibrant.prompts import FIELD
from calibrant.tasks import outputs
from calibrant.tasks.settings import Params
from calibrant.tasks.settings.file import PARAMS, load_params, read_yaml
from calibrant.workspace.ledger import LEDGER
from calibrant.workspace.versions import DATA, Versions, live_release, recorded

if TYPE_CHECKING:
    from calibrant.live.freeze import FinishedRun

FOLDER = DATA / "releases"
_INGESTED, _SIGNATURE = DATA / "ingest", DATA / "generate/signature.json"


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
    from calibrant.live.freeze import freeze

    with staging(FOLDER) as partial:
        limit = outputs.read_sample().get("most_studies")
        release = Release(partial, _settings(params), study_limit=limit)
        freeze(_finished_run(params), release, machine())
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
    models = Models(release, machine())
    models.check_signature()
    check_probes(models)


def _add(partial: Path, versions: Versions) -> str:
    known, ending = names(), digest(partial)
    if same := [name for name in known if name.endswith(ending)]:
        return same[0]
    name = live_release()
    if name and LEDGER.breach(name) and obtain(name, versions).decides_like(partial):
        raise InputError(
            f"this would pass just what the suspended release {name} did. Recalibrate on recent "
            "data, retrain, or lower alpha."
        )
    folder = FOLDER / f"{max(map(number, known), default=0) + 1}-{ending}"
    shutil.rmtree(folder, ignore_errors=True)  # from a run that was killed before it recorded
    publish(partial, folder)
    versions.record(folder)
    return folder.name


def _refuse_one_sided(params: Params) -> None:
    """Unless the team's own verdicts judge the drafts, in place of the criterion."""
    criterion = kinds.build("calibrant.criteria", params.criterion_spec)
    if _has_verdicts():
        return
    if isinstance(criterion, RougeL) and not params.answers:
        raise InputError(
            'rouge_l counts shared words, and takes "no pneumothorax" for "pneumothorax", so it '
            "can't be released for X-rays. Run `calibrant run reports --set criterion.rule=null` "
            "first, which compares findings."
        )
    if not (errors := criterion.forgives()):
        return
    if params.criterion.rule:
        raise InputError(f"criterion.rule forgives {errors}, so it can't be released.")
    sides = ("miss_no_pathology", "invent_no_pathology")
    off = [f"criterion.{side}" for side in sides if not getattr(params.criterion, side)]
    changes = " ".join(f"--set {setting}=true" for setting in off)
    raise InputError(
        "a release needs a criterion under which a draft neither misses nor invents a "
        f"pathology, but {' and '.join(off)} {'are' if off[1:] else 'is'} false. Run "
        f"`calibrant run reports {changes}` first."
    )


def _refuse_unfinished(params: Params) -> None:
    from calibrant.workspace.checks import require_fresh

    require_fresh(params, "select", "the parts don't match their calibration")
    if _metrics("judge").get("waiting") and not _has_verdicts():
        log.warning("The readers' sample is unfinished, so the labeler calibrates this release.")


def _has_verdicts() -> bool:
    return (DATA / "metrics/judge.json").exists() and _metrics("judge")["judged_by"] == "verdicts"


def _finished_run(params: Params) -> "FinishedRun":
    from calibrant.cohorts.holdout import read_patients
    from calibrant.live.freeze import FinishedRun
    from calibrant.live.probes import COUNT
    from calibrant.models.hub import locate

    fields = [FIELD + name for name in params.prompt_columns] + [CONTENT] * params.answers
    who, annotator = ["study_id", "patient_id", *fields], outputs.read_drafting().annotator
    studies = read_parquet(DATA / "fit/scores.parquet")
    studies = studies.join(read_parquet(outputs.FEATURES, annotator.columns))
    studies = studies.join(outputs.by_study(outputs.REST, studies["study_id"], *fields))
    trained = read_parquet(outputs.TRAINING, ["study_id"])["study_id"]
    calibration = studies[studies["split"] == "calibration"].reset_index(drop=True)
    if calibration.empty:
        raise InputError("no study is in the calibration split: see the split settings.")
    fitted = studies.loc[studies["split"].isin(["tuning", "training"]), who]
    cohort = read_parquet(_INGESTED / "studies.parquet", who)
    models = {
        GENERATOR: params.generator_spec.get("weights"),
        ENCODER: has_images(_INGESTED) and params.image_encoder,
        LABELER: annotator.columns and DATA / "labeler",
        NLI: params.nli_model,
    }
    elsewhere = params.holdout.trained_patients
    return FinishedRun(
        models={name: locate(model) for name, model in models.items() if model},
        scorer=DATA / "fit/scorer.json",
        calibration=calibration,
        findings=_findings(studies) if _rule_out_alpha(params) else None,
        evidence=outputs.read_samples(calibration["study_id"].head(10 * COUNT), annotator),
        fitted=pd.concat([cohort[cohort["study_id"].isin(trained)], fitted], ignore_index=True),
        tested=studies.loc[studies["split"] == "test", who],
        trained_elsewhere=read_patients(elsewhere) if elsewhere else [],
        images=_INGESTED,
        mostly_dicom=_metrics("ingest")["mostly_dicom"],
    )


def _findings(studies: pd.DataFrame) -> pd.DataFrame:
    """Rare findings need all the patients that can be had, so the test patients join in."""
    from calibrant.alignment.scorer import Scorer

    scorer = Scorer.load(DATA / "fit/scorer.json")
    untaught = ~studies["split"].isin(["tuning", "training"]).to_numpy()
    labelled = outputs.read_labelled(scorer.drafting.annotator).take(untaught)
    studies = studies[untaught].assign(
        chances=list(scorer.chances(labelled.evidence)), references=list(labelled.references)
    )
    known = read_parquet(outputs.VERDICTS, ["has_reference"])["has_reference"][untaught]
    return studies.assign(references=studies["references"].where(known, None))


def _rule_out_alpha(params: Params) -> float | None:
    """Beside a table's verdicts, the labeler is not checked, and no promise can rest on it."""
    unlabelled = params.answers or outputs.GIVEN_VERDICTS.exists()
    return None if unlabelled else params.select.rule_out_alpha


def _settings(params: Params) -> Settings:
    samples = read_parquet(outputs.SAMPLES, ["sample", "log_likelihood"])
    generator = params.generator_spec
    return Settings(
        alpha=params.select.alpha,
        delta=params.select.delta,
        by_readers=bool(outputs.read_sample()),
        share_of_delta=outputs.read_sample().get("share_of_delta", 1.0),
        by_finding=params.select.strata == "finding",
        # That of the run, which may have been made on another machine.
        precision=(_metrics("label") | _metrics("generate")).get("precision", "float32"),
        n_samples=int(samples["sample"].max()) + 1,
        sampling=None if params.generate.samples else params.sampling,
        image_size=params.ingest.image_size,
        has_likelihoods=bool(samples["log_likelihood"].notna().any()),
        has_verdicts=_has_verdicts(),
        checkpoint=params.labeler.checkpoint,
        generator=generator | {"weights": GENERATOR} if generator.get("weights") else generator,
        break_ties=params.select.break_ties or not _metrics("fit")["studies"]["training"],
        seed=params.seed,
        task=params.ingest.task,
        needs_images=has_images(_INGESTED) and "image" in params.fit.features,
        fields=params.prompt_columns,
        optional_fields=[name for name in params.prompt_columns if _has_empty_cells(name)],
        signature=read_json(_SIGNATURE) if _SIGNATURE.exists() else {},
        rule_out_alpha=_rule_out_alpha(params),
        undetected=_metrics("label").get("undetected", []),
    )


def _has_empty_cells(name: str) -> bool:
    return bool((read_parquet(outputs.REST, [FIELD + name]) == "").any(axis=None))


def _metrics(stage: str) -> dict[str, Any]:
    return json.loads((DATA / f"metrics/{stage}.json").read_bytes())
