"""`PredictionSets` as users call it."""

import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax, softmax

from calibrant import PredictionSets
from calibrant.conformal.sets.metrics import calibration_error, measure

RECIPES = [
    {},
    {"score": "aps", "scaling": None},
    {"score": "raps", "allow_empty": True},
    {"score": "saps", "scaling": "vector"},
    {"score": "aps", "class_conditional": True, "pool_rare_classes": True},
]


@pytest.mark.parametrize("options", RECIPES)
@pytest.mark.parametrize("n_classes", [2, 301])
def test_a_row_gets_the_same_set_anywhere(generate, tmp_path, monkeypatch, options, n_classes):
    logits, labels = generate(4000, n_classes)
    fitted = PredictionSets(**options).fit(logits[:500], labels[:500])
    sets = fitted.predict(logits)
    assert sets.dtype == bool
    assert sets.shape == logits.shape
    order = np.random.default_rng(0).permutation(4000)
    np.testing.assert_array_equal(fitted.predict(logits[order]), sets[order])
    np.testing.assert_array_equal(fitted.predict(np.asfortranarray(logits, float)), sets)
    np.testing.assert_array_equal([fitted.predict([row])[0] for row in logits[:100]], sets[:100])
    fitted.save(tmp_path / "sets.json")
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    np.testing.assert_array_equal(PredictionSets.load(tmp_path / "sets.json").predict(logits), sets)


def test_the_order_of_the_classes_does_not_matter(generate):
    logits, labels = generate(500)
    sets = PredictionSets(score="aps").fit(logits, labels).predict(logits)
    mirrored = PredictionSets(score="aps").fit(logits[:, ::-1], 9 - labels).predict(logits[:, ::-1])
    np.testing.assert_array_equal(mirrored[:, ::-1], sets)


@pytest.mark.parametrize("score", ["auto", "aps", "raps", "saps"])
def test_confts_shrinks_sets_at_any_scale(generate, score):
    logits, labels = generate(4000, 50)

    def size(scale, **options):
        fitted = PredictionSets(0.2, score, **options).fit(logits[:2000] * scale, labels[:2000])
        return fitted.predict(logits[2000:] * scale).sum(axis=1).mean()

    best = min(size(1, temperature=temperature) for temperature in np.geomspace(0.01, 10, 13))
    assert max(size(1 / 100), size(1), size(100)) < 1.15 * best


def test_temperature_scaling_finds_the_true_temperature():
    rng = np.random.default_rng(0)
    true = rng.normal(0, 2, (8000, 6))
    labels = (true + rng.gumbel(size=true.shape)).argmax(axis=1)
    found = {
        scaling: PredictionSets(score="aps", scaling=scaling).fit(3 * true, labels).temperature_
        for scaling in ("temperature", "platt", "entropy")
    }
    assert found["temperature"] == found["platt"] == pytest.approx(3, rel=0.07)
    assert found["entropy"] < 0.9 * found["temperature"]


def test_vector_scaling_undoes_a_bias_per_class():
    rng = np.random.default_rng(0)
    true = rng.normal(0, 2, (8000, 4))
    labels = (true + rng.gumbel(size=true.shape)).argmax(axis=1)
    skewed = true * [1.2, 1, 0.9, 1] + [1, -1, 0, 0.5]
    reading = PredictionSets(scaling="vector").fit(skewed, labels).rule_.transform
    error = softmax(reading.logits(skewed), axis=1) - softmax(true, axis=1)
    before = softmax(skewed, axis=1) - softmax(true, axis=1)
    assert abs(error).mean() < abs(before).mean() / 3


def test_a_given_temperature_tunes_nothing(generate):
    fitted = PredictionSets(temperature=0.5).fit(*generate(200))
    assert (fitted.score_, fitted.temperature_, fitted.n_calibration_) == ("lac", 0.5, 200)


def test_sets_are_empty_only_on_request(generate):
    logits, labels = generate(500)
    assert PredictionSets(0.7).fit(logits, labels).predict(logits).sum(axis=1).min() == 1
    allowed = PredictionSets(0.7, allow_empty=True).fit(logits, labels)
    assert allowed.predict(logits).sum(axis=1).min() == 0


