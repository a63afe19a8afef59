"""Decide the new studies of an inbox, and record them in the ledger batch by batch."""

import datetime
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from calibrant.alignment.evidence import SAMPLE_COLUMNS
from calibrant.cohorts.studies import field_columns
from calibrant.io.artifacts import write_parquet
from calibrant.live import ledger
from calibrant.live.drift import Shift
from calibrant.live.index import Index
from calibrant.live.intake.arrivals import Arrival, Intake
from calibrant.live.intake.images import image_arrivals
from calibrant.live.intake.inbox import Inbox
from calibrant.live.intake.listing import list_images
from calibrant.live.intake.tables import table_arrivals
from calibrant.live.marks import were_trained_on
from calibrant.live.reasons import Reason
from calibrant.live.release import Machine, Release
from calibrant.live.rules import decide, standing_of

if TYPE_CHECKING:
    from calibrant.live.scoring import Models

_INPUTS = ["study_id", "pixels", "path", *SAMPLE_COLUMNS, "labels"]
_DECISIONS = [
    *("study_id", "given_id", "sent_as", "content", "file", "accession", "patient_id", "patient"),
    *("date", "day", "release", "decided_at", "passed", "reason", "eligible", "familiar"),
    *("cleared", "stratum", "score", "threshold", "p_value", "sample", "draft", "not_ruled_out"),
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
        intake = Intake(self.index)
        for studies in intake.batches(self._arrivals(inbox, intake)):
            self._record(*self._decide(studies))
            self.index.catch_up()
            inbox.remember([path for paths in studies["paths"] for path in paths], done=True)
        inbox.remember(intake.tables, done=True)
        return intake

    def _arrivals(self, inbox: Inbox, intake: Intake) -> Iterator[Arrival]:
        release = self.release
        if release.takes_images and not release.takes_samples:
            listed, intake.tables = list_images(inbox, release.settings.fields)
        else:
            whole, listed = table_arrivals(inbox, intake, release)
            yield from whole
        yield from image_arrivals(listed, inbox, intake, release.read_image, release.bars_dicom)

    @cached_property
    def _models(self) -> "Models":
        """A night without new studies loads no model."""
        from calibrant.live.probes import check_probes
        from calibrant.live.scoring import Models

        self.release.verify()
        models = Models(self.release, self.machine, self.index.store)
        check_probes(models, self.probe_memo)
        return models

    def _decide(self, studies: pd.DataFrame) -> tuple[pd.DataFrame, Shift | None]:
        """The decisions, and the shift that begins a hold among them."""
        models, release = self._models, self.release
        studies = studies.reindex(columns=studies.columns.union(release.input_columns, sort=False))
        drafted = studies[release.has_inputs(studies)]
        blank = (studies["fault"] == "") & ~studies.index.isin(drafted.index)
        studies["fault"] = studies["fault"].mask(blank, Reason.EMPTY_FIELD.value)
        assessed = models.assess(drafted) if len(drafted) else pd.DataFrame()
        blanks = {**_UNDRAFTED, **dict.fromkeys(self.release.annotator.columns, 0)}
        assessed = assessed.reindex(
            studies.index, columns=[*blanks, *SAMPLE_COLUMNS, "labels", "score", "chances"]
        )
        kinds = {column: type(blank) for column, blank in blanks.items()}
        assessed = assessed.astype(dict.fromkeys(blanks, object)).fillna(blanks).astype(kinds)
        studies = studies.drop(columns=SAMPLE_COLUMNS, errors="ignore").join(assessed)
        studies["trained"] = were_trained_on(studies, release)
        needs_id = not (self.no_patient_seen or release.takes_questions)
        studies["nameless"] = (studies["patient_id"] == "") & needs_id
        standing = standing_of(self.release, self.index, studies["patient"])
        return decide(studies, self.release, standing, self.by_batch)

    def _record(self, decided: pd.DataFrame, shift: Shift | None) -> None:
        name, record = self.release.name, self.index.ledger
        begun = (
            {name: ledger.Hold(self.release.worded(str(shift)), record.next_number())}
            if shift
            else {}
        )
        why = record.breach(name) or record.shift(name) or (shift and f"{shift} {ledger.WAYS_OUT}")
        labels, fields = self.release.annotator.columns, field_columns(decided)
        now = datetime.datetime.now(datetime.UTC)
        decided = decided.assign(
            release=self.release.name,
            decided_at=now.isoformat(timespec="seconds"),
            reason=decided["reason"].map(self.release.worded),
            date=decided["day"],
            day=decided["day"].replace("", f"{now:%Y-%m-%d}"),
        ).astype(dict.fromkeys(labels, np.int8))
        inputs = decided[[*_INPUTS, *fields]].astype(object)
        with record.adding(ledger.TRIAGE) as folder:
            write_parquet(decided[[*_DECISIONS, *labels, *fields]], folder / ledger.DECISIONS)
            write_parquet(inputs.where(inputs.notna(), None), folder / ledger.INPUTS)
            self.present(decided, self.release, [self.release.worded(why)] if why else [], folder)
            record.write_record(folder, begun, release=name, no_patient_seen=self.no_patient_seen)
        tally = self.tally
        tally.batches.append(record.folder / record.batches()[-1])
        tally.decided += decided["study_id"].tolist()
        tally.passed += int(decided["passed"].sum())
        tally.reviewed.update(decided.loc[~decided["passed"], "reason"])
        scored = decided[decided["eligible"] & decided["familiar"]]
        if not self.release.takes_questions:
            tally.without_patient += int((scored["patient_id"] == "").sum())
