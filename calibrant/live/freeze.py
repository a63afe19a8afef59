"""Make a release of a finished run."""

import json
import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from calibrant.alignment.stored import by_study, read_embeddings
from calibrant.cohorts.patients import patient_keys
from calibrant.cohorts.store import stream_images
from calibrant.conditions import CONDITIONS
from calibrant.errors import InputError
from calibrant.io.artifacts import read_parquet, write_parquet
from calibrant.live import probes
from calibrant.live import trained as marks
from calibrant.live.image_gate import MOST_IMAGES, ImageGate, are_equalised, tones
from calibrant.live.release import (
    GATE,
    GENERATOR,
    LABELER,
    NLI,
    SAMPLE_COLUMNS,
    SCORER,
    TRAINED,
    Machine,
    Release,
    Settings,
    seal,
)
from calibrant.live.scoring import Models, bar_unfamiliar, pictures

_OTHER_WEIGHTS = (".bin", ".h5", ".msgpack", ".onnx", ".ot")


def freeze(
    data: Path,
    nli: Path | None,
    trained_elsewhere: Iterable[str],
    settings: Settings,
    machine: Machine,
    folder: Path,
) -> None:
    """Fill `folder` from the stages' outputs in `data`, and check it against their scores."""
    studies = read_parquet(data / "fit/scores.parquet")
    calibration = studies[studies["split"] == "calibration"].reset_index(drop=True)
    if calibration.empty:
        raise InputError("no study is in the calibration split: see the split settings.")
    fitted = pd.concat(
        [
            read_parquet(data / "holdout/training/studies.parquet", ["study_id", "patient_id"]),
            studies.loc[studies["split"].isin(["tuning", "training"]), ["study_id", "patient_id"]],
        ]
    )
    folder.mkdir(parents=True)
    _copy_model(data / "labeler", folder / LABELER)
    if nli:
        _copy_model(nli, folder / NLI)
    shutil.copyfile(data / "fit/scorer.json", folder / SCORER)
    release = Release(folder, settings)
    calibration["strangeness"] = 0.0
    if settings.sampling:
        _copy_model(data / "finetune", folder / GENERATOR)
        _fit_gate(data / "ingest", fitted).save(folder / GATE)
        images = _images(data / "ingest", calibration)
        calibration["strangeness"] = release.gate.strangeness(pictures(images))
        equalised = are_equalised(map(tones, pictures(images)))
        release = replace(release, equalised=equalised and not _is_dicom(data))
    patients = pd.concat([fitted["patient_id"], pd.Series(list(trained_elsewhere), dtype="str")])
    seen = [
        *marks.patient_marks(patients),
        *marks.study_marks(fitted["study_id"]),
        *(marks.image_mark(one) for _, one in stream_images(data / "ingest", fitted["study_id"])),
    ]
    write_parquet(pd.DataFrame({"mark": sorted(set(seen))}), folder / TRAINED)

    calibration = bar_unfamiliar(calibration)
    labels = by_study(data / "features/features.parquet", calibration["study_id"], *CONDITIONS)
    calibration["stratum"] = settings.strata(labels.to_numpy())
    calibration["patient"] = patient_keys(calibration["patient_id"])
    chosen = calibration[calibration["familiar"]].head(probes.COUNT).reset_index(drop=True)
    probes.save_probes(_as_computed(data, chosen, release), release)
    probes.check_probes(Models(release, machine))
    seal(release, calibration, "a finished run")


def describe_samples(data: Path) -> dict[str, Any]:
    """The settings that a team's own table of samples implies."""
    samples = read_parquet(data / "generate/samples.parquet", ["sample", "log_likelihood"])
    return {
        "n_samples": int(samples["sample"].max()) + 1,
        "has_likelihoods": bool(samples["log_likelihood"].notna().any()),
    }


def _copy_model(source: Path, target: Path) -> None:
    files = [file for file in source.iterdir() if file.is_file() and file.name[0] != "."]
    if any(file.suffix == ".safetensors" for file in files):
        files = [file for file in files if file.suffix not in _OTHER_WEIGHTS]
    target.mkdir()
    for file in files:
        shutil.copyfile(file, target / file.name)


def _fit_gate(ingested: Path, fitted: pd.DataFrame) -> ImageGate:
    some = fitted.sample(min(len(fitted), MOST_IMAGES), random_state=0)
    return ImageGate.fit(pictures(_images(ingested, some)), some["patient_id"].to_numpy())


def _is_dicom(data: Path) -> bool:
    """Whether most were read from DICOM: then it was the scanner that evened their tones."""
    return bool(json.loads((data / "metrics/ingest.json").read_bytes())["mostly_dicom"])


def _images(ingested: Path, studies: pd.DataFrame) -> list[bytes]:
    found = dict(stream_images(ingested, studies["study_id"]))
    return [found[study] for study in studies["study_id"]]


def _as_computed(data: Path, studies: pd.DataFrame, release: Release) -> pd.DataFrame:
    """What each stage made of these studies, in the shape that `Models.assess` gives."""
    ids = studies["study_id"]

    def rows(name: str) -> pd.DataFrame:
        table = pq.read_table(data / name, filters=[("study_id", "in", ids.tolist())])
        return table.to_pandas().set_index("study_id").loc[ids]

    samples = rows("generate/samples.parquet")[["text", "log_likelihood", "n_tokens", "finished"]]
    columns: dict[str, Any] = {
        name: list(np.array(values.tolist()).reshape(len(ids), -1).tolist())
        for name, (_, values) in zip(SAMPLE_COLUMNS, samples.items(), strict=True)
    }
    labels = rows("label/samples.parquet")[list(CONDITIONS)].to_numpy()
    columns["labels"] = list(labels.reshape(len(ids), -1))
    columns |= {"logits": None, "pixels": None, "embedding": None}
    if release.has_nli:
        columns["logits"] = rows("nli/logits.parquet")["logits"].tolist()
    if release.settings.sampling:
        columns["pixels"] = _images(data / "ingest", studies)
        columns["embedding"] = list(read_embeddings(data / "generate/embeddings.parquet", ids))
    return studies.assign(**columns)
