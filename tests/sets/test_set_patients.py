"""The limit on each patient's rows."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from calibrant import PredictionSets
from calibrant.cli import main
from calibrant.conformal.sets.calibration import threshold

pytestmark = pytest.mark.filterwarnings("ignore:.*come after their patient's first")


def cohort(rng, n_patients, frequent=0.003, wrong=1.0):
    """A few patients bring 100 confident rows; for a share of them, all are wrong."""
    heavy = rng.random(n_patients) < frequent
    patients = np.repeat(
        np.arange(n_patients), np.where(heavy, 100, rng.geometric(0.7, n_patients))
    )
    labels = rng.integers(5, size=len(patients))
    logits = rng.normal(size=(len(labels), 5)) + 1.5 * np.eye(5)[labels]
    shift = (rng.random(n_patients) < wrong)[patients]
    logits += 12 * np.eye(5)[(labels + shift) % 5] * heavy[patients, None]
    return logits, labels, patients


@pytest.mark.parametrize("wrong", [1.0, 0.5])
def test_frequent_patients_do_not_lower_coverage(wrong):
    limited, first, unlimited, unseen = [], [], [], []
    for seed in range(150):
        rng = np.random.default_rng(seed)
        known, (logits, labels, patients) = (cohort(rng, n, wrong=wrong) for n in (300, 3000))
        fitted = PredictionSets(temperature=1).fit(*known)
        rows = np.arange(len(labels))
        covered = fitted.predict(logits, patients)[rows, labels]
        limited.append(covered.mean())
        first.append(covered[~fitted.over_limit(patients)].mean())
        unlimited.append(fitted.predict(logits)[rows, labels].mean())
        unseen.append(np.bincount(known[2]).max() < 100)
    assert np.mean(first) >= 0.9 - 3 * stats.sem(first)
    met_none = np.array(limited)[unseen]
    assert met_none.mean() >= 0.9 - 3 * stats.sem(met_none)
    assert np.array(unlimited)[unseen].mean() < 0.85


@pytest.mark.parametrize("later", [-3, 3])
@pytest.mark.parametrize("by_class", [False, True])
def test_the_threshold_serves_first_rows_and_all_rows(later, by_class):
    """Later rows are harder or easier. Either way, the higher of the two thresholds counts."""
    patients = np.concatenate([np.arange(1000), np.zeros(20, int)])
    logits = np.zeros((1020, 2))
    logits[:, 0] = np.random.default_rng(0).normal(size=1020) + later * (np.arange(1020) >= 1000)
    options = {"class_conditional": by_class, "pool_rare_classes": by_class, "allow_empty": True}
    fitted = PredictionSets(temperature=1, **options).fit(logits, np.zeros(1020, int), patients)
    scores = -logits[:, 0]
    first, every = threshold(scores[:1000], 0.1), threshold(scores, 0.1, patients)
    assert fitted.most_studies_ == 1
    assert (first < every) == (later < 0)
    np.testing.assert_array_equal(fitted.predict(logits)[:, 0], scores <= max(first, every))


def test_later_rows_get_every_class_and_say_so(generate, tmp_path):
    logits, labels = generate(300)
    PredictionSets().fit(logits, labels, np.arange(300) // 2).save(tmp_path / "sets.json")
    fitted, patients = PredictionSets.load(tmp_path / "sets.json"), list("abaabcb")
    with pytest.warns(UserWarning, match="2 of 7 rows come after their patient's first 2"):
        sets = fitted.predict(logits[:7], patients)
    expected = fitted.predict(logits[:7])
    assert not expected.all(axis=1).any()
    expected[[3, 6]] = True
    np.testing.assert_array_equal(sets, expected)
    assert fitted.predict_classes(logits[:7], patients)[3] == list(range(10))


def test_format_1_predicts_as_it_did(generate, tmp_path):
    logits, labels = generate(300)
    fitted, path = PredictionSets().fit(logits, labels, np.arange(300) // 2), tmp_path / "old.json"
    fitted.save(path)
    saved = json.loads(path.read_text())
    del saved["most_studies"]
    path.write_text(json.dumps(saved | {"format": 1}))
    with pytest.warns(UserWarning, match="no limit on a patient's rows"):
        sets = PredictionSets.load(path).predict(logits, np.zeros(300, int))
    np.testing.assert_array_equal(sets, fitted.predict(logits))


def test_the_command_passes_patients(generate, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    logits, labels = generate(300)
    np.savez("known.npz", logits=logits, labels=labels, groups=np.arange(300) // 2)
    np.savez("new.npz", logits=logits[:4], groups=[7, 7, 8, 7])
    new = pd.DataFrame(logits[:4]).add_prefix("logit_")
    new.to_csv("nameless.csv", index=False)
    new.assign(MRN=["7", "007", "8", "7.0"]).to_csv("new.csv", index=False)
    new.assign(MRN=["7", "", "8", "7"]).to_csv("gap.csv", index=False)
    for file in ("new.npz", "new.csv"):
        assert main(["sets", "known.npz", file, "--out", "out.npz"]) == 0
        assert np.load("out.npz")["sets"].all(axis=1).tolist() == [False, False, False, True]
        assert "1 of 4 rows come after" in "".join(capsys.readouterr())
    assert main(["sets", "known.npz", "nameless.csv", "--out", "out.npz"]) == 0
    assert "names no patients" in "".join(capsys.readouterr())
    assert main(["sets", "known.npz", "gap.csv", "--out", "out.npz"]) == 1
    assert "has no group" in capsys.readouterr().err
