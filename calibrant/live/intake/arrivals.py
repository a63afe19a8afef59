"""The studies that have arrived since the last run: who they are, and whether they are whole."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import pandas as pd

from calibrant.cohorts.patients import patient_keys
from calibrant.io.hashes import content_key
from calibrant.live.index import ID, RESPELLED, SENT_AS, UNKNOWN_PATIENT, Index
from calibrant.live.reasons import Reason

BATCH = 2000  # studies that are decided, recorded and shown together


@dataclass
class Arrival:
    """A study as it was sent."""

    sent_as: str  # "study:" and its id; or, if it has none, "file:" and the hash of its file
    given_id: str  # its id, or its file's name
    patient_id: str = ""
    patient: str = ""  # the key of that id
    day: str = ""
    accession: str = ""
    fault: str = ""
    file: str = ""
    content: str = ""
    inputs: dict[str, Any] = field(default_factory=dict)  # pixels, fields, or the team's samples
    paths: list[str] = field(default_factory=list)

    @property
    def turn(self) -> tuple[str, bytes]:
        """By day and then by chance: in the order of names, like studies would pass for drift."""
        return self.day or "9999", content_key(self.sent_as)


@dataclass
class Intake:
    """Tells new studies from those sent again, and gives each an id that no other has."""

    index: Index
    repeated: list[str] = field(default_factory=list)  # the ids that they were decided under
    waiting: int = 0
    ignored: int = 0  # files that are no images
    tables: list[str] = field(default_factory=list)  # with no study left to wait for

    def is_repeat(self, sent_as: str, patient: str, key: str) -> bool:
        """`key` is the id's: 007 and 7 are one study if they are surely of one patient."""
        earlier = self.index.named(sent_as, [SENT_AS], patient)
        if not earlier and patient and key:
            earlier = self.index.named(key, [RESPELLED], patient, surely=True)
        self.repeated += earlier[:1]
        return bool(earlier)

    def batches(self, whole: Iterable[Arrival]) -> Iterator[pd.DataFrame]:
        """Record each batch in the ledger before asking for the next."""
        studies = iter(whole)
        while arrivals := list(islice(studies, BATCH)):
            ids: set[str] = set()
            yield pd.DataFrame([self._row(arrival, ids) for arrival in arrivals])

    def _row(self, arrival: Arrival, ids: set[str]) -> dict[str, Any]:
        study_id, fault = arrival.given_id, arrival.fault
        if study_id in ids or self.index.named(study_id, [ID]):
            study_id += f"~{content_key(arrival.sent_as, arrival.patient).hex()[:8]}"
            # Scanners reuse file names, but an id that two patients share is a mix-up.
            fault = Reason.REUSED_ID if arrival.sent_as.startswith("study:") else fault
        ids.add(study_id)
        fields = {**vars(arrival), "pixels": None, "path": None, **arrival.inputs}
        patient = arrival.patient or UNKNOWN_PATIENT + study_id
        del fields["inputs"]
        return fields | {"study_id": study_id, "patient": patient, "fault": str(fault)}


def keys_of(patient_ids: Iterable[str]) -> list[str]:
    return patient_keys(pd.Series(list(patient_ids), dtype="str")).tolist()
