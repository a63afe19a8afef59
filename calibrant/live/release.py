"""A release: a generator, an annotator, a criterion and a selector, frozen in a folder."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from calibrant import kinds, prompts
from calibrant.alignment.evidence import SAMPLE_COLUMNS
from calibrant.alignment.scorer import Scorer
from calibrant.alignment.selector import Selector
from calibrant.annotators import Annotator
from calibrant.cohorts.images import load_image, load_image_format_1
from calibrant.criteria import Criterion
from calibrant.criteria.verdicts import Verdicts
from calibrant.errors import InputError
from calibrant.generators import Generator
from calibrant.io.artifacts import read_parquet, read_versioned, write_json, write_parquet
from calibrant.io.formats import FORMATS
from calibrant.io.hashes import hash_file
from calibrant.live.image_gate import ImageGate, are_equalised, pictures, tones
from calibrant.live.ruling_out import RulingOut
from calibrant.wording import for_answers, percent

ALL = "all"  # the stratum of every draft, where none are set apart
RECORD = "release.json"
GENERATOR, ENCODER, LABELER, NLI = "generator", "encoder", "labeler", "nli"
GATE, TRAINED, CALIBRATION = "image_gate.safetensors", "trained.parquet", "calibration.parquet"
SCORER, PROBES, RULING_OUT = "scorer.json", "probes.parquet", "ruling_out.json"
_LIBRARIES = (
    *("calibrant", "numpy", "pandas", "pillow", "pydicom", "scikit-learn", "scipy"),
    *("tokenizers", "torch", "transformers"),
)


@dataclass(frozen=True)
class Machine:
    """What belongs to the machine rather than to a release, and changes no score."""

    device: str = "auto"
    checkpoint: str | None = None  # CheXbert, if it is no longer where the release says


@dataclass(frozen=True)
class Settings:
    """What params.yaml said when the release was made."""

    alpha: float
    delta: float
    by_finding: bool
    precision: str  # never "auto", which another machine would read otherwise
    n_samples: int
    sampling: dict[str, Any] | None  # None where the team's own generator draws the samples
    image_size: int
    has_likelihoods: bool
    has_verdicts: bool  # the team judged the drafts, rather than the criterion
    checkpoint: str | None  # where the user's copy of CheXbert was; never the weights themselves
    generator: kinds.Spec | None = None  # Before format 3, `sampling` tells which of two it is.
    break_ties: bool = False
    seed: int = 0
    task: str = "reports"
    needs_images: bool = False  # for the gate and the score, even if the generator takes none
    fields: list[str] = field(default_factory=list)  # the columns that the prompt names
    optional_fields: list[str] = field(default_factory=list)  # with empty cells at calibration
    signature: dict[str, Any] = field(default_factory=dict)  # of a model that runs elsewhere
    rule_out_alpha: float | None = None
    undetected: list[str] = field(default_factory=list)  # the conditions that the labeler misses
    by_readers: bool = False  # Verdicts on a sample calibrated; the criterion judged the test.
    # What that sample may spend. The rest is for larger samples, so the promise is delta's.
    share_of_delta: float = 1.0


@dataclass(frozen=True)
class Release:
    folder: Path
    settings: Settings
    thresholds: dict[str, float] = field(default_factory=dict)  # a stratum without one passes none
    origin: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # path -> SHA-256
    format: int = FORMATS["release"]  # A recalibrated one keeps its parts, and so its format.
    study_limit: int | None = None  # older records have none: see `selector`
    equalised: bool | None = None  # likewise: see `bars_dicom`

    @classmethod
    def open(cls, folder: Path) -> "Release":
        """Read the record, if it is the one that the folder is named after."""
        if not (folder / RECORD).is_file() or not folder.name.endswith(digest(folder)):
            raise _altered(folder, RECORD)
        record, format_ = read_versioned(folder / RECORD, "release")
        return cls(folder, Settings(**record.pop("settings")), **record, format=format_)

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def has_encoder(self) -> bool:
        return (self.folder / ENCODER).is_dir()

    @property
    def has_nli(self) -> bool:
        return (self.folder / NLI).is_dir()

    @property
    def mends_nli_pairs(self) -> bool:
        """In format 1, DeBERTa (v1) gets its pairs as transformers joins them."""
        return self.format > 1

    @cached_property
    def generator(self) -> Generator:
        own = {"kind": "vit_gpt2", "weights": GENERATOR} if self.settings.sampling else None
        spec = dict(self.settings.generator or own or {"kind": "table"})
        if spec.get("weights"):
            spec["weights"] = str(self.folder.absolute() / GENERATOR)
        return kinds.build("calibrant.generators", spec)

    @property
    def takes_images(self) -> bool:
        return self.settings.needs_images or self.generator.takes == "images"

    @property
    def takes_samples(self) -> bool:
        return self.generator.takes == "samples"

    @property
    def takes_questions(self) -> bool:
        return self.settings.task == "answers"

    @property
    def field_columns(self) -> list[str]:
        return [prompts.FIELD + name for name in self.settings.fields]

    @property
    def input_columns(self) -> list[str]:
        """What a study must have to be drafted and scored."""
        given = ["pixels"] * self.takes_images + SAMPLE_COLUMNS * self.takes_samples
        return given + self.field_columns

    def has_inputs(self, studies: pd.DataFrame) -> pd.Series:
        """An empty cell goes into the prompt only if that column had such cells at calibration."""
        needed = [
            name for name in self.settings.fields if name not in self.settings.optional_fields
        ]
        filled = (studies[[prompts.FIELD + name for name in needed]] != "").all(axis=1)
        return filled & studies[self.input_columns].notna().all(axis=1)

    def worded(self, text: str) -> str:
        return for_answers(text) if self.takes_questions else text

    @property
    def annotator(self) -> Annotator:
        return self.scorer.drafting.annotator

    @property
    def criterion(self) -> Criterion:
        return Verdicts() if self.settings.has_verdicts else self.scorer.drafting.criterion

    @cached_property
    def selector(self) -> Selector:
        """With the thresholds as they were certified."""
        selector = _calibrate(self, self.calibration)
        selector.thresholds_ = dict(self.thresholds.items())
        return selector

    def can_judge(self, outcomes: pd.DataFrame) -> pd.Series:
        """Which studies have what the criterion needs: a `verdict`, or a `report`."""
        by_verdict = self.criterion.needs == "verdict"
        return outcomes["verdict"].notna() if by_verdict else outcomes["report"] != ""

    def gated(self, scored: pd.DataFrame, pixels: Iterable[bytes]) -> pd.DataFrame:
        """Add `stratum`, `strangeness` and `familiar` to drafts' labels and scores.

        The image gate acts on the score, alike for calibration and for new studies.
        """
        labels = scored[list(self.annotator.columns)].to_numpy()
        scored = scored.assign(
            stratum=self.annotator.strata(labels) if self.settings.by_finding else ALL,
            strangeness=self.gate.strangeness(pictures(pixels)) if self.takes_images else 0.0,
        )
        familiar = scored["strangeness"] <= 1
        return scored.assign(familiar=familiar, score=scored["score"].where(familiar, -np.inf))

    def read_image(self, path: str | Path) -> Image.Image:
        """Prepared as the images of calibration were."""
        load = load_image if self.format > 1 else load_image_format_1
        return load(path, self.settings.image_size)

    def verify(self) -> None:
        """Refuse any file that is not the one that was calibrated."""
        found = _hash_files(self.folder)
        for name in sorted(found.keys() | self.files.keys()):
            if found.get(name) != self.files.get(name):
                raise _altered(self.folder, name)

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer.load(self.folder / SCORER)

    @cached_property
    def ruling_out(self) -> RulingOut | None:
        """None where it rules no finding out: before format 3, and for tasks without findings."""
        return RulingOut.load(self.folder / RULING_OUT) if RULING_OUT in self.files else None

    @cached_property
    def gate(self) -> ImageGate:
        return ImageGate.load(self.folder / GATE)

    @cached_property
    def calibration(self) -> pd.DataFrame:
        """patient, stratum, familiar, score and aligned, with the gates applied."""
        return read_parquet(self.folder / CALIBRATION)

    @cached_property
    def most_studies(self) -> int:
        """Only this many of a patient's studies count, the first ones."""
        return self.study_limit or self.selector.most_studies_

    @cached_property
    def bars_dicom(self) -> bool:
        """Whether it was calibrated on equalised pictures, which windowed DICOM is not like."""
        if self.equalised is not None or not self.takes_images:
            return bool(self.equalised)
        pixels = read_parquet(self.folder / PROBES, ["pixels"])["pixels"]
        return are_equalised(tones(np.frombuffer(one, np.uint8)) for one in pixels)

    @cached_property
    def trained(self) -> set[str]:
        """The marks of all that some part was fitted on: see `marks.py`."""
        return set(read_parquet(self.folder / TRAINED)["mark"])

    def decides_like(self, folder: Path) -> bool:
        """Whether the release in `folder` has this one's calibration scores and thresholds."""
        record, _ = read_versioned(folder / RECORD, "release")
        same_scores = read_parquet(folder / CALIBRATION).equals(self.calibration)
        return same_scores and record["thresholds"] == self.thresholds

    def promise(self) -> str:
        settings = self.settings
        if not self.thresholds:
            return self.worded(
                f"No threshold could be found at alpha {settings.alpha:g}, so every "
                "study goes to review. More calibration studies or a larger alpha would help."
            )
        first = "study" if self.most_studies == 1 else f"{self.most_studies} studies"
        which = " and ".join(sorted(self.thresholds)) + " " if settings.by_finding else ""
        return self.worded(
            f"With probability {percent(1 - settings.delta)}, at most {percent(settings.alpha)} "
            f"of the {which}drafts that pass are misaligned, while new studies are like those of "
            f"calibration. That covers each patient's first {first} in triage; later ones go to "
            "review, as do patients whom the models trained on."
        )

    def caveat(self) -> str:
        """What a one-sided criterion lets through, or "". It goes with every figure of error."""
        errors = self.criterion.forgives()
        return errors and (
            f"The criterion of release {self.name} forgives {errors}: such a draft can count as "
            "aligned. Make a new release."
        )


