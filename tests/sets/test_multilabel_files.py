"""Several labels a row, in files and in the command. The data is generated."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from calibrant import PredictionSets
from calibrant.classification.logit_files import read_labelled
from calibrant.cli import main
from calibrant.errors import InputError

NAMES = ["Effusion", "Mass", "Hernia"]
PRESENT = np.random.default_rng(0).random((400, 3)) < (0.4, 0.25, 0.1)
SCORES = np.random.default_rng(1).normal(size=PRESENT.shape) + 2 * PRESENT - 3
LISTS = ["|".join(np.array(NAMES)[row]) for row in PRESENT]
PROBABILITIES = pd.DataFrame(expit(SCORES), columns=NAMES).add_prefix("prob_")
FLAGS = pd.DataFrame(PRESENT.astype(int), columns=NAMES)
TABLES = {
    "a column each": PROBABILITIES.join(FLAGS[NAMES[::-1]]),
    "true and false": PROBABILITIES.join(FLAGS.astype(bool)),
    "chexpert": PROBABILITIES.join(FLAGS.where(PRESENT).mul([1, -1] * 200, axis=0)),
    "marked labels": pd.DataFrame(expit(SCORES), columns=NAMES).join(FLAGS.add_prefix("label_")),
    "lists": PROBABILITIES.assign(label=LISTS),
    "nih": PROBABILITIES.assign(**{"Finding Labels": [cell or "No Finding" for cell in LISTS]}),
}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("layout", TABLES)
def test_each_layout_gives_the_librarys_sets(layout, capsys):
    TABLES[layout].to_csv("known.csv", index=False)
    PROBABILITIES.iloc[:, ::-1].to_csv("new.csv", index=False)
    main(["sets", "known.csv", "new.csv", "--out", "sets.npz", "--class-conditional"])
    expected = PredictionSets(class_conditional=True).fit(SCORES, PRESENT).predict(SCORES)
    np.testing.assert_array_equal(np.load("sets.npz")["sets"], expected)
    assert "at most 10% of each finding's" in capsys.readouterr().out


@pytest.mark.parametrize("labels", [PRESENT, PRESENT.astype(float), np.array(LISTS)])
def test_labels_follow_their_classes_in_an_npz(labels):
    np.savez("known.npz", logits=SCORES, labels=labels, classes=NAMES)
    sample = read_labelled(Path("known.npz"), classes=NAMES[::-1])
    np.testing.assert_array_equal(sample.labels, PRESENT[:, ::-1])
    np.testing.assert_array_equal(sample.logits, SCORES[:, ::-1])


@pytest.mark.parametrize("layout", ["a column each", "lists"])
def test_classes_choose_some_of_the_findings(layout):
    TABLES[layout].to_csv("known.csv", index=False)
    sample = read_labelled(Path("known.csv"), classes=["Hernia", "Mass"])
    np.testing.assert_array_equal(sample.labels, PRESENT[:, [2, 1]])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLES["a column each"].drop(columns="Mass"), "for the class 'Mass'"),
        (TABLES["a column each"].assign(Mass=2), "column 'Mass', row 2"),
        (TABLES["a column each"].assign(prob_Mass=7), "outside 0 to 1"),
        (PROBABILITIES.assign(label=["Mass|Efusion", *LISTS[1:]]), "row 2 lists a label"),
    ],
)
def test_a_faulty_table_is_named(table, message):
    table.to_csv("known.csv", index=False)
    with pytest.raises(InputError, match=message):
        read_labelled(Path("known.csv"))


def test_labels_are_never_taken_for_the_new_rows_scores(capsys):
    TABLES["a column each"].to_csv("known.csv", index=False)
    TABLES["a column each"].drop(columns="prob_Mass").to_csv("new.csv", index=False)
    assert main(["sets", "known.csv", "new.csv", "--out", "sets.csv"])
    assert "look like labels" in capsys.readouterr().err
