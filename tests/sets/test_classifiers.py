"""Image classifiers, and the data they run on."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from calibrant.classification.examples import output_columns, read_examples
from calibrant.classification.runs import classify, fit_classifier
from calibrant.models.classifier.network import Resize
from calibrant.models.classifier.sources import load_classifier
from calibrant.models.classifier.training import Schedule
from calibrant.models.training import checkpoints
from calibrant.models.training.loop import Trainer

CPU = torch.device("cpu"), torch.float32
SCHEDULE = Schedule(epochs=8, batch_size=8, learning_rate=0.03, shift=1, flip=True, seed=0)


@pytest.fixture
def folder(draw_images, tmp_path):
    return draw_images(tmp_path / "pets", count=16)


def label_table(folder, **columns):
    files = sorted(folder.glob("*/*.png"))
    names = [file.relative_to(folder).as_posix() for file in files]
    table = pd.DataFrame({"File": names, "Label": [file.parent.name for file in files], **columns})
    table.to_csv(folder / "table.csv", index=False)
    return folder / "table.csv"


def trained(data, model="small", weights=None):
    training, held_out = read_examples(data, 0.5)
    classifier = load_classifier(model, weights, Resize(8))
    return (
        fit_classifier(classifier, training, held_out, SCHEDULE, *CPU, data.parent / "store"),
        training,
        held_out,
    )


def same_logits(classifier, reference, preprocess, folder):
    files = np.array(sorted(folder.glob("*/0.png"))[:1])
    with torch.no_grad():
        wanted = reference.eval()(preprocess(Image.open(files[0]))[None])
    found = classifier.logits(files, *CPU)[0]
    np.testing.assert_allclose(found, getattr(wanted, "logits", wanted), rtol=1e-3, atol=1e-4)


LARGE = ("resnet50", "resnet101", "vgg16", "vit_b_16")


@pytest.mark.parametrize(
    "name",
    [
        *("resnet18", "densenet121", "inception_v3"),
        *(pytest.param(name, marks=pytest.mark.slow) for name in LARGE),
    ],
)
def test_torchvision_models_take_local_weights(folder, tmp_path, name):
    from torchvision import models

    inception = {"transform_input": True, "init_weights": False} if "inception" in name else {}
    reference = models.get_model(name, num_classes=7, **inception)
    if name == "vit_b_16":
        torch.nn.init.normal_(reference.heads.head.weight)  # it starts at zero
    state = {
        "module." + key.replace(".norm1.", ".norm.1."): value  # as in torchvision's DenseNet files
        for key, value in reference.state_dict().items()
    }
    torch.save({"state_dict": state, "epoch": 3}, tmp_path / "weights.pth")
    classifier = load_classifier(f"torchvision/{name}", str(tmp_path / "weights.pth"))
    preprocess = models.get_model_weights(name).IMAGENET1K_V1.transforms()
    same_logits(classifier, reference, preprocess, folder)


def test_a_timm_folder_brings_its_preprocessing(folder, tmp_path):
    import timm

    own = {"input_size": (3, 40, 40), "mean": (0.1, 0.2, 0.3)}
    reference = timm.create_model("test_resnet", num_classes=2, pretrained_cfg_overlay=own)
    timm.models._hub.save_for_hf(reference, tmp_path / "model", safe_serialization=True)
    preprocess = timm.data.create_transform(**timm.data.resolve_model_data_config(reference))
    classifier = load_classifier(str(tmp_path / "model"))
    assert classifier.blank().shape == (1, 3, 40, 40)
    same_logits(classifier, reference, preprocess, folder)


def test_a_transformers_folder_brings_its_preprocessing_and_classes(folder, tmp_path):
    from transformers import ViTConfig, ViTForImageClassification, ViTImageProcessor, ViTModel

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = ViTConfig(image_size=32, num_hidden_layers=1, id2label={0: "Dog", 1: "Cat"}, **sizes)
    reference = ViTForImageClassification(config)
    processor = ViTImageProcessor(size={"height": 32, "width": 32}, image_mean=[0.1, 0.2, 0.3])
    for name, model in (("whole", reference), ("headless", ViTModel(config))):
        model.save_pretrained(tmp_path / name)
        processor.save_pretrained(tmp_path / name)
    classifier, examples = load_classifier(str(tmp_path / "whole")), read_examples(folder)[1]

    def preprocess(image):
        return processor(image, return_tensors="pt")["pixel_values"][0]

    same_logits(classifier, reference, preprocess, folder)
    assert classify(classifier, examples, *CPU)[0].labels.tolist() == [1] * 16 + [0] * 16
    with pytest.raises(ValueError, match="untrained layers"):
        classify(load_classifier(str(tmp_path / "headless")), examples, *CPU)


def test_a_trained_classifier_never_meets_its_training_images(folder, tmp_path):
    classifier, training, held_out = trained(folder)
    assert not set(training.images) & set(held_out.images)
    sample, _ = classify(classifier, held_out, *CPU)
    assert (sample.logits.argmax(axis=1) == sample.labels).mean() > 0.9

    # Nor later, from its saved weights, on the whole folder with a renamed copy in it.
    classifier.save(tmp_path / "weights.safetensors")
    shutil.copy(training.images[0], folder / "dog" / "copy.png")
    reloaded = load_classifier("small", str(tmp_path / "weights.safetensors"))
    again, left_out = classify(reloaded, read_examples(folder)[1], *CPU)
    assert left_out == {"unreadable": 0, "trained_on": len(training) + 1}
    np.testing.assert_allclose(again.logits, sample.logits, atol=1e-4)
    assert again.classes == ["cat", "dog"]


def test_a_stopped_training_resumes_to_the_same_weights(folder, monkeypatch):
    (folder / "dog" / "cut.png").write_bytes(b"")
    step, calls = Trainer.step, []

    def failing_once(*arguments):
        calls.append(None)
        if len(calls) == 6:
            raise KeyboardInterrupt
        return step(*arguments)

    def weights():
        training, held_out = read_examples(folder, 0.5)
        start = load_classifier("small", resize=Resize(8))
        start.network.insert(3, torch.nn.Dropout())
        store = folder.parent / "store"
        return fit_classifier(start, training, held_out, SCHEDULE, *CPU, store).network.state_dict()

    monkeypatch.setattr(checkpoints, "SHORTEST_INTERVAL", 0)
    monkeypatch.setattr(checkpoints, "TIME_SHARE", float("inf"))
    monkeypatch.setattr(Trainer, "step", failing_once)
    with pytest.raises(KeyboardInterrupt):
        weights()
    resumed, taken = weights(), len(calls) - 1
    torch.testing.assert_close(resumed, weights(), rtol=0, atol=0)
    assert len(calls) == 2 * taken + 1


def test_training_takes_whole_patients(folder):
    patients = np.arange(32) % 8
    training, held_out = read_examples(label_table(folder, patient=patients), 0.5)
    assert len(training) + len(held_out) == 32 > len(held_out)
    assert not set(training.groups) & set(held_out.groups)

    split = ["Train"] * 3 + ["test"] * 29
    training, held_out = read_examples(label_table(folder, patient=patients, split=split), 0.5)
    assert (len(training), set(held_out.groups)) == (3, set("34567"))


def test_cifar100_binaries_train_a_resnet(tmp_path):
    records = np.random.default_rng(0).integers(256, size=(24, 3074), dtype=np.uint8)
    records[:, 1] = np.tile([2, 10, 99], 8)
    records[:16].tofile(tmp_path / "train.bin")
    records[15:].tofile(tmp_path / "test.bin")  # one image is in both
    training, held_out = read_examples(tmp_path, 0.5)
    assert training.images[0, 1, 2, 1] == records[0, 2 + 1024 + 32 + 2]  # green, row 1, column 2

    classifier = load_classifier("torchvision/resnet18", "random", Resize(8))
    assert classifier.network.conv1.kernel_size == (3, 3)
    once = Schedule(**vars(SCHEDULE) | {"epochs": 1})
    sample, left_out = classify(
        fit_classifier(classifier, training, held_out, once, *CPU, tmp_path / "store"),
        held_out,
        *CPU,
    )
    assert (sample.logits.shape, sample.classes) == ((8, 3), ["2", "10", "99"])
    assert left_out["trained_on"] == 1


def test_damaged_images_are_counted_and_deep_ones_read(folder):
    classifier, *_ = trained(folder)
    grey = np.arange(256, dtype=np.uint16).reshape(16, 16)
    Image.fromarray(grey.astype(np.uint8)).save(folder / "cat" / "a8.png")
    Image.fromarray(grey * 257).save(folder / "cat" / "a16.png")
    (folder / "dog" / "cut.png").write_bytes((folder / "dog" / "0.png").read_bytes()[:200])
    assert classify(classifier, read_examples(folder)[1], *CPU)[1]["unreadable"] == 1
    shallow, deep = (classifier.load(folder / "cat" / name)[0] for name in ("a8.png", "a16.png"))
    assert torch.equal(shallow, deep)


def test_bfloat16_keeps_logits_apart(folder):
    classifier, _, held_out = trained(folder)
    exact = classifier.logits(held_out.images, *CPU)[0]
    fast = torch.tensor(classifier.logits(held_out.images, CPU[0], torch.bfloat16)[0])
    np.testing.assert_allclose(fast, exact, atol=0.05 * abs(exact).max())
    assert (fast != fast.bfloat16().float()).any()


@pytest.mark.parametrize(
    ("labels", "classes", "n_outputs", "columns"),
    [
        (["10", "2", "007"], None, 1000, [10, 2, 7]),  # ImageNet-V2's folders
        (["n01443537", "n15075141"], None, 1000, [1, 999]),
        (["tabby_cat", "dog"], ["Dog", "Tabby cat"], 2, [1, 0]),
        (["b", "a"], None, 2, [1, 0]),
    ],
)
def test_labels_find_their_outputs(labels, classes, n_outputs, columns):
    assert output_columns(np.array(labels), classes, n_outputs).tolist() == columns


def test_bad_input_names_its_cause(folder, tmp_path):
    cases = [(["1", "2"], None), (["0", "x"], None), (["a", "b"], ["b", "c"])]
    for labels, classes in [*cases, (["0", "1"], ["1", "2"])]:
        with pytest.raises(ValueError, match="don't match the model's 2 classes"):
            output_columns(np.array(labels), classes, 2)
    torch.save({"other": torch.zeros(1)}, tmp_path / "other.pt")
    torch.save(torch.nn.Linear(1, 1), tmp_path / "pickled.pt")
    for name, message in (("other", "doesn't have the layers"), ("pickled", "plain tensors")):
        with pytest.raises(ValueError, match=message):
            load_classifier("small", str(tmp_path / f"{name}.pt"))
    table = label_table(folder)
    (folder / "cat" / "1.png").unlink()
    with pytest.raises(ValueError, match="column 'File', row 3: no such file"):
        read_examples(table)
    with pytest.raises(ValueError, match="no images to calibrate on"):
        read_examples(folder / "cat")


@pytest.mark.slow
def test_a_hub_model_classifies_real_photographs(shared):
    examples = read_examples(shared / "imagenet_photos")[1][np.arange(50)]
    sample, _ = classify(load_classifier("timm/resnet18.a1_in1k"), examples, *CPU)
    assert (sample.logits.argmax(axis=1) == sample.labels).mean() > 0.7
