"""What waits for a reader in live use: the queue, and the audit's sample.

Both read the ledger's batches, which appear whole and never change. They leave the index alone,
so triage can go on beside them.
"""

import os
import threading
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from calibrant.cohorts.patients import patient_keys, study_keys
from calibrant.io.artifacts import read_batches, read_parquet
from calibrant.io.fingerprint import digest_file
from calibrant.live import sample
from calibrant.live.ledger import DECISIONS, INPUTS, TRIAGE, Ledger
from calibrant.live.verdicts import AUDIT, PICKED, outcomes
from calibrant.prompts import FIELD
from calibrant.review import Case

_LISTED = ["study_id", "given_id", "accession", "patient", "release", "day", "passed", "cleared"]
_ROWS_AT_ONCE = 64  # each with its picture


class Decided:
    """Every study in the ledger, with the batches that came since it was last asked."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._batches: set[str] = set()
        self._studies = pd.DataFrame(columns=[*_LISTED, "lot", "batch", "row"])
        self._lock = threading.Lock()

    def studies(self) -> pd.DataFrame:
        """Oldest first, indexed by study."""
        with self._lock:
            names = [name for name in self.ledger.batches() if name.endswith(TRIAGE)]
            if new := [name for name in names if name not in self._batches]:
                known = [self._studies] if self._batches else []
                tables = [*known, *map(self._listed, new)]
                self._studies = pd.concat(tables).sort_values("day", kind="stable")
                self._batches.update(new)
            return self._studies

    def case(self, study_id: str) -> Case:
        batch, row = self.studies().loc[study_id][["batch", "row"]]
        folder = self.ledger.folder / batch
        decided, inputs = _row(folder / DECISIONS, row), _row(folder / INPUTS, row)
        texts = enumerate(inputs["texts"] or [])
        return Case(
            study_id,
            decided["release"],
            decided["draft"],
            samples=[text for at, text in texts if at != decided["sample"]],
            image=_original(inputs.get("path"), decided["content"]),
            pixels=inputs["pixels"],
            inputs={
                name.removeprefix(FIELD): cell
                for name, cell in inputs.items()
                if name.startswith(FIELD) and cell
            },
            notes=_notes(decided),
        )

    def _listed(self, batch: str) -> pd.DataFrame:
        table = sample.with_lots(read_parquet(self.ledger.folder / batch / DECISIONS, _LISTED))
        return table.assign(batch=batch, row=table.index).set_axis(table["study_id"].to_numpy())


@dataclass(frozen=True)
class Queue:
    """The studies that were sent to review. A search also finds those that passed."""

    decided: Decided
    job: str = PICKED

    def waiting(self, verdicts: pd.DataFrame) -> list[str]:
        studies, said = self.decided.studies(), outcomes(verdicts, self.job)
        done = studies["study_id"].isin(said.loc[said["answered"], "study_id"])
        return studies.loc[~studies["passed"].astype(bool) & ~done, "study_id"].tolist()

    def find(self, text: str) -> list[str]:
        studies, asked = self.decided.studies(), pd.Series([text.strip()], dtype="str")
        if not asked[0]:
            return []
        names = studies[["study_id", "given_id", "accession"]]
        named = names.isin([asked[0], study_keys(asked)[0]]).any(axis=1)
        found = named | (studies["patient"] == patient_keys(asked)[0])
        return studies.loc[found, "study_id"].tolist()

    def case(self, study_id: str) -> Case:
        return self.decided.case(study_id)


@dataclass(frozen=True)
class Sample:
    """Drafts that passed or were held back. The reader isn't told which, nor their scores."""

    decided: Decided
    job: str = AUDIT

    def waiting(self, verdicts: pd.DataFrame) -> list[str]:
        """A draft that was dealt stays first until it is answered, whatever has come since."""
        studies, said = self.decided.studies(), outcomes(verdicts, self.job)
        drafts = studies[studies["cleared"].astype(bool)].astype({"lot": float})
        drawn = drafts[sample.drawn(drafts, sample.share_of(self.decided.ledger))]
        fresh = drawn[~drawn["study_id"].isin(said["study_id"])].sort_values("lot")
        open_ = said[~said["answered"] & said["study_id"].isin(drafts["study_id"])]
        return [*open_["study_id"], *fresh["study_id"]]

    def find(self, text: str) -> list[str]:
        return []

    def case(self, study_id: str) -> Case:
        return replace(self.decided.case(study_id), notes={})


def _row(path: Path, row: int) -> dict[str, Any]:
    piece, at = divmod(int(row), _ROWS_AT_ONCE)
    return next(islice(read_batches(path, _ROWS_AT_ONCE), piece, None))[at : at + 1].to_pylist()[0]


def _original(path: bytes | None, content: str) -> Path | None:
    """Scanners reuse file names, so the file must still be the one that was drafted from."""
    if not path:
        return None
    name = os.fsdecode(path)
    try:
        return Path(name) if f"file:{digest_file(name)}" == content else None
    except OSError:
        return None


def _notes(decided: dict[str, Any]) -> dict[str, str]:
    score = decided["score"]
    notes = {
        "date": decided["day"],
        "decision": "pass" if decided["passed"] else "review",
        "reason": decided["reason"],
        "score": f"{score:.3f}" if score is not None and np.isfinite(score) else "",
        "can't be ruled out": decided.get("not_ruled_out"),
    }
    return {name: note for name, note in notes.items() if note}
