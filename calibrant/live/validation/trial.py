"""What a run knew of a release, kept so that its document can be written after the run is gone."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Self

import pandas as pd

from calibrant.cohorts.patients import patient_keys
from calibrant.cohorts.store import stream_images
from calibrant.io.artifacts import read_json, read_parquet, write_json, write_parquet
from calibrant.live.marks import patient_marks, prompt_marks
from calibrant.live.release import GATE, Release
from calibrant.live.validation.disclosure import Told

REFERENCE = "reference|"  # before a condition: the reference's label, and not the draft's
_FACTS, _STUDIES = "facts.json", "studies.parquet"


@dataclass(frozen=True)
class Facts:
    """None of it names a patient, a path or an address."""

    sources: dict[str, str] = field(default_factory=dict)  # by part: where its weights are from
    roles: dict[str, tuple[int, int]] = field(default_factory=dict)  # studies and patients
    left_out: dict[str, int] = field(default_factory=dict)  # studies, by reason
    years: list[int] = field(default_factory=list)  # the first and the last, if there are dates
    cohort: str = ""  # its hash
    generated: bool = False
    undetected: list[str] = field(default_factory=list)
    references_by_people: bool = False
    trained_elsewhere: str = ""  # "listed" or "none": the team's word on whom its model has seen
    gate: str | None = None  # the hash of the image gate that judged the test images


@dataclass(frozen=True)
class Trial:
    """`studies` is None where a release has no test. It has ids, so it stays out of documents.

    Its columns: study_id, patient_id, date, aligned, the labels of draft and reference, `raw`
    for the score before the gates, and what `Release.gated` adds. A patient's are in order of time.
    """

    facts: Facts
    studies: pd.DataFrame | None

    @classmethod
    def of(cls, release: Release, facts: Facts, studies: pd.DataFrame, images: Path) -> Self:
        """Put the test studies through the release's gates. `images` is a study folder."""
        found = dict(stream_images(images, studies["study_id"] if release.takes_images else []))
        pixels = [found.get(study, b"") for study in studies["study_id"]]
        size = release.settings.image_size**2
        if studies.empty or (release.takes_images and any(len(one) != size for one in pixels)):
            return cls(facts, None)
        gated = release.gated(studies.assign(score=studies["raw"]), pixels)
        return cls(replace(facts, gate=release.files.get(GATE)), gated)

    def under(self, release: Release, images: Path) -> Self:
        """For a release that was recalibrated from this one's, and may have another gate."""
        if self.studies is None or release.files.get(GATE) == self.facts.gate:
            return self
        return self.of(release, self.facts, self.studies, images)

    def decided(self, release: Release) -> pd.DataFrame | None:
        """With `patient`, `passed` as triage would have it, and `taught_gate`."""
        if self.studies is None:
            return None
        studies = self.studies.assign(patient=patient_keys(self.studies["patient_id"]))
        # A test patient may have come back, and been among those of a recalibration.
        studies = studies[~studies["patient"].isin(release.calibration["patient"])]
        known = prompt_marks(studies, release).isin(release.trained)
        new = studies[~known]
        decisions = release.selector.decide(new["score"], new["patient"], strata=new["stratum"])
        return studies.assign(
            passed=decisions["passed"].reindex(studies.index, fill_value=False),
            taught_gate=patient_marks(studies["patient_id"]).isin(release.trained),
        ).reset_index(drop=True)

    def save(self, folder: Path) -> None:
        write_json(asdict(self.facts), folder / _FACTS)
        if self.studies is not None:
            write_parquet(self.studies, folder / _STUDIES)

    @classmethod
    def load(cls, folder: Path) -> Self:
        studies = read_parquet(folder / _STUDIES) if (folder / _STUDIES).exists() else None
        return cls(Facts(**read_json(folder / _FACTS)), studies)


def read_told(folder: Path) -> Told:
    """What a release's earlier documents have told of its test studies."""
    tables = map(read_json, sorted(folder.glob("told-*.json")))
    return [set(map(frozenset, table["cells"])) for table in tables]


def add_told(folder: Path, told: Told) -> None:
    known = read_told(folder)
    for cells in told:
        if cells not in known:
            known.append(cells)
            write_json({"cells": sorted(map(sorted, cells))}, folder / f"told-{len(known)}.json")


def count_roles(studies: Mapping[str, pd.Series]) -> dict[str, tuple[int, int]]:
    """From each role's patient ids, one for each study."""
    return {role: (len(ids), ids.nunique()) for role, ids in studies.items() if len(ids)}
