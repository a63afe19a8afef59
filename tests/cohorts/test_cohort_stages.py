import datetime
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from calibrant import read_cohort
from calibrant.cohorts import ingest as ingestion
from calibrant.cohorts import store
from calibrant.cohorts.images import load_image
from calibrant.cohorts.store import open_images
from calibrant.io.artifacts import read_parquet, write_parquet
from calibrant.tasks import demo, holdout, ingest
from calibrant.tasks.settings.cohorts import DemoSettings, HoldoutSettings, IngestSettings

CUTOFF = datetime.date(2024, 6, 30)


def run(cohort, *tasks, additions=None, side=16, trained=None):
    for folder in ("ingest", "holdout"):
        shutil.rmtree(f"data/{folder}", ignore_errors=True)
    params = SimpleNamespace(
        demo=DemoSettings(patients=40, seed=0),
        ingest=IngestSettings(task="reports", cohort=cohort, image_size=side, additions=additions),
        answers=False,
        prompt_columns=[],
        holdout=HoldoutSettings(
            training_share=0.5,
            max_studies=None,
            cutoff=CUTOFF,
            trained_patients=trained,
            no_patient_seen=False,
        ),
    )
    for task in tasks or (ingest, holdout):
        task.run(params)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(store, "_STUDIES_PER_FILE", 16)
    monkeypatch.setattr(store, "_STUDIES_PER_GROUP", 4)


@pytest.fixture
def add_studies(write_image):
    manifest = Path("manifest.csv")
    manifest.write_text("image,patient,date,report\n")

    def add(numbers, date):
        rows = [
            f"{write_image(Path(f'{n}.png'), n)},{n % 70},{date},Clear{'.' * (1 + n // 70)}\n"
            for n in numbers
        ]
        manifest.write_text(manifest.read_text() + "".join(rows))

    return add


def test_studies_after_the_cutoff_retrain_nothing_and_alone_are_decoded(add_studies, monkeypatch):
    add_studies(range(100), "2024-01-01")
    run("manifest.csv")
    training, images = contents("data/holdout/training"), contents("data/ingest/images")
    rest = len(read_parquet(Path("data/holdout/rest.parquet")))
    decoded = []
    monkeypatch.setattr(
        ingestion, "load_image", lambda path, side: decoded.append(path) or load_image(path, side)
    )
    add_studies(range(100, 108), "2024-07-01")
    run("manifest.csv")
    assert sorted(Path(path).stem for path in decoded) == [str(n) for n in range(100, 108)]
    assert contents("data/holdout/training") == training
    assert len(read_parquet(Path("data/holdout/rest.parquet"))) > rest
    assert len(images) > 2 and len(images.items() - contents("data/ingest/images").items()) <= 1


def test_a_cut_off_image_is_counted_and_the_others_keep_their_pixels(add_studies):
    add_studies(range(30), "2024-01-01")
    Path("7.png").write_bytes(Path("7.png").read_bytes()[:80])
    run("manifest.csv")
    metrics = json.loads(Path("data/metrics/ingest.json").read_text())
    assert (metrics["studies"], metrics["left_out"]) == (29, {"damaged image": 1})
    assert read_parquet(Path("data/ingest/left_out.parquet"))["study_id"].tolist() == ["7.png"]
    for folder in (Path("data/ingest"), Path("data/holdout/training")):
        ids = read_parquet(folder / "studies.parquet")["study_id"].tolist()[::-1]
        with open_images(folder, ids) as images:
            np.testing.assert_array_equal(list(images), [load_image(name, 16) for name in ids])
    with pytest.raises(ValueError, match="lacks the images of 1"), open_images(folder, ["7.png"]):
        pass


def test_an_image_under_two_patients_is_kept_once_and_moves_nobody(add_studies):
    def sides():
        tables = ("data/holdout/training/studies.parquet", "data/holdout/rest.parquet")
        return [read_parquet(Path(table))["study_id"].tolist() for table in tables]

    add_studies(range(20), "2024-01-01")
    run("manifest.csv")
    before = sides()
    with Path("manifest.csv").open("a") as manifest:
        for n in range(20):  # in another format, so that only the pixels are the same
            Image.open(f"{n}.png").save(f"{n}.tif")
            manifest.write(f"{n}.tif,other{n},2024-01-02,Clear.\n")
    run("manifest.csv")
    metrics = json.loads(Path("data/metrics/ingest.json").read_text())
    assert sides() == before and metrics["left_out"] == {"same image as another patient's": 20}

    seen, *unseen = before[1]
    Path("trained.csv").write_text(f"patient\nother{Path(seen).stem}\n")
    run("manifest.csv", trained="trained.csv")
    assert sides() == [before[0], unseen]


def test_an_oversized_image_is_counted_under_the_limit(add_studies):
    add_studies(range(9), "2024-01-01")
    Image.new("1", (13_000, 13_000)).save("7.png")
    run("manifest.csv", ingest)
    metrics = json.loads(Path("data/metrics/ingest.json").read_text())
    assert metrics["left_out"] == {"image over the limit of 100,000,000 pixels": 1}


def test_additions_join_the_cohort_once(add_studies):
    add_studies(range(12), "2024-01-01")
    run("manifest.csv", ingest, side=32)
    shutil.move("data/ingest", "later")
    # Audited studies, and folders of the first release, don't say where their labels are from.
    table = Path("later/studies.parquet")
    write_parquet(read_parquet(table).drop(columns=["by_people", "labelled_section"]), table)
    rows = "".join(f"{n}.png,00{n + 5},2024-01-01,Edema.\n" for n in range(6))
    Path("manifest.csv").write_text("image,patient,date,report\n" + rows)
    run("manifest.csv", additions="later")
    studies = read_parquet(Path("data/ingest/studies.parquet")).set_index("study_id")
    assert studies["report"].value_counts().to_dict() == {"Edema.": 6, "Clear.": 6}
    assert not studies["by_people"].any() and set(studies["labelled_section"]) == {""}
    assert studies["patient_id"][["1.png", "6.png", "11.png"]].tolist() == ["006", "006", "11"]
    with open_images(Path("data/ingest"), ["11.png"]) as images:
        assert np.abs(images[0] - np.asarray(load_image("11.png", 16), float)).mean() < 2


def test_a_cohort_without_images_goes_through_until_images_are_needed():
    rows = "".join(f"{n},{n},2024-01-01,Clear.\n" for n in range(20))
    Path("reports.csv").write_text("study,patient,date,report\n" + rows)
    run("reports.csv", demo, ingest, holdout)
    assert [path.name for path in contents("data/demo")] == ["README.txt"]
    ids = read_parquet(Path("data/holdout/rest.parquet"))["study_id"]
    with (
        pytest.raises(ValueError, match=r"generate\.samples"),
        open_images(Path("data/ingest"), ids),
    ):
        pass


def test_the_demo_is_byte_identical_and_read_as_mimic():
    run("data/demo", demo, ingest, holdout)
    first = [contents(f"data/{name}") for name in ("demo", "ingest", "holdout", "metrics")]
    shutil.rmtree("data")
    run("data/demo", demo, ingest, holdout)
    assert [contents(f"data/{name}") for name in ("demo", "ingest", "holdout", "metrics")] == first
    studies = read_cohort("data/demo")
    assert studies["labelled"].all() and studies["patient_id"].duplicated().any()
    assert not studies["report"].str.contains("___|:").any()
    assert set(read_parquet(Path("data/ingest/studies.parquet"))["labelled_section"]) == {""}
