"""Write a release's validation document, and version it beside the release.

data/trials/RELEASE has its test studies, and data/validation/RELEASE its documents. Both only gain
files, so a document that an officer has signed can always be had again.
"""

import datetime
import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from calibrant.cohorts.formats import questions
from calibrant.cohorts.formats.manifest import Manifest
from calibrant.cohorts.read import find_cohort
from calibrant.errors import InputError
from calibrant.io.artifacts import read_parquet
from calibrant.io.atomic import copy_whole, publish, staging
from calibrant.io.tables.columns import find_column
from calibrant.io.tables.read import read_table
from calibrant.live.release import ENCODER, GENERATOR, LABELER, NLI, Release
from calibrant.live.validation.groups import Column, Source
from calibrant.live.validation.trial import (
    REFERENCE,
    Facts,
    Trial,
    add_told,
    count_roles,
    read_told,
)
from calibrant.models import hub
from calibrant.report.validation import validation_page
from calibrant.report.validation.description import recalibrated_from
from calibrant.report.validation.results import Results
from calibrant.tasks import identity, outputs
from calibrant.tasks.settings import Params
from calibrant.tasks.settings.file import load_params
from calibrant.tasks.sources import sources
from calibrant.workspace.versions import DATA, Versions, pointer_of

TRIALS, DOCUMENTS = DATA / "trials", DATA / "validation"
_INGESTED = DATA / "ingest"
_PARTS = {
    "finetune.generator": (GENERATOR, ""),
    "generate.model.weights": (GENERATOR, ""),
    "finetune.encoder": (GENERATOR, "Image encoder fine-tuned from "),
    "finetune.decoder": (GENERATOR, "Text decoder fine-tuned from "),
    "embed.encoder": (ENCODER, ""),
    "labeler.base": (LABELER, "Built on "),
    "nli.model": (NLI, ""),
}


def read_columns(names: Sequence[str], table: Path | None) -> dict[str, Column | None]:
    """From `table`, or else the cohort's. None stands for the studies' own dates."""
    tables = [Source.read(table)] if table else []
    columns: dict[str, Column | None] = {}
    for name in names:
        if not any(find_column(one.table, name) for one in tables):
            if name.casefold() in ("date", "year"):
                columns[name] = None
                continue
            tables += _cohort_table()
        source = next((one for one in tables if find_column(one.table, name)), None)
        if source is None:
            where = f"neither {table.name} nor the cohort has a" if table else "the cohort has no"
            raise InputError(
                f"{where} column {name!r}. --table takes a table that has it, beside study_id "
                "or patient_id."
            )
        columns[name] = Column.read(source, name)
    return columns


def keep_trial(release: Release, versions: Versions) -> None:
    """Call it while the run that `release` was just made from is still in place."""
    folder = TRIALS / release.name
    if not pointer_of(folder).exists():
        params = load_params()
        _keep(Trial.of(release, _facts(params), _tested(release), _INGESTED), folder, versions)


def has_document(name: str) -> bool:
    return pointer_of(DOCUMENTS / name).exists()


def write(release: Release, columns: dict[str, Column | None], versions: Versions) -> Path:
    """Returns the document, which is an old one if that says just the same."""
    folder = DOCUMENTS / release.name
    trial, kept = _trial(release, versions), TRIALS / release.name
    results = Results.of(release, trial, columns, read_told(kept))
    if results.told:
        add_told(kept, results.told)
        versions.record(kept)
    page = validation_page(results, datetime.date.today())
    if has_document(release.name):
        versions.restore(folder)
    earlier = sorted(folder.glob("validation-*.html"))
    with staging(TRIALS) as scratch:
        page.save(draft := scratch / "page.html")
        same = [file for file in earlier if file.read_bytes() == draft.read_bytes()]
        path = same[0] if same else folder / f"validation-{len(earlier) + 1}.html"
        if not same:
            copy_whole(draft, path, DOCUMENTS)
    versions.record(folder)
    return path.absolute()


