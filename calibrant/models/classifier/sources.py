"""Build a classifier from torchvision, timm or Hugging Face, with published or local weights."""

import json
import re
from pathlib import Path
from typing import Any

import torch
from torch import nn

from calibrant.errors import InputError, TransientError
from calibrant.io.formats import check_format
from calibrant.models.classifier.network import Classifier, Resize
from calibrant.models.hub import locate
from calibrant.models.loading import read_config

TORCHVISION, SMALL, RANDOM = "torchvision/", "small", "random"
# Images up to this side would be shrunk to nothing by the stem for ImageNet.
_SMALL_SIDE = 64


def load_classifier(
    model: str, weights: str | None = None, resize: Resize | None = None, seed: int = 0
) -> Classifier:
    """`model` is small, torchvision/NAME, or a timm or Hugging Face classifier's name or folder.

    `weights` is a file, "random", or the name of torchvision's weights; None means the published
    ones. `resize` replaces the model's own preprocessing.
    """
    published = weights is None or weights.startswith("IMAGENET1K_") or weights == "DEFAULT"
    state, about = ({}, {}) if published or weights == RANDOM else _read_weights(Path(str(weights)))
    if about.get("resize"):
        resize = Resize(**about["resize"])
    torch.manual_seed(seed)
    if model == SMALL:
        classifier = Classifier(_small_network(), Resize(32), trained=False)
    elif model.startswith(TORCHVISION):
        version = (weights or "IMAGENET1K_V1") if published else None
        classifier = _from_torchvision(model.removeprefix(TORCHVISION), version, resize)
        if state or (weights == RANDOM and resize and resize.side <= _SMALL_SIDE):
            _keep_resolution(classifier.network, state)
    elif model.startswith("timm/") and not published and not Path(model).is_dir():
        classifier = _from_timm(model.removeprefix("timm/"), pretrained=False)
    else:
        classifier = classifier_from_folder(locate(model), pretrained=published)
    classifier.preprocess = resize or classifier.preprocess
    if state:
        _load_state(classifier, state, about, model)
    return classifier


def load_weights(classifier: Classifier, path: Path, model: str) -> None:
    """Give the classifier the weights and classes in a file, and keep its preprocessing."""
    _load_state(classifier, *_read_weights(path), model)


def _small_network() -> nn.Module:
    def block(inputs: int, outputs: int, stride: int) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        return [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]

    body = [*block(3, 16, 1), *block(16, 32, 2), *block(32, 64, 2)]
    return nn.Sequential(*body, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(64 * 4, 10))


def _from_torchvision(name: str, version: str | None, resize: Resize | None) -> Classifier:
    """The default weights are IMAGENET1K_V1, which are the ConfTS paper's."""
    from torchvision import models

    if name not in models.list_models(models):
        raise InputError(f"torchvision has no classifier named {name!r}.")
    versions = models.get_model_weights(name).__members__
    if version and version not in versions:
        raise InputError(f"torchvision's {name} has the weights {', '.join(versions)}.")
    weights = versions[version] if version else next(iter(versions.values()))
    options: dict[str, Any] = {}
    if not version and name in ("inception_v3", "googlenet"):
        options = {"aux_logits": False, "init_weights": False, "transform_input": True}
    if not version and name.startswith("vit_") and resize:
        options = {"image_size": resize.side}
    try:
        network = models.get_model(name, weights=weights if version else None, **options)
    except OSError:
        raise TransientError(
            f"torchvision's {name} is not on this machine and could not be downloaded. Fetch "
            f"{weights.url} elsewhere, and give that file as the run's weights."
        ) from None
    if hasattr(network, "AuxLogits"):
        network.aux_logits, network.AuxLogits = False, None
    classes = list(weights.meta["categories"]) if version else None
    return Classifier(network, weights.transforms(), classes, trained=bool(version))


def _keep_resolution(network: nn.Module, state: dict[str, torch.Tensor]) -> None:
    """Give a ResNet or DenseNet the stem that is usual for CIFAR, unless `state` has another."""
    layers = dict(network.named_modules())
    for stem, pool in (("conv1", "maxpool"), ("features.conv0", "features.pool0")):
        fits = not state or (f"{stem}.weight" in state and state[f"{stem}.weight"].shape[-1] == 3)
        if fits and isinstance(first := layers.get(stem), nn.Conv2d) and pool in layers:
            network.set_submodule(stem, nn.Conv2d(3, first.out_channels, 3, padding=1, bias=False))
            network.set_submodule(pool, nn.Identity())


def _from_timm(name: str, pretrained: bool) -> Classifier:
    import timm

    try:
        network = timm.create_model(name, pretrained=pretrained)
    except RuntimeError:
        raise InputError(f"timm can't build the model {name!r}.") from None
    preprocess = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    classes = network.pretrained_cfg.get("label_names") if pretrained else None
    return Classifier(network, preprocess, classes, trained=pretrained)


def classifier_from_folder(folder: Path, pretrained: bool) -> Classifier:
    if "architecture" in read_config(folder):
        return _from_timm(f"local-dir:{folder}", pretrained)
    from transformers import AutoImageProcessor, AutoModelForImageClassification

    try:
        processor = AutoImageProcessor.from_pretrained(folder)
        network, loading = AutoModelForImageClassification.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True
        )
    except (OSError, ValueError):
        raise InputError(f"{folder} is not an image classifier with a preprocessor.") from None
    names = [network.config.id2label[column] for column in range(network.config.num_labels)]
    if not pretrained:
        network = AutoModelForImageClassification.from_config(network.config)
    return Classifier(
        network,
        lambda image: processor(image, return_tensors="pt")["pixel_values"][0],
        None if not pretrained or names[0] == "LABEL_0" else names,
        trained=pretrained and not loading["missing_keys"],
    )


def _read_weights(path: Path) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
    """A state dict, and what `Classifier.save` noted beside it."""
    from safetensors import safe_open
    from safetensors.torch import load_file

    path, about = path.expanduser(), {}
    if not path.is_file():
        raise InputError(f"The weights file {path} does not exist.")
    try:
        if path.suffix == ".safetensors":
            with safe_open(path, "pt") as file:
                about = json.loads((file.metadata() or {}).get("calibrant", "{}"))
            state = load_file(path)
        else:
            saved = torch.load(path, map_location="cpu", weights_only=True)
            wrappers = ("state_dict", "model_state_dict", "model", "net")
            state = next((saved[key] for key in wrappers if key in saved), saved)
        state = {key.removeprefix("module."): value for key, value in state.items()}
    except Exception:
        raise InputError(f"{path} is damaged, or is not a state dict of plain tensors.") from None
    check_format("classifier", about.get("format", 1), path)
    return state, about


def _load_state(
    classifier: Classifier, state: dict[str, torch.Tensor], about: dict[str, Any], model: str
) -> None:
    if "trained_on" in state:
        classifier.trained_on = state.pop("trained_on").numpy()
    # Inception's second head serves only in training. torchvision's DenseNet files say "norm.1".
    state = {
        re.sub(r"(denselayer\d+\.(?:norm|conv))\.([12])", r"\1\2", key): value
        for key, value in state.items()
        if not key.startswith(("AuxLogits.", "aux1.", "aux2."))
    }
    head = classifier.head()
    if head and (n_outputs := len(state.get(f"{head[0]}.weight", ()))) != head[1].out_features:
        classifier.resize_head(n_outputs or head[1].out_features)
    try:
        classifier.network.load_state_dict(state)
    except RuntimeError:
        raise InputError(f"The weights file doesn't have the layers of {model}.") from None
    classifier.classes, classifier.trained = about.get("classes"), True
