"""Decide the new studies of an inbox, and record them in the ledger batch by batch."""

import datetime
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from calibrant.alignment.evidence import SAMPLE_COLUMNS
from calibrant.io.artifacts import write_parquet
from calibrant.live import ledger
from calibrant.live.drift import Shift
from calibrant.live.index import Index
from calibrant.live.intake.arrivals import Intake
from calibrant.live.intake.images import image_arrivals
from calibrant.live.intake.inbox import Inbox
from calibrant.live.intake.samples import sample_arrivals
from calibrant.live.release import Machine, Release, were_trained_on
from calibrant.live.rules import decide, standing_of

if TYPE_CHECKING:
    from calibrant.live.scoring import Models

_INPUTS = ["study_id", "pixels", *SAMPLE_COLUMNS, "labels"]
_DECISIONS = [
    *("study_id", "given_id", "sent_as", "content", "file", "accession", "patient_id", "patient"),
    *("date", "day", "release", "decided_at", "passed", "reason", "eligible", "familiar"),
    *("cleared", "stratum", "score", "threshold", "p_value", "sample", "draft"),
]
_UNDRAFTED = {"sample": -1, "draft": "", "gate": "", "stratum": "", "familiar": True}


@dataclass
class Tally:
    batches: list[Path] = field(default_factory=list)
    decided: list[str] = field(default_factory=list)
    passed: int = 0
    reviewed: Counter[str] = field(default_factory=Counter)  # by reason
    without_patient: int = 0


@dataclass
class Triage:
    release: Release
    machine: Machine
    index: Index
    probe_memo: Path
    # Writes what people read of a batch, from its decisions and any holds, into its folder.
    present: Callable[[pd.DataFrame, Release, list[str], Path], None]
    by_batch: bool = False
    no_patient_seen: bool = False  # the user's word, for studies without a patient id
    tally: Tally = field(default_factory=Tally)

    def run(self, inbox: Inbox) -> Intake:
        settings, intake = self.release.settings, Intake(self.index)
        arrivals = (
            image_arrivals(inbox, intake, self.release.read_image, self.release.bars_dicom)
            if self.release.takes_images
            else sample_arrivals(inbox, intake, settings.n_samples, settings.has_likelihoods)
        )
        for studies in intake.batches(arrivals):
            self._record(*self._decide(studies))
            self.index.catch_up()
            inbox.remember([path for paths in studies["paths"] for path in paths], done=True)
        inbox.remember(intake.tables, done=True)
        return intake

    @cached_property
    def _models(self) -> "Models":
        """A night without new studies loads no model."""
        from calibrant.live.probes import check_probes
        from calibrant.live.scoring import Models

        self.release.verify()
        models = Models(self.release, self.machine)
        check_probes(models, self.probe_memo)
        return models

    def _decide(self, studies: pd.DataFrame) -> tuple[pd.DataFrame, Shift | None]:
        """The decisions, and the shift that begins a hold among them."""
        models = self._models
        given = studies.reindex(columns=["pixels", *SAMPLE_COLUMNS])
        drafted = given[given.notna().any(axis=1)]
        assessed = models.assess(drafted) if len(drafted) else drafted.drop(columns="pixels")
        blanks = {**_UNDRAFTED, **dict.fromkeys(self.release.annotator.columns, 0)}
        assessed = assessed.reindex(
            studies.index, columns=[*blanks, *SAMPLE_COLUMNS, "labels", "score"]
        )
        kinds = {column: type(blank) for column, blank in blanks.items()}
        assessed = assessed.astype(dict.fromkeys(blanks, object)).fillna(blanks).astype(kinds)
        studies = studies.drop(columns=SAMPLE_COLUMNS, errors="ignore").join(assessed)
        studies["trained"] = were_trained_on(studies, self.release.trained)
        studies["nameless"] = (studies["patient_id"] == "") & (not self.no_patient_seen)
        standing = standing_of(self.release, self.index, studies["patient"])
        return decide(studies, self.release, standing, self.by_batch)

    def _record(self, decided: pd.DataFrame, shift: Shift | None) -> None:
        name, record = self.release.name, self.index.ledger
        begun = {name: ledger.Hold(str(shift), record.next_number())} if shift else {}
        why = record.breach(name) or record.shift(name) or (shift and f"{shift} {ledger.WAYS_OUT}")
        labels = self.release.annotator.columns
        now = datetime.datetime.now(datetime.UTC)
        decided = decided.assign(
            release=self.release.name,
            decided_at=now.isoformat(timespec="seconds"),
            date=decided["day"],
            day=decided["day"].replace("", f"{now:%Y-%m-%d}"),
        ).astype(dict.fromkeys(labels, np.int8))
        inputs = decided[_INPUTS].astype(object)
        with record.adding(ledger.TRIAGE) as folder:
            write_parquet(decided[[*_DECISIONS, *labels]], folder / ledger.DECISIONS)
            write_parquet(inputs.where(inputs.notna(), None), folder / ledger.INPUTS)
            self.present(decided, self.release, [str(why)] if why else [], folder)
            record.write_record(folder, begun, release=name, no_patient_seen=self.no_patient_seen)
        tally = self.tally
        tally.batches.append(record.folder / record.batches()[-1])
        tally.decided += decided["study_id"].tolist()
        tally.passed += int(decided["passed"].sum())
        tally.reviewed.update(decided.loc[~decided["passed"], "reason"])
        scored = decided[decided["eligible"] & decided["familiar"]]
        tally.without_patient += int((scored["patient_id"] == "").sum())
