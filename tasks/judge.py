"""Judge each draft by its reference, and a random sample of them by people's verdicts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from calibrant.criteria import NO_REFERENCES, Texts
from calibrant.criteria.verdicts import NO_VERDICTS
from calibrant.errors import InputError
from calibrant.io.artifacts import read_parquet, write_json, write_metrics, write_parquet
from calibrant.live import verdicts
from calibrant.live.ledger import Ledger
from calibrant.live.verdicts import CALIBRATION
from calibrant.review import calibration
from calibrant.tasks import ledger, outputs
from calibrant.tasks.settings import Params


@dataclass(frozen=True)
class _Sampled:
    verdicts: pd.DataFrame  # by study: `aligned`, and whether anyone `said` so or the opposite
    most_studies: int
    look: int = 0  # 0 for a table, which can't show how it grew


def run(params: Params) -> None:
    drafting = outputs.read_drafting()
    annotator, rule = drafting.annotator, drafting.criterion
    ids, drafts = outputs.read_drafts(annotator)
    references = outputs.read_references(ids, annotator)
    normal = Texts.normal(annotator.normal, len(ids))
    known = references.texts != ""
    by_rule = np.zeros(len(ids), bool)
    if known.any():
        by_rule[known] = rule.aligned(drafts[known], references[known])
    table = ids.to_frame().assign(
        patient_id=outputs.by_study(outputs.REST, ids, "patient_id")["patient_id"],
        aligned=by_rule,
        judged_by=np.where(known, outputs.BY_CRITERION, ""),
        by_criterion=by_rule,
        has_reference=known,
        normal_aligned=rule.aligned(normal, references) if annotator.columns else False,
        **dict(zip(annotator.columns, references.labels.T, strict=True)),
    )
    sampled, metrics = None, dict[str, Any]()
    if references.verdicts is not None:
        table = table.assign(aligned=references.verdicts, judged_by=outputs.BY_VERDICT)
    elif outputs.GIVEN_VERDICTS.exists():
        sampled = _from_table(table, params)
    elif params.judge.readers and ledger.is_sampled():
        sampled, metrics = _from_readers(dict(zip(ids, drafts.texts, strict=True)))
    if sampled:
        metrics |= _take_sample(table, sampled)
    elif references.verdicts is None:
        _require_criterion(params, known, metrics.get("waiting", 0))
    judged_by = "verdicts" if sampled or references.verdicts is not None else "criterion"
    write_parquet(table, outputs.VERDICTS)
    write_metrics({"judged_by": judged_by, **metrics}, outputs.DATA / "metrics/judge.json")


def _from_table(table: pd.DataFrame, params: Params) -> _Sampled:
    given = read_parquet(outputs.GIVEN_VERDICTS).set_index("study_id")
    if not params.judge.sampled_at_random:
        raise InputError(
            f"generate.samples has verdicts for {len(given):,} of {len(table):,} held-out studies. "
            "If those were drawn at random, and each got a verdict, set judge.sampled_at_random "
            "to true. Verdicts on studies that someone chose can't calibrate."
        )
    counts, most = calibration.within_limit(table["patient_id"])
    given = given[given.index.isin(table.loc[counts, "study_id"])]
    if given.empty:
        raise InputError(f"no verdict is on one of a patient's first {most} studies, which count.")
    return _Sampled(given.assign(said=True), most)


def _from_readers(drafts: dict[str, str]) -> tuple[_Sampled | None, dict[str, Any]]:
    """The sample that calibrates, if one is finished, and how far readers are with the newest."""
    ledger.require()
    samples, rows = calibration.read(Ledger(ledger.FOLDER)), verdicts.read(Ledger(ledger.FOLDER))
    dealt = samples[-1].judged(drafts, rows)["dealt"]
    progress: dict[str, Any] = {"drawn": len(dealt), "waiting": int((~dealt).sum())}
    if not (found := calibration.finished(samples, drafts, rows)):
        return None, progress
    sample, judged = found
    said = sample.judged(drafts, rows[rows["verdict"] != verdicts.SKIPPED])["answered"]
    own = rows[(rows["job"] == CALIBRATION) & rows["study_id"].isin(sample.study_ids)]
    return (
        _Sampled(judged.assign(said=said), sample.most_studies, sample.look),
        progress | {"newest_verdict": own["at"].max()[:10]},
    )


def _take_sample(table: pd.DataFrame, sampled: _Sampled) -> dict[str, Any]:
    """Put its verdicts in the table, say how they calibrate, and return their aggregates."""
    rows = table["study_id"].isin(sampled.verdicts.index)
    own = sampled.verdicts.loc[table.loc[rows, "study_id"]]
    table.loc[rows, "aligned"] = own["aligned"].to_numpy(bool)
    table.loc[rows, "judged_by"] = outputs.BY_VERDICT
    share = calibration.share_of_delta(sampled.look) if sampled.look else 1.0
    write_json({"most_studies": sampled.most_studies, "share_of_delta": share}, outputs.SAMPLE)
    both = table[rows][own["said"].to_numpy() & table.loc[rows, "has_reference"].to_numpy()]
    sides = (both[name].to_numpy() for name in ("by_criterion", "aligned", "patient_id"))
    return {
        "verdicts": len(own),
        "aligned": own["aligned"].sum(),
        "skipped": (~own["said"]).sum(),
        "agreement": calibration.agreement(*sides) if len(both) else None,
    }


def _require_criterion(params: Params, known: np.ndarray, waiting: int) -> None:
    wants_verdicts = params.criterion_spec["kind"] == "verdicts"
    if waiting and (wants_verdicts or not known.all()):
        raise InputError(
            f"only verdicts can judge these drafts, and {waiting:,} of the sample still wait for "
            "a reader: go on with `calibrant review --calibrate`."
        )
    if wants_verdicts or not known.all():
        raise InputError(NO_VERDICTS if wants_verdicts else NO_REFERENCES)
