"""The random sample of a run's drafts that readers judge, so that their verdicts can calibrate.

Its studies are written into the ledger before anyone sees one, and it counts only once all have
been dealt. So neither a reader's choice nor the moment of stopping can shape it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from calibrant.cohorts.patients import patient_keys
from calibrant.conformal.patients import earlier_studies, study_limit
from calibrant.conformal.selection.monitor import error_interval
from calibrant.errors import InputError
from calibrant.io.artifacts import read_json, read_parquet, write_parquet
from calibrant.io.lots import lots
from calibrant.live import verdicts
from calibrant.live.ledger import RECORD, Ledger
from calibrant.live.verdicts import CALIBRATION

SAMPLE, FILE = "sample", "studies.parquet"
SIZE = 300
# The first sample spends this share of delta, and each larger one this share of what is left.
SPENT = 0.75


@dataclass(frozen=True)
class Sample:
    study_ids: list[str]  # in the order in which they are dealt
    most_studies: int  # of one patient: as many of the first as can ever pass
    look: int = 1  # how many samples have been begun, with this one

    def judged(self, drafts: Mapping[str, str], rows: pd.DataFrame) -> pd.DataFrame:
        """By study: whether the draft that it has now was `dealt`, `answered` and `aligned`."""
        now = [verdicts.digest(drafts[one]) if one in drafts else "" for one in self.study_ids]
        wanted = pd.MultiIndex.from_arrays([self.study_ids, now])
        said = verdicts.outcomes(rows[rows["release"] == ""], CALIBRATION).assign(dealt=True)
        said = said.set_index(["study_id", "draft"])[["dealt", "answered", "aligned"]]
        return said.reindex(wanted, fill_value=False).astype(bool).droplevel(1)


def share_of_delta(look: int) -> float:
    """They sum to 1, so enlarging a sample until a threshold is certified gains nothing unfair."""
    return SPENT * (1 - SPENT) ** (look - 1)


def within_limit(patient_ids: pd.Series, most: int | None = None) -> tuple[np.ndarray, int]:
    """Which held-out studies are among their patient's first few, and how many those are."""
    patients = pd.factorize(patient_keys(patient_ids))[0]
    most = most or study_limit(patients)
    return earlier_studies(patients) < most, most


def draw(
    studies: pd.DataFrame, size: int | None, seed: int, earlier: list[Sample], rows: pd.DataFrame
) -> Sample:
    """The newest of the `earlier` samples, enlarged to `size` by whole patients if it is smaller.

    studies: study_id, patient_id and split of the drafts, with each patient's in order of time.
    rows: the verdicts so far.
    """
    if size is not None and size < 1:
        raise InputError("the sample's size must be 1 or more.")
    dealt = set(rows.loc[rows["job"] == CALIBRATION, "study_id"])
    begun = _latest_begun(earlier, dealt)
    if size is None and earlier and pd.Index(earlier[-1].study_ids).isin(studies["study_id"]).all():
        return earlier[-1]
    wanted = size or (len(earlier[-1].study_ids) if earlier else SIZE)
    counts, most = within_limit(studies["patient_id"], begun.most_studies if begun else None)
    studies = studies.assign(patient=patient_keys(studies["patient_id"]))
    present = set(studies["study_id"])
    kept = [study for study in begun.study_ids if study in present] if begun else []
    if begun and wanted <= len(kept) - most:
        raise InputError(
            f"readers have begun a sample of {len(kept):,} drafts, which can't be made smaller: "
            "stopping when the verdicts look good would void the guarantee."
        )
    taken = studies["patient"].isin(studies.loc[studies["study_id"].isin(kept), "patient"])
    free = studies[counts & ~taken & (studies["split"] != "test")]
    if size and size > len(kept) + len(free):
        raise InputError(
            f"a sample of {size:,} is more than the {len(kept) + len(free):,} drafts that can be "
            "drawn. Ask for fewer, or lower split.test."
        )
    study_ids = kept + _first_patients(free, wanted - len(kept), seed)
    if not study_ids:
        raise InputError("every held-out patient is in the test split: lower split.test.")
    if begun and study_ids == begun.study_ids:
        return begun
    return Sample(study_ids, most, begun.look + 1 if begun else 1)


def finished(
    samples: list[Sample], drafts: Mapping[str, str], rows: pd.DataFrame
) -> tuple[Sample, pd.DataFrame] | None:
    """The newest sample all of whose present drafts have been dealt, with what became of them.

    Part of one won't do. After retraining, the drafts that are unchanged are the easy ones.
    """
    standing = {sample.look: sample for sample in samples}  # Others were replaced unseen.
    for look in sorted(standing, reverse=True):
        if (judged := standing[look].judged(drafts, rows))["dealt"].all():
            return standing[look], judged
    return None


def agreement(
    by_labeler: np.ndarray, by_readers: np.ndarray, patients: np.ndarray
) -> dict[str, Any]:
    """How often the two judge a draft alike, with a 95% interval that allows for repeats."""
    same = by_labeler == by_readers
    return {
        "both_aligned": int((same & by_readers).sum()),
        "only_labeler": int((~same & by_labeler).sum()),
        "only_readers": int((~same & by_readers).sum()),
        "both_misaligned": int((same & ~by_readers).sum()),
        "share": float(same.mean()),
        "interval": error_interval(same, pd.factorize(patients)[0]),
    }


def add(ledger: Ledger, sample: Sample) -> None:
    with ledger.adding(SAMPLE) as folder:
        write_parquet(pd.DataFrame({"study_id": sample.study_ids}), folder / FILE)
        ledger.write_record(folder, {}, most_studies=sample.most_studies, look=sample.look)


def read(ledger: Ledger) -> list[Sample]:
    """Oldest first."""
    samples = []
    for folder in (ledger.folder / name for name in ledger.batches() if name.endswith(SAMPLE)):
        record, studies = read_json(folder / RECORD), read_parquet(folder / FILE)
        samples.append(Sample(studies["study_id"].tolist(), record["most_studies"], record["look"]))
    return samples


def _latest_begun(samples: list[Sample], dealt: set[str]) -> Sample | None:
    """A sample that adds only drafts which nobody has seen can still be changed freely."""
    if not samples:
        return None
    newest = samples[-1]
    before = next((one for one in reversed(samples) if one.look < newest.look), None)
    added = set(newest.study_ids) - set(before.study_ids if before else [])
    return before if added and added.isdisjoint(dealt) else newest


def _first_patients(studies: pd.DataFrame, size: int, seed: int) -> list[str]:
    order = np.argsort(lots("sample", studies["patient"], seed), kind="stable")
    ordered = studies.iloc[order]
    first = ordered["patient"].isin(ordered["patient"].iloc[: max(size, 0)])
    return ordered.loc[first, "study_id"].tolist()
