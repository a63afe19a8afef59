"""A prompt's columns, and a frozen encoder's view of the images, for cohorts of X-rays."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from calibrant.cohorts.read import index_cohort
from calibrant.cohorts.reports.sections import read_indication, read_sections
from calibrant.errors import InputError
from calibrant.io.artifacts import read_parquet
from calibrant.tasks import embed, outputs
from calibrant.tasks.settings.file import load_params
from calibrant.workspace import templates
from calibrant.workspace.params import change_params


@pytest.fixture
def manifest(tmp_path, monkeypatch, write_image):
    monkeypatch.chdir(tmp_path)
    n = np.arange(40)
    table = pd.DataFrame({"study": n, "patient": n, "image": [f"{at}.png" for at in n]})
    table["report"] = [f"FINDINGS: Heart normal. IMPRESSION: A nodule of {at} mm." for at in n]
    table["Reason"] = [f"Cough for {at} days." if at % 4 else "" for at in n]
    table["Edema"] = n % 2
    for at, name in enumerate(table["image"]):
        write_image(tmp_path / name, at)
    table.to_csv("manifest.csv", index=False)
    templates.install("demo")
    change_params({"ingest.cohort": "manifest.csv", "holdout.no_patient_seen": True})
    return table


def run(*stages):
    for stage in stages:
        import_module(f"calibrant.tasks.{stage}").run(load_params())


def test_a_prompts_column_is_stored_and_changes_nothing_that_trains(manifest):
    run("ingest", "holdout")
    training = Path("data/holdout/training/studies.parquet")
    before = training.read_bytes()
    change_params({"generate.model": {"kind": "chat", "weights": "m", "prompt": "{image}{reason}"}})
    run("ingest", "holdout")
    rest = read_parquet(Path("data/holdout/rest.parquet"))
    assert list(rest.filter(like="field:")) == ["field:reason"]
    assert rest["field:reason"].tolist() == manifest["Reason"][rest["study_id"].map(int)].tolist()
    assert training.read_bytes() == before


def test_a_column_that_copies_the_report_or_a_label_is_refused(manifest):
    copies = {
        "whole": "Dear colleague. " + manifest["report"].str.replace(r"[A-Z]+: ", "", regex=True),
        "raw": manifest["report"],
        "part": manifest["report"].str.partition("IMPRESSION: ")[2].str.upper(),
        "wet": manifest["Edema"],
    }
    prior = np.roll(manifest["report"], 1)
    manifest.assign(**copies, prior_report=prior).to_csv("manifest.csv", index=False)
    for name in copies:
        with pytest.raises(InputError, match="copies the reference"):
            index_cohort(["manifest.csv"], columns=[name])
    assert "field:prior_report" in index_cohort(["manifest.csv"], columns=["prior_report"]).studies


@pytest.mark.parametrize(
    ("report", "indication"),
    [
        ("FINAL REPORT\n INDICATION: Cough and\n fever.\n\n FINDINGS: Clear.", "Cough and fever."),
        ("INDICATION: Fever.\n\nNew right effusion.", "Fever."),
        ("FINDINGS: Clear.\nHISTORY: Called about the nodule.", ""),
        ("Lungs are clear.", ""),
    ],
)
def test_the_indication_holds_no_finding(report, indication):
    assert read_indication(report, read_sections(report).reference) == indication


def test_mimic_offers_its_indication_and_nothing_else(tmp_path, write_mimic):
    write_mimic({0: ("HISTORY: Cough.\nFINDINGS: Clear.", [("PA", "", True)])}, tmp_path)
    studies = index_cohort([tmp_path], columns=["indication"]).studies
    assert studies["field:indication"].tolist() == ["Cough."]
    with pytest.raises(InputError, match=r"has only \{indication\}"):
        index_cohort([tmp_path], columns=["age"])


def test_open_i_offers_its_indication(shared):
    studies = index_cohort([shared / "openi/NLMCXR_reports.tgz"], columns=["indication"]).studies
    assert (studies["field:indication"] != "").mean() > 0.95
    assert studies["field:indication"].str.contains("pain").mean() > 0.2


def test_a_table_of_samples_gets_an_image_score_from_a_frozen_encoder(manifest, monkeypatch):
    import torch
    from transformers import ViTConfig, ViTModel

    from calibrant.cohorts.store import open_images
    from calibrant.models.image_encoder import ImageEncoder

    torch.manual_seed(0)
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    ViTModel(ViTConfig(**shape, num_hidden_layers=1, image_size=32)).save_pretrained("encoder")
    samples = pd.concat([manifest[["study"]][:3:-1].assign(text="Clear.")] * 2)
    samples.to_csv("own.csv", index=False)
    own = {"generate.samples": "own.csv", "embed.encoder": "encoder"}
    change_params(own | {"compute.precision": "float32"})
    monkeypatch.setattr(embed, "FEWEST_STUDIES", 10)
    run("ingest", "holdout", "generate", "embed")

    ids = read_parquet(outputs.SAMPLES)["study_id"].drop_duplicates()[::-1]
    encoder = ImageEncoder(Path("encoder"), 64, "cpu", "float32")
    with open_images(Path("data/ingest"), ids) as images:
        alone = np.stack([encoder.encode([image]).ravel() for image in images])
    assert alone.std(axis=0).max() > 1e-3
    assert outputs.read_embeddings(ids) == pytest.approx(alone, abs=1e-5)
    assert outputs.read_image_score(embed.CHEST).seen(alone).shape == (len(ids), 14)