def test_the_fewest_rows_work_and_fewer_say_so(generate):
    assert PredictionSets().fit(*generate(9)).n_calibration_ == 9
    with pytest.raises(ValueError, match="needs at least 9 calibration rows, but there are 5"):
        PredictionSets().fit(*generate(5))
    with pytest.raises(ValueError, match=r"at least 9 calibration groups.* there are 4"):
        PredictionSets().fit(*generate(200), groups=np.arange(200) % 4)


@pytest.mark.parametrize("total", [1, 100])
def test_probabilities_are_taken_as_such(generate, total):
    logits, labels = generate(500)
    probabilities = softmax(logits.astype(float), axis=1) * total
    sets = PredictionSets(temperature=1).fit(probabilities, labels).predict(probabilities)
    expected = PredictionSets(temperature=1).fit(log_softmax(logits, axis=1), labels)
    assert (sets != expected.predict(logits)).sum() <= 1  # the row that is the threshold


def test_logits_and_probabilities_are_not_mixed(generate):
    logits, labels = generate(100)
    probabilities = softmax(logits, axis=1)
    for rows in (probabilities, probabilities[:1], probabilities.round(3)):
        with pytest.raises(ValueError, match="are probabilities, but calibration was on logits"):
            PredictionSets().fit(logits, labels).predict(rows)
    with pytest.raises(ValueError, match="calibration is on probabilities"):
        PredictionSets().fit(probabilities, labels).predict(logits)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scaling", ["confts", "temperature", "vector", "entropy", None])
@pytest.mark.parametrize("score", ["auto", "aps", "raps", "saps"])
def test_exact_zeros_give_small_sets(generate, score, scaling):
    logits, labels = generate(400, 30)
    logits[np.arange(400), labels] += 4 * (np.arange(400) % 30 > 0)
    logits[logits < np.sort(logits)[:, [-4]]] = -np.inf
    certain = np.eye(30)[:3]
    for known, new in ((logits, np.where(certain, 0, -np.inf)), (softmax(logits, axis=1), certain)):
        fitted = PredictionSets(0.1, score, scaling).fit(known, labels)
        assert fitted.predict(known).sum(axis=1).max() <= 4
        np.testing.assert_array_equal(fitted.predict(new), certain)


@pytest.mark.parametrize(
    ("value", "fault"), [(np.nan, "has a NaN"), (np.inf, "has a logit of plus infinity")]
)
def test_a_bad_value_names_its_row(generate, value, fault):
    logits, labels = generate(20_000)
    fitted = PredictionSets().fit(logits, labels)
    for row in range(17_000, 17_006):  # some tune, and some calibrate
        bad = logits.copy()
        bad[row, 3] = value
        with pytest.raises(ValueError, match=f"Row {row} .* {fault}"):
            fitted.predict(bad)
        with pytest.raises(ValueError, match=f"Row {row} .* {fault}"):
            PredictionSets(score="lac").fit(bad, labels)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: (x, y + 1), "run from 1 to 4, but 4 columns .* from 0 to 3"),
        (lambda x, y: (x, y + 1.0), "run from 1 to 4"),
        (lambda x, y: (x, y + 10_000_032), "labels are out of range"),
        (lambda x, y: (x, np.where(np.arange(50) == 7, np.nan, y)), "Row 7"),
        (lambda x, y: (x, np.array(list("abcd"))[y]), "give the columns' names as `classes`"),
        (lambda x, y: (x, y[1:]), "labels has 49 values for 50 rows"),
        (lambda x, y: (x[:, 0], y), "binary logit"),
        (lambda x, y: (x[:0], y[:0]), "no rows"),
        (lambda x, y: (pd.DataFrame(x).assign(id="a"), y), "must be numbers"),
        (lambda x, y: (np.full_like(x, -np.inf), y), "rules out every class"),
        (lambda x, y: (x, y, [None, *range(49)]), "Row 0 .* has no group"),
    ],
)
def test_bad_data_names_its_cause(generate, change, message):
    with pytest.raises(ValueError, match=message):
        PredictionSets().fit(*change(*generate(50, 4)))


@pytest.mark.parametrize(
    "options",
    [
        *({"alpha": alpha} for alpha in (0, 1, 10, np.nan, "0.1")),
        {"score": "thr"},
        {"scaling": "isotonic"},
        {"temperature": 0},
        {"allow_empty": "no"},
        {"random_state": -1},
    ],
)
def test_a_bad_parameter_is_named(generate, options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} is"):
        PredictionSets(**options).fit(*generate(50))


