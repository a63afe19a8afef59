"""Deal readers a random sample of a finished run's drafts. Call it inside `root.enter()`."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from calibrant.cohorts.formats.questions import read_asked
from calibrant.cohorts.read import index_cohort
from calibrant.cohorts.store import stream_images
from calibrant.errors import InputError
from calibrant.io.artifacts import read_parquet
from calibrant.io.atomic import write_whole
from calibrant.live import verdicts
from calibrant.live.verdicts import CALIBRATION
from calibrant.progress import log
from calibrant.prompts import FIELD
from calibrant.review import Case, Pile, calibration
from calibrant.review.calibration import Sample
from calibrant.tasks import outputs
from calibrant.tasks.ledger import SAMPLED, SAMPLED_NOTE
from calibrant.tasks.settings import Params
from calibrant.tasks.settings.file import load_params
from calibrant.tasks.split import split_studies
from calibrant.workspace import ledger
from calibrant.workspace.checks import require_fresh
from calibrant.workspace.ledger import LEDGER
from calibrant.workspace.versions import DATA, Versions


@dataclass(frozen=True)
class _Pile:
    sample: Sample
    cases: dict[str, Case]
    job: str = CALIBRATION

    def waiting(self, verdicts: pd.DataFrame) -> list[str]:
        drafts = {study: case.draft for study, case in self.cases.items()}
        answered = self.sample.judged(drafts, verdicts)["answered"]
        return answered.index[~answered].tolist()

    def find(self, text: str) -> list[str]:
        return []

    def case(self, study_id: str) -> Case:
        return self.cases[study_id]


def pile(size: int | None = None) -> Pile:
    """The workspace's sample, which is drawn or enlarged if need be, and kept in the ledger.

    Without a `size`, it is the one that was drawn before, or else one of 300.
    """
    params, versions = load_params(), Versions()
    require_fresh(params, "features", "there are no finished drafts to judge")
    if outputs.GIVEN_VERDICTS.exists():
        raise InputError(
            "generate.samples has verdicts already. To judge its drafts here, take its column "
            "`aligned` out and run again."
        )
    ledger.restore(versions)
    drafts = read_parquet(outputs.FEATURES, ["study_id", "sample", "draft"]).set_index("study_id")
    studies = split_studies(params)
    studies, earlier = studies[studies["study_id"].isin(drafts.index)], calibration.read(LEDGER)
    sample = calibration.draw(studies, size, params.seed, earlier, verdicts.read(LEDGER))
    cases = _cases(params, drafts.loc[sample.study_ids])
    write_whole(SAMPLED, SAMPLED_NOTE)
    if [sample] != earlier[-1:]:
        calibration.add(LEDGER, sample)
    ledger.record(versions)
    return _Pile(sample, cases)


def _cases(params: Params, drafts: pd.DataFrame) -> dict[str, Case]:
    ids = drafts.index.tolist()
    samples = pq.read_table(outputs.SAMPLES, filters=[("study_id", "in", ids)]).to_pandas()
    others = samples[samples["sample"] != samples["study_id"].map(drafts["sample"])]
    texts = others.groupby("study_id")["text"].agg(list)
    pixels, (images, fields) = dict(stream_images(DATA / "ingest", ids)), _inputs(params, ids)
    return {
        study: Case(
            study,
            "",
            draft,
            texts.get(study, []),
            images.get(study),
            pixels.get(study),
            fields[study],
        )
        for study, draft in zip(ids, drafts["draft"], strict=True)
    }


def _inputs(params: Params, ids: list[str]) -> tuple[dict[str, Path], dict[str, dict[str, str]]]:
    """By study: its original image, which only the cohort knows, and its prompt's columns."""
    names = params.prompt_columns
    cells = outputs.by_study(outputs.REST, pd.Series(ids), *(FIELD + name for name in names))
    rows = (dict(zip(names, row, strict=True)) for row in cells.to_numpy(object))
    fields = dict(zip(ids, rows, strict=True))
    if not all(path.exists() for path in params.ingest.paths):
        log.warning("The cohort isn't on this machine, so readers see only what the models saw.")
        return {}, fields
    if params.answers:
        # A table of samples comes with no prompt, and a reader still needs the question.
        asked = {} if names else read_asked(params.ingest.paths[0])
        return {}, {study: asked.get(study, fields[study]) for study in ids}
    cohort = index_cohort(params.ingest.paths).studies.set_index("study_id")
    found = cohort["image"].reindex(ids).dropna()
    return {str(study): Path(path).absolute() for study, path in found.items()}, fields