def seal(
    release: Release, calibration: pd.DataFrame, origin: str, findings: pd.DataFrame | None = None
) -> None:
    """Certify the thresholds, and record the hash of every part that lies in its folder.

    `calibration` has each patient's studies in the order in which they were taken. So has
    `findings`, on which `RulingOut` is fitted.
    """
    folder, selector = release.folder, _calibrate(release, calibration)
    columns = ["patient", "stratum", "familiar", "score", "aligned"]
    write_parquet(calibration.loc[selector.counted_, columns], folder / CALIBRATION)
    (folder / RULING_OUT).unlink(missing_ok=True)  # of the release that is recalibrated
    if findings is not None and (alpha := release.settings.rule_out_alpha):
        limits = alpha, selector.most_studies_, release.settings.undetected
        if ruling_out := RulingOut.fit(findings, *limits):
            ruling_out.save(folder / RULING_OUT)
    record = {
        "settings": asdict(release.settings),
        "thresholds": {name: bar for name, bar in selector.thresholds_.items() if bar < np.inf},
        "study_limit": selector.most_studies_,
        "equalised": release.equalised,
        "origin": origin,
        "versions": installed_versions(),
        "files": _hash_files(folder),
    }
    write_json({"format": release.format, **record}, folder / RECORD)


def _calibrate(release: Release, known: pd.DataFrame) -> Selector:
    settings = release.settings
    delta = settings.delta * settings.share_of_delta
    selector = Selector(
        settings.alpha, delta, break_ties=settings.break_ties, random_state=settings.seed
    )
    rows = known["score"], known["aligned"], known["patient"]
    return selector.fit(*rows, strata=known["stratum"], most_studies=release.study_limit)


def digest(folder: Path) -> str:
    """The end of a release's name: it changes with any part, setting or threshold."""
    return hash_file(folder / RECORD)[:8]


def installed_versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES}


def _hash_files(folder: Path) -> dict[str, str]:
    names = (
        path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*") if path.is_file()
    )
    return {name: hash_file(folder / name) for name in sorted(names) if name != RECORD}


def _altered(folder: Path, name: str) -> InputError:
    return InputError(
        f"release {folder.name} is refused: {name} is not what was calibrated. Delete {folder}, "
        "and the next run restores it from DVC."
    )
