"""A new generator or criterion is one new file and one line of settings."""

import sys

import numpy as np
import pandas as pd
import pytest

from calibrant import criteria, generators
from calibrant.alignment.scorer import Scorer
from calibrant.cohorts.store import write_images
from calibrant.errors import InputError
from calibrant.io.artifacts import read_parquet, write_parquet
from calibrant.kinds import spec_of

GENERATOR = """
from dataclasses import dataclass
from math import nan

from calibrant.generators import Draw


@dataclass(frozen=True)
class Glance:
    bright: str = "Bright film."
    takes, weights = "images", None

    def identity(self):
        return "glance"

    def load(self, sampling, device, precision):
        def draw(one, n=sampling.n_samples):
            text = self.bright if one.pixels.mean() > 127 else "A dark and cloudy film."
            return Draw([text] * n, [nan] * n, [len(text)] * n, [True] * n)

        return lambda inputs: [draw(one) for one in inputs]


KIND = Glance
"""
CRITERION = """
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Opening:
    letters: int
    needs = "report"

    def aligned(self, drafts, references):
        pairs = zip(drafts.texts, references.texts)
        return np.array([a[: self.letters] == b[: self.letters] for a, b in pairs])

    def forgives(self):
        return "all but the opening"

    def __str__(self):
        return "it opens as the reference does"


KIND = Opening
"""
UNSEEN = {"holdout": {"no_patient_seen": True}, "compute": {"precision": "float32"}}


@pytest.fixture
def new_kinds(tmp_path, monkeypatch):
    for package, name, code in (generators, "glance", GENERATOR), (criteria, "opening", CRITERION):
        (tmp_path / name).mkdir()
        (tmp_path / name / f"{name}.py").write_text(code)
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(tmp_path / name)])
    yield
    for module in ("calibrant.generators.glance", "calibrant.criteria.opening"):
        sys.modules.pop(module, None)


def test_a_new_generator_and_a_new_criterion_run_through_the_stages(
    new_kinds, tmp_path, upstream, run
):
    data = tmp_path / "data"
    upstream(data, 400, 2)
    for name in ("nli/logits", "generate/embeddings"):
        (data / f"{name}.parquet").unlink()
    rest = read_parquet(data / "holdout/rest.parquet").assign(report="Bright lungs.")
    shades = pd.Series(np.arange(400) % 256, rest["study_id"])
    training = read_parquet(data / "label/references.parquet").assign(**rest, labelled=True)
    write_parquet(rest, data / "holdout/rest.parquet")
    write_parquet(training, data / "holdout/training/studies.parquet")
    for folder in (data / "ingest", data / "holdout/training"):
        write_images(folder, ((study, bytes([shade] * 16)) for study, shade in shades.items()))

    model, rule = {"kind": "glance"}, {"kind": "opening", "letters": 6}
    settings = UNSEEN | {
        "generate": {"model": model, "n_samples": 2},
        "criterion": {"rule": rule},
        "embed": {"encoder": None},
        "features": {"bar_word_salad": False},
    }
    run(tmp_path, ["generate", "embed"], **settings)
    run(tmp_path, **settings)
    decisions = read_parquet(data / "select/decisions.parquet")
    bright = (shades[decisions["study_id"]] > 127).tolist()
    assert decisions["aligned"].tolist() == bright
    assert decisions["selected"].any() and decisions["aligned"][decisions["selected"]].mean() >= 0.8
    assert spec_of(Scorer.load(data / "fit/scorer.json").drafting.criterion) == rule
    assert "it opens as the reference does" in (data / "report/reports.html").read_text()

    model["bright"] = "Pale film."  # Stored samples are of the old option.
    run(tmp_path, ["generate"], **settings)
    assert "Pale film." in set(read_parquet(data / "generate/samples.parquet")["text"])


@pytest.mark.parametrize(
    ("key", "spec", "message"),
    [
        (
            "criterion.rule",
            {"kind": "finding"},
            "kind must be one of exact_match, findings, .*verdicts",
        ),
        ("criterion.rule", {"min_agreement": 1}, "kind must be one of"),
        ("criterion.rule", {"kind": "findings", "min": 1}, "no option min; it has: min_agreement"),
        ("criterion.rule", {"kind": "findings", "min_agreement": "x"}, "min_agreement: .*integer"),
        ("criterion.rule", {"kind": "findings", "min_agreement": 15}, "must be from 0 to 14"),
        ("generate.model", {"kind": "vit_gpt2"}, "weights: Field required"),
        ("generate.model", {"kind": "table"}, "give its path in generate.samples"),
    ],
)
def test_a_bad_kind_or_option_is_named(tmp_path, run, key, spec, message):
    group, name = key.split(".")
    with pytest.raises(InputError, match=f"{key}.*{message}"):
        run(tmp_path, ["split"], **UNSEEN, **{group: {name: spec}})