def test_classes_that_calibration_lacks_work(generate):
    logits, labels = generate(2000)
    keep = (labels > 1) | (np.arange(2000) == np.argmax(labels == 1))
    for scaling in ("confts", "vector"):
        sets = PredictionSets(scaling=scaling).fit(logits[keep], labels[keep]).predict(logits)
        assert sets[labels == 0, 0].mean() > 0.5


def test_dataframes_go_by_column_name(generate):
    logits, labels = generate(300, 3)
    names = np.array(["2", "cat", "0"])
    table = pd.DataFrame(logits, columns=names)
    expected = PredictionSets().fit(logits, labels).predict(logits)
    fitted = PredictionSets().fit(table, pd.Series(names[labels], dtype="category"))
    np.testing.assert_array_equal(fitted.predict(table[["cat", "0", "2"]]), expected)
    named = PredictionSets().fit(logits, names[labels], classes=names)
    np.testing.assert_array_equal(named.predict(table[["cat", "0", "2"]]), expected)
    assert fitted.predict_classes(table) == [names[row].tolist() for row in expected]
    with pytest.raises(ValueError, match="lack 1 of the columns"):
        fitted.predict(table.rename(columns={"cat": "dog"}))
    with pytest.raises(ValueError, match="2 columns, but calibration had 3"):
        fitted.predict(logits[:, :2])


def test_tensors_work(generate):
    import torch

    logits, labels = generate(300)
    tensor = torch.tensor(logits, dtype=torch.bfloat16, requires_grad=True)
    array = tensor.detach().float().numpy()
    sets = PredictionSets(score="aps").fit(tensor, torch.tensor(labels)).predict(tensor)
    expected = PredictionSets(score="aps").fit(array, labels).predict(array)
    np.testing.assert_array_equal(sets, expected)


def test_it_follows_scikit_learn(generate):
    from sklearn.base import clone
    from sklearn.exceptions import NotFittedError
    from sklearn.pipeline import make_pipeline
    from sklearn.utils.validation import check_is_fitted

    logits, labels = generate(100)
    fitted = PredictionSets(0.2, "raps").fit(logits, labels)
    sets, copy = fitted.predict(logits), clone(fitted)
    assert repr(copy) == "PredictionSets(alpha=0.2, score='raps')"
    with pytest.raises(NotFittedError):
        check_is_fitted(copy)
    with pytest.raises(ValueError, match="not fitted"):
        copy.predict(logits)
    np.testing.assert_array_equal(make_pipeline(copy).fit(logits, labels).predict(logits), sets)
    np.testing.assert_array_equal(fitted.set_params(alpha=0.5).predict(logits), sets)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 4}, "format 4, from a newer calibrant"),
        ({"kind": "other"}, "not a saved PredictionSets"),
        ({"rule": {}}, "not a saved PredictionSets"),
    ],
)
def test_a_foreign_file_is_refused(generate, tmp_path, change, message):
    path = tmp_path / "sets.json"
    PredictionSets().fit(*generate(50)).save(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(ValueError, match=message):
        PredictionSets.load(path)


def test_more_than_2_to_the_24_rows_work_in_linear_memory():
    n_rows = 2**24 + 1000
    logits = np.zeros((n_rows, 2), np.float32)
    logits[:, 1] = np.linspace(-3, 3, n_rows, dtype=np.float32)
    labels = np.zeros(n_rows, np.intp)
    tracemalloc.start()
    fitted = PredictionSets(score="lac").fit(logits, labels)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert fitted.predict([[0, 2.399], [0, 2.401]])[:, 0].tolist() == [True, False]
    assert peak < 20 * n_rows


def test_the_import_is_light():
    code = "import sys, calibrant; calibrant.PredictionSets; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"scipy", "pandas", "sklearn", "torch"} & set(loaded)


def test_measures_on_a_worked_example():
    sets = np.array([[1, 0, 0], [1, 0, 0], [1, 1, 0], [1, 1, 1]], dtype=bool)
    assert measure(sets, np.array([0, 1, 1, 0]), 0.1) == pytest.approx(
        {
            "coverage": 0.75,
            "size": 1.75,
            "size_violation": 0.4,
            "class_gap": 0.25,
            "worst_classes": 0.5,
        }
    )
    ece = calibration_error(np.array([0.9, 0.9, 0.5, 0.5]), np.array([1.0, 0, 1, 1]))
    assert ece == pytest.approx(0.45)
