"""`ReportGenerator` as users meet it: its randomness, its batches, folders and bad input."""

import copy
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

import calibrant
from calibrant.models.batching import BatchLimit
from calibrant.models.sampling.settings import Sampling
from calibrant.models.vit_gpt2 import sampler
from calibrant.models.vit_gpt2.generator import ReportGenerator
from calibrant.models.vit_gpt2.preprocessing import Preprocessing


@pytest.fixture
def folder(network, tmp_path):
    """As someone would save it who has never heard of calibrant."""
    network.model.save_pretrained(tmp_path)
    network.tokenizer.save_pretrained(tmp_path)
    return tmp_path


def test_a_plain_hugging_face_folder_gives_the_same_reports(folder, generator, pictures):
    loaded = calibrant.ReportGenerator.from_pretrained(folder, "cpu", "float32")
    reports = loaded.sample(pictures[:2])
    assert reports == generator.sample(pictures[:2])
    assert [len(set(texts)) for texts in reports] == [10, 10]


def test_a_rotation_tag_and_a_bare_array_give_the_upright_picture(generator, pictures, tmp_path):
    grey, exif = np.array(pictures[0].convert("L")), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(grey)).save(tmp_path / "turned.png", exif=exif)
    expected = generator.sample([grey], 2, 12)
    for same in (Image.open(tmp_path / "turned.png"), grey, np.dstack([grey] * 3), grey[None]):
        assert generator.sample(same, 2, 12) == expected


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_study_gets_the_same_reports_in_any_batch(generator, pictures, temperature):
    def sample(images):
        return generator.sample(images, 3, 40, temperature=temperature)

    together = sample(pictures)
    assert [sample(picture)[0] for picture in pictures] == together
    assert sample(pictures[::-1]) == together[::-1]
    generator.batch_limit = BatchLimit(6)
    assert sample(iter(pictures)) == together


def test_threads_can_share_a_generator(generator, pictures):
    expected = generator.sample(pictures, 2, 30)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda one: generator.sample(one, 2, 30)[0], pictures)) == expected


def test_logits_in_pieces_change_nothing(network, generator, pictures, monkeypatch):
    monkeypatch.setitem(sampler.LOGITS_AT_ONCE, "cpu", 4 * len(network.tokenizer))
    pieced = ReportGenerator(copy.deepcopy(network), "cpu", "float32")
    assert pieced.sample(pictures, 3, 20) == generator.sample(pictures, 3, 20)


def test_more_samples_or_tokens_only_add_to_the_draws(generator, pictures):
    [few] = generator.generate(pictures[0], Sampling(2, 5))
    [many] = generator.generate(pictures[0], Sampling(6, 30))
    assert [one.tokens for one in few.samples] == [one.tokens[:5] for one in many.samples[:2]]


def test_chance_comes_from_the_seed_and_the_image_alone(generator, pictures):
    state = torch.get_rng_state()
    first = generator.sample(pictures[0], 3, 10)
    assert torch.equal(torch.get_rng_state(), state)
    assert generator.sample(pictures[0], 3, 10, seed=1) != first
    twin = pictures[0].copy()
    twin.putpixel((0, 0), tuple(value ^ 1 for value in twin.getpixel((0, 0))))
    assert generator.sample(twin, 3, 10) != first


def test_running_out_of_gpu_memory_shrinks_the_batch(generator, pictures, monkeypatch):
    expected = generator.sample(pictures, 3, 20)
    draw = generator._sampler.draw

    def cramped(states, *rest):
        if len(states) > 2:
            raise torch.cuda.OutOfMemoryError
        return draw(states, *rest)

    monkeypatch.setattr(generator._sampler, "draw", cramped)
    assert generator.sample(pictures, 3, 20) == expected
    assert generator.batch_limit.size == 6


def test_a_sample_cut_at_the_limit_is_unfinished(generator, network, pictures):
    results = generator.generate(pictures, Sampling(10, 1000))
    samples = [sample for result in results for sample in result.samples]
    assert {len(one.tokens) for one in samples if not one.finished} == {network.longest_report}
    assert all(one.finished == (one.tokens[-1] in network.end_tokens) for one in samples)