def _trial(release: Release, versions: Versions) -> Trial | None:
    """A recalibrated release has the models, and so the test, of the one that it came from."""
    folder = TRIALS / release.name
    if pointer_of(folder).exists():
        versions.restore(folder)
        return Trial.load(folder)
    parent = recalibrated_from(release)
    if not (parent and pointer_of(TRIALS / parent).exists()):
        return None
    versions.restore(TRIALS / parent)
    trial = Trial.load(TRIALS / parent).under(release, _INGESTED)
    if trial.studies is not None:  # Otherwise the images may be back another time.
        _keep(trial, folder, versions)
    return trial


def _keep(trial: Trial, folder: Path, versions: Versions) -> None:
    with staging(TRIALS) as partial:
        trial.save(partial)
        shutil.rmtree(folder, ignore_errors=True)  # from a run that was killed before it recorded
        publish(partial, folder)
    versions.record(folder)


def _cohort_table() -> list[Source]:
    """MIMIC-CXR and Open-i have none, and a teammate may lack the cohort."""
    settings = load_params().ingest
    if not all(path.expanduser().exists() for path in settings.paths):
        return []
    cohort = find_cohort(settings.paths, settings.task)
    if isinstance(cohort, Manifest):
        return [Source(cohort.table, cohort.rows()["study_id"])]
    if isinstance(cohort, questions.Questions):
        table = read_table(settings.paths[0].expanduser(), questions.EXPECTED)
        return [Source(table, questions.question_ids(table))]
    return []


def _tested(release: Release) -> pd.DataFrame:
    scored, labels = read_parquet(DATA / "fit/scores.parquet"), release.annotator.columns
    scored = scored[(scored["split"] == "test") & (scored["judged_by"] != "")]
    scored = scored.reset_index(drop=True)
    ids = scored["study_id"]
    parts = [
        scored[["study_id", "patient_id", "aligned"]].assign(raw=scored["score"]),
        outputs.by_study(outputs.REST, ids, "date", *release.field_columns),
        outputs.by_study(outputs.FEATURES, ids, *labels),
        outputs.by_study(outputs.REFERENCES, ids, *labels).add_prefix(REFERENCE),
    ]
    return pd.concat(parts, axis=1)


def _facts(params: Params) -> Facts:
    cohort = read_parquet(_INGESTED / "studies.parquet", ["study_id", "patient_id", "date"])
    scored = read_parquet(DATA / "fit/scores.parquet").set_index("study_id")
    splits = scored["split"].mask(scored["judged_by"] == "", "unused")
    trained = read_parquet(outputs.TRAINING, ["study_id"])["study_id"]
    roles = cohort["study_id"].map(splits).fillna("unused")
    roles = roles.mask(cohort["study_id"].isin(trained), "models")
    years, label = cohort["date"].dt.year.dropna(), _metrics("label")
    elsewhere = "listed" if params.holdout.trained_patients else "none"
    return Facts(
        sources=_sources(params),
        roles=count_roles(dict(list(cohort["patient_id"].groupby(roles)))),
        left_out=_metrics("ingest")["left_out"],
        years=[int(years.min()), int(years.max())] if len(years) else [],
        cohort=json.loads((identity.FOLDER / "ingest.json").read_bytes())["inputs"].get(
            "cohort", ""
        ),
        generated=params.ingest.is_demo,
        undetected=label.get("undetected", []),
        references_by_people=bool(label.get("references_by_people")),
        trained_elsewhere=elsewhere if params.outside_generator else "",
    )


def _sources(params: Params) -> dict[str, str]:
    """A name counts as the hub's only if a commit is pinned for it: any other may be a path."""
    named = {key: name for stage in sources(params).values() for key, name in stage.models.items()}
    said: dict[str, str] = {}
    for key, (part, how) in _PARTS.items():
        if key in named:
            commit = hub.pinned(named[key])
            source = f"{named[key]} at hub commit {commit}" if commit else "a folder of the team's"
            said[part] = f"{said.get(part, '')} {how or 'From '}{source}.".strip()
    if not params.outside_generator:
        said[GENERATOR] = f"Trained on this cohort. {said.get(GENERATOR, '')}".strip()
    return said


def _metrics(stage: str) -> dict[str, Any]:
    return json.loads((DATA / f"metrics/{stage}.json").read_bytes())
