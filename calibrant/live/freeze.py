"""Make a release of a finished run."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from calibrant.cohorts.patients import patient_keys
from calibrant.cohorts.store import stream_images
from calibrant.cohorts.studies import CONTENT
from calibrant.io.artifacts import write_parquet
from calibrant.live import probes
from calibrant.live.image_gate import (
    FEWEST_PATIENTS,
    MOST_IMAGES,
    ImageGate,
    are_equalised,
    pictures,
    tones,
)
from calibrant.live.marks import image_mark, patient_marks, prompt_marks, study_marks
from calibrant.live.release import GATE, SCORER, TRAINED, Machine, Release, seal
from calibrant.live.scoring import Models

_OTHER_WEIGHTS = (".bin", ".h5", ".msgpack", ".onnx", ".ot")
_TEMPLATES = "additional_chat_templates"  # the one folder that a chat model reads


@dataclass(frozen=True)
class FinishedRun:
    """What a release is made from."""

    models: dict[str, Path]  # by their folder's name in the release
    scorer: Path
    calibration: pd.DataFrame  # ids, fields, score, aligned, and the draft's labels
    # Ids, score, chances, the draft's labels and `references`, of all that taught no predictor.
    findings: pd.DataFrame | None
    evidence: pd.DataFrame  # of calibration's first few, in the shape that `Models.assess` gives
    fitted: pd.DataFrame  # ids and fields of all that any part has learned from
    tested: pd.DataFrame  # likewise, of the studies that neither taught nor calibrate
    trained_elsewhere: list[str]  # patients
    images: Path  # a study folder
    mostly_dicom: bool  # Then it was the scanner that evened the images' tones.


def freeze(run: FinishedRun, release: Release, machine: Machine) -> None:
    """Fill the release's folder, and check that it gives what the run did."""
    folder, fitted = release.folder, run.fitted
    folder.mkdir(parents=True)
    for name, source in run.models.items():
        _copy_model(source, folder / name)
    shutil.copyfile(run.scorer, folder / SCORER)

    calibration = run.calibration.assign(patient=patient_keys(run.calibration["patient_id"]))
    calibration["pixels"] = _images(run.images, calibration) if release.takes_images else None
    if release.takes_images:
        if fitted["patient_id"].nunique() < FEWEST_PATIENTS:
            fitted = pd.concat([fitted, run.tested], ignore_index=True)
        some = fitted.sample(min(len(fitted), MOST_IMAGES), random_state=0)
        gate = ImageGate.fit(pictures(_images(run.images, some)), some["patient_id"].to_numpy())
        gate.save(folder / GATE)
        equalised = are_equalised(map(tones, pictures(calibration["pixels"])))
        release = replace(release, equalised=equalised and not run.mostly_dicom)
    patients = pd.concat([fitted["patient_id"], pd.Series(run.trained_elsewhere, dtype="str")])
    seen = [
        *patient_marks(patients),
        *(patient_marks(fitted[CONTENT]) if release.takes_questions else ()),
        *study_marks(fitted["study_id"]),
        *filter(None, prompt_marks(fitted, release)),
        *(image_mark(one) for _, one in stream_images(run.images, fitted["study_id"])),
    ]
    write_parquet(pd.DataFrame({"mark": sorted(set(seen))}), folder / TRAINED)
    # Triage sends such a question to review, whoever asks it.
    calibration = calibration[~prompt_marks(calibration, release).isin(seen)]

    calibration = release.gated(calibration, calibration["pixels"])
    probed = calibration.merge(run.evidence, on="study_id")
    if run.findings is not None:
        probed = probed.merge(run.findings[["study_id", "chances"]], on="study_id")
    probes.save_probes(probed, release)
    models = Models(release, machine)
    models.check_signature()
    probes.check_probes(models)
    seal(release, calibration, "a finished run", _gated_findings(run, release, fitted))


def _gated_findings(
    run: FinishedRun, release: Release, fitted: pd.DataFrame
) -> pd.DataFrame | None:
    """Less all patients who taught a part, as test patients may have taught the image gate."""
    if run.findings is None:
        return None
    studies = run.findings[~run.findings["patient_id"].isin(fitted["patient_id"])]
    studies = studies.assign(patient=patient_keys(studies["patient_id"]))
    return release.gated(studies, _images(run.images, studies) if release.takes_images else [])


def _copy_model(source: Path, target: Path) -> None:
    files = [file for file in source.iterdir() if file.is_file() and file.name[0] != "."]
    if any(file.suffix == ".safetensors" for file in files):
        files = [file for file in files if file.suffix not in _OTHER_WEIGHTS]
    for file in [*files, *source.glob(f"{_TEMPLATES}/*.jinja")]:
        copy = target / file.relative_to(source)
        copy.parent.mkdir(exist_ok=True)
        shutil.copyfile(file, copy)


def _images(folder: Path, studies: pd.DataFrame) -> list[bytes]:
    found = dict(stream_images(folder, studies["study_id"]))
    return [found[study] for study in studies["study_id"]]
