"""A new release with the models and predictor of an old one, calibrated on audited studies."""

import datetime
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from calibrant.alignment.evidence import SAMPLE_COLUMNS
from calibrant.errors import InputError
from calibrant.io.artifacts import read_parquet, write_parquet
from calibrant.io.lots import lots
from calibrant.live import ledger, probes
from calibrant.live.image_gate import MOST_IMAGES, ImageGate, pictures
from calibrant.live.index import WITHIN_LIMIT, Index
from calibrant.live.release import (
    GATE,
    TRAINED,
    Machine,
    Release,
    image_mark,
    patient_marks,
    seal,
    were_trained_on,
)
from calibrant.live.scoring import Models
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
        old.settings,
        format=old.format,
        study_limit=old.most_studies,
        equalised=old.bars_dicom,
    )
    if old.takes_images:
        aside = lots("image gate", studies["patient"]) < GATE_SHARE
        _adapt_gate(old, studies[aside & studies["report_batch"].notna()], folder)
        studies = studies[~aside]
    models = Models(release, machine)
    assessed = models.assess(studies).join(studies[["patient", "pixels", "study_id"]])
    assessed["aligned"] = _judge(models, index, studies, assessed)
    probes.save_probes(assessed, release)
    seal(release, assessed, f"{old.name}, recalibrated on {first} to {last}")


def _window(release: Release, index: Index, since: datetime.date) -> pd.DataFrame:
    """Eligible studies with their inputs, up to the last day for which most reports are in.

    As in triage, a patient's studies from before the window count towards the limit.
    """
    columns = "study_id, patient, day, batch, report_batch"
    condition = f"eligible AND day >= ? AND {WITHIN_LIMIT} ORDER BY rowid"
    studies = index.studies(columns, condition, since.isoformat(), release.most_studies)
    reported = studies["report_batch"].notna().groupby(studies["day"]).mean()
    studies = studies[studies["day"] <= max(reported.index[reported > 0.5], default="")]
    if studies.empty:
        raise InputError(f"no day since {since} has most of its reports: run `calibrant audit`.")
    inputs = index.stored(ledger.INPUTS, studies)[["pixels", *SAMPLE_COLUMNS]]
    studies = studies.join(inputs).join(index.stored(ledger.DECISIONS, studies)["patient_id"])
    settings = release.settings
    column, size = ("pixels", settings.image_size**2) if release.takes_images else ("texts", 0)
    fits = studies[column].map(len, na_action="ignore") == (size or settings.n_samples)
    studies = studies[fits & ~were_trained_on(studies, release.trained)]
    if studies.empty:
        raise InputError(f"no study since {since} has the inputs that this release takes.")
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


def _judge(
    models: Models, index: Index, studies: pd.DataFrame, assessed: pd.DataFrame
) -> pd.Series:
    """A study without a report counts as misaligned, so no choice of reports can flatter."""
    reported = studies[studies["report_batch"].notna()]
    aligned = pd.Series(False, studies.index)
    if len(reported):
        outcomes = index.stored(ledger.OUTCOMES, reported, "report_batch")
        aligned[reported.index] = models.judge(assessed.loc[reported.index], outcomes)
    log.info(
        "Calibrating on %d studies, of which %d have no report and count as misaligned.",
        len(studies),
        len(studies) - len(reported),
    )
    return aligned
