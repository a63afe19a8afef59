"""One small workspace with a finished run and a release, which each test gets a copy of."""

import datetime
import json
import os
import shutil
from contextlib import chdir
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pydicom
import pytest

from calibrant.cli import main
from calibrant.cohorts.demo import phantom, wording
from calibrant.cohorts.demo.population import Population, visits
from calibrant.io.tables.read import read_table
from calibrant.live.intake import inbox

from .nights import audit, nights  # noqa: F401 (fixtures)

STAGES = [
    *("demo", "ingest", "holdout", "finetune", "labeler", "generate", "label", "nli"),
    *("embed", "features", "judge", "split", "fit", "select"),
]
SMALL = {
    "compute.precision": "float32",
    "demo.patients": 700,
    "ingest.image_size": 32,
    "holdout.training_share": 0.4,
    "finetune.encoder": {"width": 32, "layers": 1, "heads": 2, "patch_size": 8},
    "finetune.decoder": {"width": 32, "layers": 1, "heads": 2, "vocabulary": 500},
    "finetune.epochs": 12,
    "finetune.learning_rate": 0.01,
    "embed.encoder": None,
    "generate.n_samples": 3,
    "generate.temperature": 1.0,
    "generate.top_k": 50,
    "generate.max_tokens": 24,
    "labeler.epochs": 6,
    "nli.model": "nli",
    "split": {"test": 0.05, "tuning": 0.0, "training": 0.35},
    "fit.learn_from": 0,
}


def save_nli_model(folder):
    import torch
    import transformers

    folder.mkdir()
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "no", "left", "right", "effusion", "."]
    (folder / "vocab.txt").write_text("\n".join(words))
    config = transformers.BertConfig(
        vocab_size=len(words),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        initializer_range=0.5,
        id2label=dict(enumerate(["entailment", "neutral", "contradiction"])),
    )
    torch.manual_seed(0)
    transformers.BertForSequenceClassification(config).save_pretrained(folder)


def run_stages(stages, changes):
    """In this process, which has torch loaded; then tell DVC that they have run."""
    from calibrant.tasks.identity import write_identities
    from calibrant.workspace.dvc import open_repo
    from calibrant.workspace.params import change_params

    params = change_params(changes)
    write_identities(params)
    for name in stages:
        shutil.rmtree(Path("data", name), ignore_errors=True)
        import_module(f"calibrant.tasks.{name}").run(params)
    with open_repo() as repo:
        for name in stages:
            stage = repo.stage.get_target(name)
            stage.save()
            stage.commit(relink=False)
            stage.dump(update_pipeline=False)


def run_and_release(parent):
    folder = parent / "workspace"
    with chdir(parent):
        assert main(["init", str(folder)]) == 0
        os.chdir(folder)
        save_nli_model(folder / "nli")
        run_stages(STAGES[:-1], SMALL)
        # An alpha at which some drafts pass, and some don't.
        error = 1 - json.loads(Path("data/metrics/fit.json").read_text())["aligned"]
        run_stages(["select"], {"select.alpha": round(0.85 * error, 2)})
        assert main(["release"]) == 0


@pytest.fixture(scope="session")
def released(once):
    return once("released-workspace", run_and_release) / "workspace"


@pytest.fixture
def workspace(released, tmp_path, monkeypatch):
    folder = tmp_path / "workspace"
    shutil.copytree(released, folder, symlinks=True, ignore=shutil.ignore_patterns("files"))
    for name in (".dvc/cache/files", "data/demo/files"):
        shutil.copytree(released / name, folder / name, copy_function=os.link)
    monkeypatch.chdir(folder)
    monkeypatch.setattr(inbox, "SETTLE_SECONDS", 0)
    monkeypatch.delenv("CALIBRANT_DEBUG", raising=False)
    return folder


@pytest.fixture
def calibrant(capfd):
    """Run a command, and return all that it printed."""

    def run(*arguments, status=0):
        capfd.readouterr()
        code = main([str(argument) for argument in arguments])
        printed = "".join(capfd.readouterr())
        assert code == status, printed
        return printed

    return run


@pytest.fixture
def rerun():
    def run(first, changes, last="select", skip=()):
        stages = STAGES[STAGES.index(first) : STAGES.index(last) + 1]
        run_stages([name for name in stages if name not in skip], changes)

    return run


@pytest.fixture(scope="session")
def clinic():
    """Generated studies of patients whom the workspace has never seen, and files of them."""

    def studies(count, seed=1, scanner=None, start=datetime.date(2026, 1, 1), **population):
        rows = []
        for visit in visits(Population(count, seed, start=start, days=28, **population)):
            findings, impression, _ = wording.compose(visit)
            picture = phantom.frontal(visit, scanner or phantom.Scanner())
            ids = str(visit.study_id), str(visit.patient_id), visit.date.isoformat()
            rows.append((*ids, f"{findings} {impression}", picture))
        return pd.DataFrame(
            rows[:count], columns=["study_id", "patient_id", "date", "report", "picture"]
        )

    def manifest(studies, folder, name="manifest.csv"):
        folder.mkdir(exist_ok=True)
        table = studies.drop(columns=["picture", "report"]).assign(
            image=studies["study_id"] + ".png"
        )
        for picture, file in zip(studies["picture"], table["image"], strict=True):
            picture.save(folder / file, compress_level=0)
        table.to_csv(folder / name, index=False)
        return folder / name

    def dicom(path, picture, uid, patient="new", view="PA", **tags):
        dataset = pydicom.Dataset()
        dataset.SOPClassUID = pydicom.uid.DigitalXRayImageStorageForPresentation
        dataset.SOPInstanceUID = pydicom.uid.generate_uid()
        dataset.update({"StudyInstanceUID": uid, "PatientID": patient, "ViewPosition": view} | tags)
        dataset.set_pixel_data(np.asarray(picture, np.uint16) * 16, "MONOCHROME2", 12)
        path.parent.mkdir(parents=True, exist_ok=True)
        dataset.save_as(path, enforce_file_format=True)
        return path

    return SimpleNamespace(studies=studies, manifest=manifest, dicom=dicom)


@pytest.fixture
def decisions():
    """Every row of every table that triage has written in this workspace."""

    def read():
        tables = sorted(Path("data/ledger").glob("[0-9]*/*/decisions.csv"))
        return pd.concat(map(read_table, tables)).set_index("study_id")

    return read
