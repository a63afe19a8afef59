"""The finetune and generate stages, on a small generated data/ folder."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import calibrant
from calibrant.cohorts.store import write_images
from calibrant.conditions import CONDITIONS
from calibrant.io.artifacts import read_parquet, write_parquet
from calibrant.models.vit_gpt2.generator import ReportGenerator
from calibrant.tasks import embed, finetune, generate, networks, nli
from calibrant.tasks.settings import Params

DEMO = Path(calibrant.__file__).parent / "templates/demo.yaml"
IDS = [f"s{row:03}" for row in range(96)]
OUT = Path("data/generate")


def settings(finetune=(), generate=(), ray=None):
    values = yaml.safe_load(DEMO.read_text())
    values["compute"].update(device="cpu", precision="float32", ray=ray)
    values["finetune"].update(finetune, epochs=2)
    values["generate"].update(temperature=1.0, top_k=50, n_samples=3, max_tokens=12)
    values["generate"].update(generate)
    values["embed"].update(encoder=None)
    values["holdout"].update(no_patient_seen=True)
    return Params(**values)


def hold_out(rows, report="unread"):
    rest = pd.DataFrame({"study_id": [IDS[row] for row in rows], "report": report})
    write_parquet(rest, Path("data/holdout/rest.parquet"))


def outputs():
    return {path.name: path.read_bytes() for path in OUT.iterdir()}


@pytest.fixture(autouse=True)
def workspace(spots, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pixels = [(study, image.tobytes()) for study, image in zip(IDS, spots.images, strict=True)]
    studies = pd.DataFrame({"study_id": IDS, "patient_id": spots.patients, "report": spots.reports})
    write_images(Path("data/ingest"), pixels)
    write_images(finetune.TRAINING, pixels[:60])
    write_parquet(studies[:60], finetune.TRAINING / "studies.parquet")
    hold_out(range(60, 90))


@pytest.fixture
def sampled(network, monkeypatch):
    """With a generator in place and shards of 8: the size of each shard that gets sampled."""
    network.save(finetune.FOLDER)
    monkeypatch.setattr(networks, "_STUDIES_IN_A_SHARD", 8)
    original, sizes = ReportGenerator.generate, []

    def counted(self, images, sampling):
        sizes.append(len(images))
        if sizes == ["stop", 8, 8, 8]:
            raise KeyboardInterrupt
        return original(self, images, sampling)

    monkeypatch.setattr(ReportGenerator, "generate", counted)
    return sizes


def test_the_stages_give_what_the_library_gives(spots):
    params = settings()
    hold_out([70, 61, 95])
    finetune.run(params)
    generate.run(params)
    samples = read_parquet(OUT / "samples.parquet")
    generator = ReportGenerator.from_pretrained(finetune.FOLDER, "cpu", "float32")
    expected = generator.sample(spots.images[[70, 61, 95]], 3, 12, params.seed)
    assert samples.groupby("study_id", sort=False)["text"].agg(list).tolist() == expected
    assert samples["sample"].tolist() == [0, 1, 2] * 3
    assert (samples["log_likelihood"] < 0).all()
    assert (samples["finished"] | (samples["n_tokens"] == 12)).all()
    assert read_parquet(OUT / "embeddings.parquet")["study_id"].tolist() == ["s070", "s061", "s095"]


def test_training_images_are_embedded_as_held_out_ones_are(sampled, monkeypatch):
    monkeypatch.setattr(embed, "FEWEST_STUDIES", 10)
    training = read_parquet(finetune.TRAINING / "studies.parquet")
    labels = dict.fromkeys(CONDITIONS, np.int8(training.index % 2))
    training = training.assign(labelled=training.index < 20, **labels)
    write_parquet(training, finetune.TRAINING / "studies.parquet")
    hold_out(range(20))
    for stage in (embed, generate):
        stage.run(settings())
    own, held_out = (read_parquet(f / "embeddings.parquet") for f in (embed.FOLDER, OUT))
    assert own["study_id"].tolist() == IDS[:20]
    assert np.allclose(np.stack(own["embedding"]), np.stack(held_out["embedding"]), atol=1e-5)


def test_networks_that_no_feature_uses_do_not_run(sampled):
    training = {"study_id": IDS * 9, "patient_id": IDS * 9, "labelled": True}
    labels = dict.fromkeys(CONDITIONS, np.int8(0))
    write_parquet(pd.DataFrame(training | labels), embed.TRAINING / "studies.parquet")
    params = settings()
    params = params.model_copy(
        update={"fit": params.fit.model_copy(update={"features": ["labels"]})}
    )
    for stage in (embed, nli):
        stage.run(params)
    written = [*Path("data/embed").iterdir(), *Path("data/nli").iterdir()]
    assert [path.name for path in written] == ["skipped.json"] * 2


def test_the_reference_has_no_effect(sampled):
    generate.run(settings())
    before = outputs()
    shutil.rmtree("data/.store")
    hold_out(range(60, 90), report="Large pneumothorax.")
    generate.run(settings())
    assert sampled == [8, 8, 8, 6] * 2
    assert outputs() == before


def test_a_stopped_run_resumes_from_its_last_shard(sampled):
    generate.run(settings())
    unbroken = outputs()
    shutil.rmtree("data/.store")
    sampled[:] = ["stop"]
    with pytest.raises(KeyboardInterrupt):
        generate.run(settings())
    sampled.clear()
    generate.run(settings())
    assert sampled == [8, 6]
    assert outputs() == unbroken


def test_only_new_studies_are_sampled_unless_the_sampling_changes(sampled, make_network):
    generate.run(settings())
    before = read_parquet(OUT / "samples.parquet")
    hold_out(range(60, 92))
    generate.run(settings())
    assert sum(sampled) == 32
    pd.testing.assert_frame_equal(read_parquet(OUT / "samples.parquet")[:90], before)
    generate.run(settings(generate={"top_k": 5}))
    assert sum(sampled) == 64
    make_network(initializer_range=0.2).save(finetune.FOLDER)
    generate.run(settings())
    assert sum(sampled) == 96


@pytest.mark.slow
def test_ray_workers_write_the_same_bytes(sampled, tmp_path, monkeypatch):
    pytest.importorskip("ray")
    monkeypatch.setenv("HOME", str(tmp_path))  # where Ray keeps its token
    monkeypatch.setenv("RAY_AUTH_TOKEN", "test-" + "0" * 32)
    generate.run(settings())
    local = outputs()
    shutil.rmtree("data/.store")
    sampled.clear()
    generate.run(settings(ray="local"))
    assert not sampled
    assert outputs() == local


def test_a_team_s_own_generator_is_taken_without_its_pickles(network, generator, pictures):
    network.save(Path("own"))
    Path("own/training_args.bin").write_bytes(b"a pickle")
    finetune.run(settings(finetune={"generator": "own"}))
    assert not list(finetune.FOLDER.glob("*.bin"))
    adopted = ReportGenerator.from_pretrained(finetune.FOLDER, "cpu", "float32")
    assert adopted.sample(pictures, 2, 9) == generator.sample(pictures, 2, 9)


def test_the_log_tells_of_cut_reports_and_enlarged_images(pretrained, spots, caplog):
    small = zip(IDS, (image[:8, :8].tobytes() for image in spots.images), strict=True)
    write_images(finetune.TRAINING, small)
    halves = {"encoder": pretrained.encoder, "decoder": pretrained.decoder}
    finetune.run(settings(finetune=halves | {"max_tokens": 8}))
    long = sum("nodule" in report for report in spots.reports[:60])
    assert f"{long} training reports were cut" in caplog.text
    assert "set ingest.image_size to 16" in caplog.text


def test_a_team_s_own_samples_need_no_torch():
    Path("own.csv").write_text("study,text\ns060,Clear.\ns060,Edema.\ns000,Seen.\ns000,Seen.\n")
    program = """
import sys
from calibrant.tasks import finetune, generate, settings
params = settings.Params.model_validate_json(sys.argv[1])
finetune.run(params), generate.run(params)
assert "torch" not in sys.modules
"""
    params = settings(generate={"samples": "own.csv"}).model_dump_json(by_alias=True)
    subprocess.run([sys.executable, "-c", program, params], check=True)
    assert read_parquet(OUT / "samples.parquet")["text"].tolist() == ["Clear.", "Edema."]