def test_an_empty_sample_has_a_finite_likelihood(make_network, pictures):
    network = make_network()
    gpt2 = network.model.decoder.transformer
    gpt2.ln_f.bias.data += 50 * gpt2.wte.weight.data[network.end_tokens[0]]
    [result] = ReportGenerator(network, "cpu").generate(pictures[0], Sampling(2))
    assert [(one.text, one.finished) for one in result.samples] == [("", True)] * 2
    assert result.samples[0].log_likelihood == pytest.approx(0, abs=1e-3)


def test_one_picture_in_any_mode_gives_the_same_reports(generator):
    grey = np.random.default_rng(0).integers(256, size=(30, 21), dtype=np.uint8)
    grey[0, :2] = 0, 255
    picture = Image.fromarray(grey)
    deep = [Image.fromarray(grey.astype(np.uint16) * factor) for factor in (16, 257)]
    twins = [picture, grey, *deep, *(picture.convert(mode) for mode in ("RGB", "RGBA", "P", "F"))]
    first, *others = generator.sample(twins, 2, 10)
    assert others == [first] * 7
    assert generator.sample([]) == []


@pytest.mark.parametrize("shape", [(16, 16), (41, 29), (29, 41)])
@pytest.mark.parametrize("cropping", [False, True])
def test_preprocessing_is_that_of_transformers(tmp_path, shape, cropping):
    config = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4], "resample": 3}
    ours = Preprocessing(config, 16)
    (ours.centre_cropping(16) if cropping else ours).save(tmp_path)
    picture = Image.fromarray(np.random.default_rng(0).integers(256, size=(*shape, 3), dtype="u1"))
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path)
    expected = processor(picture, return_tensors="pt")["pixel_values"]
    loaded = Preprocessing.load(tmp_path, 16)
    found = loaded.normalise([loaded.fit(picture)], torch.device("cpu"))
    torch.testing.assert_close(found, expected, atol=2.1 / 255 / 0.2, rtol=0)  # two grey levels


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"images": ["scan.png"]}, r"images\[0\] is a str"),
        ({"images": "scan.png"}, r"images\[0\] is a str"),
        ({"images": [np.zeros((16, 16))]}, "uint8"),
        ({"n_samples": 0}, "n_samples"),
        ({"n_samples": 10**6}, "at most"),
        ({"max_tokens": 2.5}, "max_tokens"),
        ({"seed": -1}, "seed"),
        ({"temperature": float("nan")}, "temperature"),
        ({"top_k": 0}, "top_k"),
    ],
)
def test_bad_arguments_are_named(generator, pictures, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        generator.sample(**{"images": pictures} | arguments)


def edit_weights(folder, change):
    weights = load_file(folder / "model.safetensors")
    change(weights)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


NORM = "decoder.transformer.ln_f.weight"
FAULTS = {
    "has no tokenizer": lambda folder: (folder / "tokenizer.json").unlink(),
    "can't be read.*config": lambda folder: (folder / "config.json").unlink(),
    "can't be read.*header": lambda folder: (folder / "model.safetensors").write_bytes(b"cut"),
    "no ViT-GPT2": lambda f: (f / "config.json").write_text(json.dumps({"model_type": "bert"})),
    "lacks 1 of its weights": lambda folder: edit_weights(folder, lambda w: w.pop(NORM)),
    "NaN": lambda folder: edit_weights(folder, lambda w: w[NORM].fill_(torch.nan)),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_broken_folder_is_explained(folder, pictures, cause):
    FAULTS[cause](folder)
    with pytest.raises(ValueError, match=cause):
        ReportGenerator.from_pretrained(folder).sample(pictures[0], 2, 3)


@pytest.mark.slow
def test_a_gpu_worker_needs_no_table_library(folder):
    absent = ["pandas", "pyarrow", "pydantic", "scipy", "sklearn"]
    program = f"""
import sys
sys.modules.update(dict.fromkeys({absent}))
import calibrant.models.vit_gpt2.finetuning
from PIL import Image
from calibrant import ReportGenerator
print(len(ReportGenerator.from_pretrained(sys.argv[1]).sample([Image.new("L", (9, 9))], 3, 4)[0]))
"""
    assert subprocess.check_output([sys.executable, "-c", program, folder]).strip() == b"3"
