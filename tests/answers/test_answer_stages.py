"""Generated questions through every stage, in this process."""

import json
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from calibrant.errors import InputError
from calibrant.io.artifacts import read_json, read_parquet, write_json
from calibrant.tasks.graph import RECORD
from calibrant.tasks.identity import identities
from calibrant.tasks.settings.file import PARAMS, load_params, read_yaml, write_yaml
from calibrant.workspace import create, templates
from calibrant.workspace.params import change_params

UPSTREAM = ("ingest", "holdout", "finetune", "labeler", "generate", "label", "embed", "nli")
DECIDING = ("features", "judge", "split", "fit", "select")
OWN = {"ingest.cohort": "q.jsonl", "generate.samples": "q.jsonl", "generate.model": None}
CHAT = {"kind": "chat", "weights": "model", "prompt": "{question}"}


@pytest.fixture
def questions(tmp_path, monkeypatch):
    """A model that knows some answers, and guesses at the others."""
    monkeypatch.chdir(tmp_path)
    rng, rows = np.random.default_rng(0), []
    for n, skill in enumerate(rng.beta(0.6, 0.3, 400)):
        said = [f"SECRET{n if rng.random() < skill else rng.integers(999, 9999)}" for _ in range(5)]
        known = {"question": f"SECRET question {n}?", "references": ["other", f"secret{n}"]}
        rows.append({"id": n, **known, "greedy": said[0], "samples": said[1:]})
    table = pd.DataFrame(rows)
    save(table)
    templates.install("answers")
    change_params(OWN | {"study.labelled": [100], "study.splits": 2, "study.alphas": [0.1, 0.2]})
    return table.assign(right=table["greedy"] == "SECRET" + table["id"].astype(str))


def save(table):
    table.to_json("q.jsonl", orient="records", lines=True)


def run(*stages):
    for stage in stages:
        import_module(f"calibrant.tasks.{stage}").run(load_params())


def assert_judged_and_selected(questions):
    decisions = read_parquet(Path("data/select/decisions.parquet"))
    asked = questions.loc[decisions["study_id"].astype(int)]
    assert decisions["draft"].tolist() == asked["greedy"].tolist()
    assert decisions["aligned"].tolist() == asked["right"].tolist()
    assert decisions["selected"].sum() > 30
    assert decisions["aligned"][decisions["selected"]].mean() > 0.8


def test_the_page_speaks_of_questions_and_quotes_none(questions):
    run(*UPSTREAM, *DECIDING, "study", "report")
    assert_judged_and_selected(questions)
    page = re.sub(r"base64,[^\"']+", "", Path("data/report/reports.html").read_text())
    assert "test answers passed" in page and "ROUGE-L F-measure" in page
    assert not re.findall("secret|draft|patient|studies|abnormal|labeler|scanner", page.lower())


def test_verdicts_need_no_reference_but_a_rule_does(questions):
    save(questions.drop(columns=["references", "right"]))
    with pytest.raises(InputError, match="neither a reference nor a verdict"):
        run(*UPSTREAM, *DECIDING)
    save(questions.drop(columns="references").rename(columns={"right": "aligned"}))
    change_params({"criterion.rule": "verdicts"})
    run(*UPSTREAM, *DECIDING, "study", "report")
    assert_judged_and_selected(questions)
    assert json.loads(Path("data/metrics/report.json").read_text()) == {"rouge_l": None}


def test_no_stage_loads_torch(questions):
    change_params({"criterion.rule": "exact_match"})
    code = (
        "import sys, importlib; from calibrant.tasks.settings.file import load_params\n"
        "from calibrant.tasks.identity import identities\n"
        f"identities(load_params(), {UPSTREAM})\n"
        f"for stage in {(*UPSTREAM, *DECIDING)}:\n"
        "    importlib.import_module(f'calibrant.tasks.{stage}').run(load_params())\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    assert_judged_and_selected(questions)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"criterion.rule": None}, "findings criterion is about X-rays"),
        ({"generate.samples": None}, "no model answers the questions"),
        ({"select.strata": "finding"}, "answers have no findings"),
        *(
            ({"generate.samples": None, "generate.model": CHAT | {"prompt": text}}, "never see")
            for text in ("{References}", "{answer}", "{aligned}", "{Pleural Effusion}", "{report}")
        ),
    ],
)
def test_settings_that_do_not_fit_are_refused(questions, changes, message):
    with pytest.raises(InputError, match=message):
        change_params(changes)


def test_questions_that_the_model_was_trained_on_are_set_aside(questions):
    questions["question"][:50].str.lower().to_csv("trained.csv", index=False)
    change_params({"holdout.trained_patients": "trained.csv"})
    run("ingest", "holdout")
    held_out = read_parquet(Path("data/holdout/rest.parquet"))["study_id"]
    assert sorted(held_out.map(int)) == list(range(50, 400))


@pytest.mark.parametrize(
    ("columns", "generator"),
    [
        (["question", "text", "samples"], {"kind": "table"}),
        (["Query", "passage"], {"prompt": "{passage}\n\nAnswer in a few words. {query}"}),
    ],
)
def test_a_new_workspace_suits_its_table(tmp_path, monkeypatch, columns, generator):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    templates.install("answers")
    create.connect_cohort([tmp_path / "q.csv"], pd.DataFrame(columns=columns))
    assert generator.items() <= load_params().generator_spec.items()


def test_an_upgrade_adds_new_settings_but_no_options_to_the_users_generator(questions):
    change_params({"generate.samples": None, "generate.model": CHAT})
    values = read_yaml(PARAMS)
    del values["ingest"]["task"], values["embed"]
    write_yaml(values, PARAMS)
    write_json(read_json(RECORD) | {"templates": "older"}, RECORD)
    templates.upgrade()
    assert load_params().answers and load_params().generate.model == CHAT


def test_ingest_runs_again_for_another_column_but_not_for_other_wording(questions):
    def identity(prompt):
        changes = {"generate.samples": None, "generate.model": CHAT | {"prompt": prompt}}
        return identities(change_params(changes), ["ingest"])

    assert identity("{question}") == identity("Say: {question}") != identity("{id} {question}")
