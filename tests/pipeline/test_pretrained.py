"""Hub models stay at one commit, and a checkpoint is checked before its stage runs."""

import json
import shutil
from types import SimpleNamespace

import httpx
import pytest
from huggingface_hub import constants
from huggingface_hub.errors import HfHubHTTPError

from calibrant.errors import InputError, is_transient
from calibrant.models import hub
from calibrant.tasks.settings.file import load_params
from calibrant.tasks.sources import FINGERPRINTS, pin_models, record_fingerprints
from calibrant.workspace.pretrained import require_usable

from .driver import ROOT

OLD, NEW = "1" * 40, "b" * 40


@pytest.fixture
def params():
    return load_params(ROOT / "params.yaml")


@pytest.fixture
def remote(params, tmp_path, monkeypatch):
    """A stand-in for the hub, whose main branch is at `head`, and an empty cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CALIBRANT_MODEL_COMMITS", "{}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    cached = tmp_path / "cache" / f"models--{params.nli.model.replace('/', '--')}"
    state = SimpleNamespace(head=OLD, error=None, cached=cached)

    def model_info(name, revision, timeout):
        if state.error:
            raise state.error
        return SimpleNamespace(sha=revision or state.head, siblings=[])

    def download(name, revision, allow_patterns):
        snapshot = cached / "snapshots" / (revision or state.head)
        snapshot.mkdir(parents=True, exist_ok=True)
        for file in ("config.json", "model.safetensors"):
            (snapshot / file).touch()
        return snapshot

    monkeypatch.setattr(hub.hf, "HfApi", lambda: SimpleNamespace(model_info=model_info))
    monkeypatch.setattr(hub.hf, "snapshot_download", download)
    return state


def test_every_machine_loads_the_recorded_commit(params, remote):
    name = params.nli.model
    assert record_fingerprints(params, ["nli"])["nli"] == {}
    assert record_fingerprints(params, ["nli"], ask_hub=True)["nli"] == {name: f"revision {OLD}"}
    remote.head = NEW
    hub.hf.snapshot_download(name, None, None)
    (remote.cached / "refs").mkdir()
    (remote.cached / "refs/main").write_text(NEW)
    assert hub.locate(name).name == OLD

    remote.error = AssertionError("a cached model needs no connection")
    assert record_fingerprints(params, ["nli"], ask_hub=True)["nli"] == {name: f"revision {OLD}"}
    assert hub.locate(name).name == OLD
    FINGERPRINTS.write_text(FINGERPRINTS.read_text().replace(OLD, NEW))
    assert record_fingerprints(params, ["nli"])["nli"] == {name: f"revision {NEW}"}
    assert hub.locate(name).name == NEW


def test_a_new_workspace_takes_the_cached_commit_without_asking(params, remote):
    hub.hf.snapshot_download(params.nli.model, NEW, None)
    remote.error = AssertionError("a cached model needs no connection")
    assert record_fingerprints(params, ["nli"])["nli"] == {params.nli.model: f"revision {NEW}"}


def test_a_branch_is_no_pin(params, remote):
    FINGERPRINTS.write_text(f"nli:\n  {params.nli.model}: revision main\n")
    with pytest.raises(InputError, match="one commit"):
        pin_models()


@pytest.mark.parametrize(("status", "again"), [(0, True), (503, True), (429, True), (404, False)])
def test_only_a_passing_failure_is_tried_again(params, remote, status, again):
    response = httpx.Response(status, request=httpx.Request("GET", "http://127.0.0.1"))
    remote.error = HfHubHTTPError("", response=response) if status else httpx.ConnectError("")
    with pytest.raises(InputError, match=f"{params.nli.model}.*give its path") as raised:
        hub.locate(params.nli.model)
    assert is_transient(raised.value) == again


@pytest.mark.parametrize(
    ("key", "edit", "cause"),
    [
        ("nli.model", {"intermediate_size": 32}, r"doesn't fit its weights.*should be \(32"),
        ("nli.model", {"num_hidden_layers": 2}, "of its weights, such as"),
        ("nli.model", {"id2label": dict(enumerate("abc"))}, "must name its classes"),
        ("finetune.encoder", {}, "is a bert model"),
        ("finetune.decoder", {}, "is a bert model"),
        ("finetune.generator", {}, "holds no ViT-GPT2"),
        ("sets.runs.digits.model", {}, "not an image classifier"),
    ],
)
def test_a_wrong_checkpoint_is_named(params, nli_model, tmp_path, key, edit, cause):
    config = shutil.copytree(nli_model, tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | edit))
    with pytest.raises(InputError, match=f"^{key}: .*{cause}"):
        require_usable(params, key, config.parent)


def test_a_generators_weights_are_checked_by_its_own_kind(params, nli_model):
    model = {"kind": "vit_gpt2", "weights": str(nli_model)}
    generate = params.generate.model_copy(update={"model": model})
    with pytest.raises(InputError, match=r"^generate\.model\.weights: .*holds no ViT-GPT2"):
        require_usable(
            params.model_copy(update={"generate": generate}), "generate.model.weights", nli_model
        )


def test_a_config_with_too_few_layers_is_refused(params, nli_model, tmp_path):
    from transformers import BertConfig, BertForSequenceClassification

    folder = shutil.copytree(nli_model, tmp_path / "model")
    config = BertConfig.from_pretrained(folder, num_hidden_layers=2)
    BertForSequenceClassification(config).save_pretrained(folder)
    for key in ("nli.model", "labeler.base"):
        require_usable(params, key, folder)
    shutil.copy(nli_model / "config.json", folder)
    with pytest.raises(InputError, match=r"no layer for bert\.encoder\.layer\.1"):
        require_usable(params, "nli.model", folder)


@pytest.mark.slow
def test_check_fails_for_a_wrong_checkpoint(logits_workspace, nli_model):
    workspace = logits_workspace()
    workspace.set({"nli.model": str(nli_model), "finetune.decoder": str(nli_model)})
    assert "decoder is a bert model" in workspace.calibrant("check", "reports", fails=True).text
