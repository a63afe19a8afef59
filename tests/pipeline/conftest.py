"""One small run of both flows on a generated cohort whose every id and report holds a marker."""

import select
import socket
from types import SimpleNamespace

import numpy as np
import pytest

from calibrant import read_cohort
from calibrant.cohorts.demo.population import Population
from calibrant.cohorts.demo.write import write_demo
from calibrant.conditions import CONDITIONS

from .driver import MARKER, Outcome, Workspace, environment, furnish, init

SMALL = {
    "finetune.epochs": 3,
    "labeler.epochs": 8,
    "holdout.training_share": 0.4,
    "generate.n_samples": 2,
    "generate.max_tokens": 16,
    "embed.encoder": None,
    "study.labelled": [60],
    "study.splits": 2,
    "sets.trials": 2,
    "sets.runs.digits.train.epochs": 1,
}


@pytest.fixture(scope="session")
def env(once):
    return environment(once("environment", furnish))


@pytest.fixture(scope="session")
def manifest(once):
    return once("marked-cohort", write_cohort) / "manifest.csv"


@pytest.fixture(scope="session")
def nli_model(once):
    return once("random-nli", write_nli_model)


def write_cohort(folder):
    write_demo(folder / "demo", Population(200, 0))
    studies = read_cohort(folder / "demo")
    studies["study_id"] = MARKER + "s" + studies["study_id"]
    studies["patient_id"] = MARKER + "p" + studies["patient_id"]
    studies["report"] += f" {MARKER}."
    names = studies["study_id"] + ".jpg"
    for name, image in zip(names, studies["image"], strict=True):
        (folder / name).hardlink_to(image)
    studies["image"] = names
    studies[list(CONDITIONS)] = np.array(["", "1", "0", "-1"])[studies[list(CONDITIONS)]]
    studies.drop(columns="labelled").to_csv(folder / "manifest.csv", index=False)


def write_nli_model(folder):
    """Random weights in a real architecture, so that nothing is downloaded."""
    import torch
    from transformers import BertConfig, BertForSequenceClassification, BertTokenizer

    letters = "abcdefghijklmnopqrstuvwxyz"
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{c}" for c in letters)]
    BertTokenizer({word: number for number, word in enumerate(words)}).save_pretrained(folder)
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=len(words),
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        id2label=dict(enumerate(["entailment", "neutral", "contradiction"])),
    )
    BertForSequenceClassification(config).save_pretrained(folder)


@pytest.fixture(scope="session")
def new_workspace(env, manifest, nli_model):
    def make(path):
        workspace = init(path, env, "--profile", "demo", "--cohort", manifest)
        workspace.set({**SMALL, "nli.model": str(nli_model)})
        workspace.calibrant("init", ".")
        workspace.commit()
        return workspace

    return make


@pytest.fixture(scope="session")
def first_run(once, env, new_workspace):
    """The workspace, what its run printed, and git's status just after."""

    def run(folder):
        workspace = new_workspace(folder / "workspace")
        (folder / "printed").write_text(workspace.run().text)
        (folder / "status").write_text(workspace.git("status", "--porcelain"))
        workspace.commit()

    folder = once("first-run", run)
    printed, status = ((folder / name).read_text() for name in ("printed", "status"))
    return Workspace(folder / "workspace", dict(env)), Outcome(0, printed), status


@pytest.fixture
def finished(first_run, tmp_path):
    return first_run[0].copy(tmp_path / "workspace")


@pytest.fixture
def logits_workspace(env, tmp_path):
    """The sets flow on generated logits, which is the quickest real run."""

    def make(*arguments):
        workspace = init(tmp_path / "logits", env, *arguments)
        rng = np.random.default_rng(0)
        labels = rng.integers(5, size=400)
        logits = rng.normal(size=(400, 5)) + 2 * np.eye(5)[labels]
        np.savez(workspace / "logits.npz", logits=logits, labels=labels)
        workspace.set({"sets.trials": 2, "sets.runs": {"own": {"data": "logits.npz"}}})
        return workspace

    return make


@pytest.fixture
def proxy():
    """A proxy on loopback that answers nothing, and knows whether anyone tried it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        names = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
        yield SimpleNamespace(
            settings=dict.fromkeys(names, address) | {"no_proxy": "example.org", "NO_PROXY": ""},
            was_called=lambda: bool(select.select([listener], [], [], 0)[0]),
        )
