"""A new release with the models and predictor of an old one, calibrated on audited studies."""

import datetime
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from calibrant.errors import InputError
from calibrant.io.artifacts import read_parquet, write_parquet
from calibrant.io.lots import lots
from calibrant.live import ledger, probes, sample
from calibrant.live.image_gate import MOST_IMAGES, ImageGate, pictures
from calibrant.live.index import WITHIN_LIMIT, Index
from calibrant.live.marks import image_mark, patient_marks, were_trained_on
from calibrant.live.release import GATE, TRAINED, Machine, Release, seal
from calibrant.live.scoring import Models
from calibrant.live.sources import until_most_are_in
from calibrant.progress import log

GATE_SHARE = 0.15  # of the window's patients, who check the image gate and don't calibrate
MOST_BARRED = 0.05  # of their images, before the gate is fitted anew


def recalibrate(
    old: Release, index: Index, since: datetime.date, machine: Machine, folder: Path
) -> None:
    """Fill `folder`. The studies are scored afresh, by the code that will score new ones."""
    old.verify()
    if old.criterion.forgives():
        raise InputError(
            f"release {old.name} has a one-sided criterion, which recalibrating would keep. With "
            "criterion.miss_no_pathology and criterion.invent_no_pathology true, run `calibrant "
            "run reports` and then `calibrant release --promote`. To include the audited studies, "
            "first run `calibrant audit REPORTS --join`."
        )
    studies = _window(old, index, since)
    first, last = studies["day"].min(), studies["day"].max()
    shutil.copytree(old.folder, folder, copy_function=shutil.copyfile)
    release = Release(
        folder,
        replace(old.settings, share_of_delta=1.0),  # These studies are not the readers' sample.
        format=old.format,
        study_limit=old.most_studies,
        equalised=old.bars_dicom,
    )
    if old.takes_images:
        aside = lots("image gate", studies["patient"]) < GATE_SHARE
        _adapt_gate(old, studies[aside & studies["report_batch"].notna()], folder)
        studies = studies[~aside]
    models = Models(release, machine, index.store)
    given = studies[["patient", "pixels", "study_id", *release.field_columns]]
    assessed = models.assess(studies).join(given)
    assessed["aligned"] = _judge(models, index, studies, assessed)
    findings = None
    if release.settings.rule_out_alpha:
        findings = assessed.assign(references=_references(models, index, studies))
    probes.save_probes(assessed, release)
    seal(release, assessed, f"{old.name}, recalibrated on {first} to {last}", findings)


def _window(release: Release, index: Index, since: datetime.date) -> pd.DataFrame:
    """Eligible studies with their inputs, up to the last day for which most reports are in.

    As in triage, a patient's studies from before the window count towards the limit.
    """
    columns = "study_id, patient, day, batch, report_batch, aligned"
    condition = f"eligible AND day >= ? AND {WITHIN_LIMIT} ORDER BY rowid"
    studies = index.studies(columns, condition, since.isoformat(), release.most_studies)
    studies["verdict"] = studies["study_id"].map(sample.verdicts_on(index.ledger)["verdict"])
    judged = studies["report_batch"].notna()
    if release.criterion.needs == "verdict":
        judged = studies[["aligned", "verdict"]].notna().any(axis=1)
    studies = studies[until_most_are_in(studies["day"], judged)]
    if studies.empty:
        fault = f"no day since {since} has most of its reports: run `calibrant audit`."
        if release.criterion.needs == "verdict":
            fault = (
                f"verdicts judge this release, and no day since {since} has them for most of its "
                "studies. Give them to `calibrant audit`, or calibrate a new release on a sample "
                "(`calibrant review --calibrate`)."
            )
        raise InputError(release.worded(fault))
    wanted = list(dict.fromkeys(["pixels", *release.input_columns]))
    inputs = index.stored(ledger.INPUTS, studies).reindex(columns=wanted)
    studies = studies.join(inputs)
    studies = studies.join(index.stored(ledger.DECISIONS, studies)[["patient_id", "content"]])
    settings = release.settings
    fits = release.has_inputs(studies)
    for column, size in (("pixels", settings.image_size**2), ("texts", settings.n_samples)):
        if column in release.input_columns:
            fits &= studies[column].map(len, na_action="ignore") == size
    studies = studies[fits & ~were_trained_on(studies, release)]
    if studies.empty:
        fault = f"no study since {since} has the inputs that this release takes."
        raise InputError(release.worded(fault))
    return studies


def _adapt_gate(old: Release, studies: pd.DataFrame, folder: Path) -> None:
    """After a change of scanner, learn the new look from patients who then count as trained on."""
    if (
        studies.empty
        or np.mean(old.gate.strangeness(pictures(studies["pixels"])) > 1) <= MOST_BARRED
    ):
        return
    some = studies.tail(MOST_IMAGES)
    ImageGate.fit(pictures(some["pixels"]), some["patient"].to_numpy()).save(folder / GATE)
    seen = [*patient_marks(some["patient_id"]), *map(image_mark, some["pixels"])]
    trained = pd.concat([read_parquet(folder / TRAINED), pd.DataFrame({"mark": seen})])
    write_parquet(trained, folder / TRAINED)
    log.info("Images have changed: the gate is fitted anew, on %d of them.", len(some))


def _references(models: Models, index: Index, studies: pd.DataFrame) -> pd.Series:
    """The labels of those studies' reports that have come."""
    reported = studies[studies["report_batch"].notna()]
    if reported.empty:
        return pd.Series(dtype=object)
    reports = index.stored(ledger.OUTCOMES, reported, "report_batch")["report"]
    reports = reports[reports != ""]
    labels = list(models.label([[report] for report in reports])) if len(reports) else []
    return pd.Series(labels, reports.index, object)


def _judge(
    models: Models, index: Index, studies: pd.DataFrame, assessed: pd.DataFrame
) -> pd.Series:
    """A study without a report counts as misaligned, so no choice of reports can flatter.

    A sampled verdict against a draft always stands. One in its favour stands in for a report only
    where verdicts are the criterion: the others would be judged by another standard.
    """
    # A verdict says nothing of another draft than the one that was read.
    same = index.stored(ledger.DECISIONS, studies)["draft"] == assessed["draft"]
    by_verdict, verdicts = models.release.criterion.needs == "verdict", studies["verdict"][same]
    known = studies["aligned"].notna() & same if by_verdict else studies["report_batch"].notna()
    reported = studies[known]
    aligned = pd.Series(np.nan, studies.index)
    if len(reported):
        outcomes = index.stored(ledger.OUTCOMES, reported, "report_batch")
        judged = models.judge(assessed.loc[reported.index], outcomes)
        aligned[reported.index] = judged.astype(float)
    if by_verdict:
        aligned = aligned.fillna(verdicts)
    aligned[verdicts.index[verdicts == 0]] = 0
    needed = models.release.criterion.needs
    said = f"Calibrating on %d studies, of which %d have no {needed} and count as misaligned."
    log.info(models.release.worded(said), len(studies), aligned.isna().sum())
    return aligned == 1
