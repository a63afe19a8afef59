"""The image gate, the image score and a prompt's columns, for generators other than ViT-GPT2."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image

from calibrant.alignment.selector import Decision
from calibrant.io.artifacts import read_parquet
from calibrant.live.intake import inbox
from calibrant.live.reasons import Reason
from calibrant.models.image_encoder import ImageEncoder
from calibrant.workspace import live, releases
from calibrant.workspace.versions import Versions

from ..generator.endpoint_server import Server


@pytest.fixture
def encoder(tmp_path):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.ViTConfig(**sizes, intermediate_size=16, image_size=32, patch_size=8)
    torch.manual_seed(0)
    transformers.ViTModel(config).save_pretrained(tmp_path / "encoder")
    return {"embed.encoder": str(tmp_path / "encoder"), "holdout.no_patient_seen": True}


def test_a_table_of_samples_comes_with_its_images(
    workspace, encoder, calibrant, rerun, clinic, decisions, tmp_path, monkeypatch
):
    own = read_parquet(Path("data/generate/samples.parquet"))[["study_id", "text"]]
    own.to_csv("own.csv", index=False)
    rerun("holdout", encoder | {"generate.samples": "own.csv"}, skip=["labeler"])
    calibrant("release", "--promote")
    shutil.rmtree(tmp_path / "encoder")

    studies = clinic.studies(40).assign(study_id=[f"n{at}" for at in range(40)], view="PA")
    studies["patient_id"] = "of " + studies["study_id"]
    noise = np.random.default_rng(0).integers(256, size=(64, 64), dtype=np.uint8)
    studies.loc[0, "picture"], studies.loc[1, "view"] = Image.fromarray(noise), "LL"
    listed = pd.read_csv(clinic.manifest(studies, tmp_path / "in", "new.csv"), dtype=str)
    trained = read_parquet(Path("data/holdout/training/studies.parquet"))["patient_id"][0]
    clinic.dicom(tmp_path / "in/a.dcm", studies["picture"][2], "1.1", patient=trained)
    clinic.dicom(tmp_path / "in/b.dcm", studies["picture"][3], "1.2", BodyPartExamined="KNEE")
    listed.loc[2:5, "image"] = ["a.dcm", "b.dcm", "", "late.png"]
    listed.loc[2, "patient_id"] = ""
    table = listed.loc[listed.index.repeat(3)].assign(text=own["text"][:120].tolist())

    table.drop(columns="image").to_csv(tmp_path / "in/new.csv", index=False)
    assert "needs a column `image`" in calibrant("triage", tmp_path / "in", status=1)
    table.to_csv(tmp_path / "in/new.csv", index=False)
    assert "1 are not whole yet" in calibrant("triage", tmp_path / "in")
    monkeypatch.setattr(inbox, "PATIENCE_SECONDS", 0)
    calibrant("triage", tmp_path / "in")
    decided = decisions().loc[studies["study_id"]]
    assert decided["reason"][:6].tolist() == [
        *(Reason.UNFAMILIAR, Reason.NO_FRONTAL, Decision.TRAINED, Reason.NOT_CHEST),
        *(Reason.NO_IMAGE, Reason.MISSING),
    ]
    assert (decided["score"][6:] != "").mean() > 0.8

    studies.drop(columns=["picture", "patient_id"]).to_csv(tmp_path / "reports.csv")
    assert "40 new reports" in calibrant("audit", tmp_path / "reports.csv")
    assert "recalibrated" in calibrant("release", "--recalibrate", "2026-01-01")
    encode = ImageEncoder.encode
    monkeypatch.setattr(ImageEncoder, "encode", lambda *arguments: 2 * encode(*arguments))
    assert "the image encoder does not give" in calibrant("release", "--promote", 2, status=1)


@pytest.mark.slow
def test_a_prompt_takes_its_columns_from_the_manifest(
    workspace, released, encoder, calibrant, rerun, clinic, decisions, tmp_path, monkeypatch
):
    # This cohort has no labels to train another on.
    monkeypatch.setattr(
        "calibrant.tasks.labeler.run",
        lambda _: shutil.copytree(released / "data/labeler", "data/labeler"),
    )
    cohort = clinic.studies(250, seed=5).assign(sex="F", indication=["cough", ""] * 125)
    manifest = clinic.manifest(cohort.assign(reference=cohort["report"]), tmp_path / "cohort")
    with Server() as server:
        model = {"kind": "endpoint", "url": server.url, "model": "m"}
        changes = {
            "ingest.cohort": str(manifest),
            "generate.model": model | {"prompt": "{image} {sex}: {indication}."},
            "generate.n_samples": 2,
        }
        rerun("demo", encoder | changes)
        calibrant("release", "--promote")
        assert releases.obtain_live(Versions()).has_encoder

        new = clinic.studies(8).assign(sex=["", *"MMMMMMM"], indication=["", "", *["<b>"] * 6])
        folder = clinic.manifest(new.drop(columns="sex"), tmp_path / "in").parent
        assert "names {sex}" in calibrant("triage", folder, status=1)
        clinic.manifest(new.assign(indication=new["report"], reference=new["report"]), folder)
        assert "copies the reference" in calibrant("triage", folder, status=1)
        (folder / "manifest.csv").unlink()
        assert "image, sex, indication" in calibrant("triage", folder, status=1)
        clinic.manifest(new[:-1], folder)
        server.requests.clear()
        assert "1 are not whole yet" in calibrant("triage", folder)

    decided = decisions().loc[new["study_id"][:-1]]
    assert (decided["reason"] == Reason.EMPTY_FIELD).tolist() == [True] + [False] * 6
    asked = json.dumps([body["messages"] for body in server.requests])
    assert " M: ." in asked and " M: <b>." in asked and '" : ."' not in asked
    assert "</b> &lt;b&gt;" in (live.LEDGER.latest("triage") / "decisions.html").read_text("utf-8")
    new.drop(columns="picture").to_csv(tmp_path / "reports.csv")
    calibrant("audit", tmp_path / "reports.csv", "--join")
    assert set(read_parquet(live.AUDITED / "studies.parquet")["field:sex"]) == {"M"}
