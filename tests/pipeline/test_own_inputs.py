"""A cohort that grows, and another generator's samples, through the whole flow."""

import re

import pandas as pd
import pytest
from PIL import Image, ImageOps

from calibrant.io.artifacts import read_parquet

from .test_nothing_leaks import assert_no_leak


@pytest.mark.slow
def test_studies_after_the_cut_off_retrain_nothing_and_only_they_are_computed(
    finished, manifest, tmp_path
):
    studies = pd.read_csv(manifest, dtype=str)
    studies["image"] = [manifest.parent / name for name in studies["image"]]
    later = studies[:10].assign(study_id=studies["study_id"][:10] + "b", date="2100-02-01")
    later["image"] = [tmp_path / f"{number}.jpg" for number in range(10)]
    for old, new in zip(studies["image"], later["image"], strict=False):
        ImageOps.mirror(Image.open(old)).save(new)
    pd.concat([studies, later]).to_csv(tmp_path / "grown.csv", index=False)
    before = len(read_parquet(finished / "data/holdout/rest.parquet"))

    finished.calibrant("init", ".", "--cohort", tmp_path / "grown.csv")
    outcome = finished.run("reports", settings={"holdout.cutoff": "2100-01-31"})

    added = len(read_parquet(finished / "data/holdout/rest.parquet")) - before
    assert 0 < added < 10
    assert {"finetune", "labeler"} <= outcome.stages("Cached")
    assert re.search(r"^ingest: .* 10 to compute", outcome.text, re.MULTILINE)
    assert re.search(rf"^generate: .* {added} to compute", outcome.text, re.MULTILINE)
    assert finished.is_up_to_date()


@pytest.mark.slow
def test_another_generators_samples_skip_fine_tuning(finished, manifest, tmp_path):
    studies = pd.read_csv(manifest, dtype=str)
    drawn = [studies["report"].sample(frac=1, random_state=seed).to_numpy() for seed in (0, 1)]
    samples = [pd.DataFrame({"study": studies["study_id"], "text": texts}) for texts in drawn]
    pd.concat(samples).to_csv(tmp_path / "samples.csv", index=False)
    seen = read_parquet(finished / "data/holdout/rest.parquet")[["patient_id"]][:5]
    seen.to_csv(tmp_path / "trained.csv", index=False)

    own = {"generate.samples": "../samples.csv", "holdout.trained_patients": "../trained.csv"}
    assert "test drafts passed" in finished.run("reports", settings=own).text

    assert not list((finished / "data/finetune").glob("*.safetensors"))
    scored = read_parquet(finished / "data/split/splits.parquet")
    assert not scored["patient_id"].isin(seen["patient_id"]).any()
    drafts = read_parquet(finished / "data/select/decisions.parquet")["draft"]
    assert drafts.isin(studies["report"]).all()
    assert_no_leak(finished)
