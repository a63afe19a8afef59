"""A generated cohort in the formats of the stages before `features`, with no network behind it."""

import runpy
import shutil
from functools import cache
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import expit

from calibrant.conditions import CONDITIONS
from calibrant.io.artifacts import write_metrics, write_parquet
from calibrant.tasks.settings.file import read_yaml, validate

STAGES = ("features", "judge", "split", "fit", "select", "study", "report")
SMALL_STUDY = {"labelled": [200], "test": 200, "splits": 2, "alphas": [0.1, 0.2, 0.4]}


def as_labels(findings):
    return np.concatenate([findings, ~findings.any(axis=-1, keepdims=True)], axis=-1).astype("i1")


def as_text(findings):
    named = [f"There is {CONDITIONS[at].lower()}." for at in np.flatnonzero(findings)]
    return " ".join(["SECRET chest film.", *(named or ["The lungs are clear."])])


def as_lists(matrix):
    flat = pa.array(matrix.ravel().astype(np.float32))
    return pa.ListArray.from_arrays(np.arange(0, matrix.size + 1, matrix[0].size), flat)


def write_upstream(data, studies=900, samples=4, seed=0):
    rng = np.random.default_rng(seed)
    patients = rng.integers(studies // 2 + 1, size=studies)
    truth = (rng.random((studies, 13)) < np.r_[[0.15] * 5, [0] * 8])[patients]
    seen = 2.5 * truth + rng.normal(size=truth.shape)
    drawn = rng.random((studies, samples, 13)) < expit(2 * seen - 5)[:, None]
    ids = np.array([f"SECRET-s{at}" for at in range(studies)])
    rest = {"patient_id": [f"SECRET-p{at}" for at in patients], "report": map(as_text, truth)}
    keys = {"study_id": ids.repeat(samples), "sample": np.tile(np.arange(samples), studies)}
    sampled = {
        "text": list(map(as_text, drawn.reshape(-1, 13))),
        "log_likelihood": -1.0 - drawn.sum(axis=2).ravel() - rng.random(studies * samples),
        "n_tokens": 8 + 4 * drawn.sum(axis=2).ravel(),
        "finished": rng.random(studies * samples) > 0.1,
    }
    apart = (drawn[:, :, None] != drawn[:, None]).sum(axis=3)
    logits = np.stack([2 - 2.0 * apart, 0 * apart, apart - 1.0], axis=3)
    reports = map(as_text, rng.random((100, 13)) < np.r_[[0.15] * 5, [0] * 8])
    tables = {
        "holdout/training/studies": pd.DataFrame({"report": reports}),
        "holdout/rest": pd.DataFrame({"study_id": ids, "date": pd.NaT, **rest}),
        "generate/samples": pd.DataFrame(keys | sampled),
        "generate/embeddings": pa.table({"study_id": ids, "embedding": as_lists(seen)}),
        "nli/logits": pa.table({"study_id": ids, "logits": as_lists(logits)}),
        "label/samples": pd.DataFrame(as_labels(drawn).reshape(-1, 14), columns=CONDITIONS).assign(
            **keys
        ),
        "label/references": pd.DataFrame(as_labels(truth), columns=CONDITIONS).assign(study_id=ids),
    }
    for name, table in tables.items():
        write_parquet(table, data / f"{name}.parquet")
    agreement = {"Edema": {"f1": 0.91, "precision": 0.9, "recall": 0.92, "positives": 40}}
    label = {"weights": "train", "agreement": agreement, "undetected": ["Fracture"], "cut_texts": 0}
    write_metrics(label, data / "metrics/label.json")


def run_stages(folder, stages=STAGES, **groups):
    values = read_yaml(Path(__file__).parents[2] / "params.yaml")
    values["fit"]["learn_from"] = 100  # so that a cohort of a test's size has a learned score
    for group, changes in ({"study": SMALL_STUDY} | groups).items():
        values[group].update(changes)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for stage in stages:
            import_module(f"calibrant.tasks.{stage}").run(validate(values))


@pytest.fixture(scope="session")
def upstream():
    return write_upstream


@pytest.fixture(scope="session")
def run():
    return run_stages


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A workspace after all of STAGES. Tests only read it."""
    folder = tmp_path_factory.mktemp("finished")
    write_upstream(folder / "data")
    run_stages(folder)
    return folder


@pytest.fixture
def workspace(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "workspace")


@pytest.fixture(scope="session")
def benchmark_module():
    """A benchmark's functions, whose oracles and simulations serve as tests too."""
    folder = Path(__file__).parents[2] / "benchmarks"
    return cache(lambda name: SimpleNamespace(**runpy.run_path(str(folder / f"{name}.py"))))
