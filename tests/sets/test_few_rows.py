"""The defaults against untuned LAC, on generated logits."""

import numpy as np
import pytest
from scipy import stats

from calibrant import PredictionSets
from calibrant.conformal.sets.tuning import spare_share, tuning_rows

UNTUNED = {"score": "lac", "scaling": None}


def calibrated(n_rows, seed):
    """Labels drawn from the logits' own softmax: tuning has nothing to gain."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(size=(n_rows, 50)) * 4 * rng.lognormal(0, 0.3, (n_rows, 1))
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def size_ratio(n_rows, alpha, n_draws, scale=1):
    new, sizes = calibrated(1000, 10**6)[0] * scale, np.zeros(2)
    for seed in range(n_draws):
        logits, labels = calibrated(n_rows, seed)
        for at, options in enumerate(({}, UNTUNED)):
            fitted = PredictionSets(alpha, **options).fit(logits * scale, labels)
            sizes[at] += fitted.predict(new).sum()
    return sizes[0] / sizes[1]


@pytest.mark.parametrize(("n_rows", "alpha"), [(200, 0.1), (500, 0.05)])
def test_the_defaults_lose_little_where_tuning_cannot_gain(n_rows, alpha):
    assert size_ratio(n_rows, alpha, 100) <= 1.03


@pytest.mark.parametrize(("n_rows", "alpha"), [(500, 0.05), (5000, 0.01), (5000, 0.1)])
def test_the_defaults_gain_on_an_underconfident_model(n_rows, alpha):
    assert size_ratio(n_rows, alpha, 8, scale=0.1) < 0.85


@pytest.mark.parametrize(("n_rows", "alpha"), [(100, 0.1), (250, 0.05), (1400, 0.01)])
def test_few_rows_all_calibrate_untuned_lac(generate, n_rows, alpha):
    logits, labels = generate(n_rows)
    fitted, untuned = (PredictionSets(alpha, **o).fit(logits, labels) for o in ({}, UNTUNED))
    assert fitted.rule_ == untuned.rule_
    assert "too few" in fitted.reason_
    assert PredictionSets(alpha, score="aps").fit(logits, labels).n_tuning_ > n_rows / 5


def test_a_patients_rows_count_as_one_towards_tuning(generate):
    logits, labels = generate(1000)
    assert PredictionSets().fit(logits, labels, np.arange(1000) // 10).n_tuning_ == 0
    assert PredictionSets().fit(logits, labels, np.arange(1000) // 2).n_tuning_ == 200


def test_the_defaults_choose_blind_to_the_rows_that_calibrate():
    (logits, labels), (others, other_labels) = calibrated(500, 0), calibrated(500, 1)
    share, rng = spare_share(500, None, 0.1), np.random.default_rng([0, 1])
    rows = tuning_rows(labels, None, 0.1, False, rng, share)
    others[rows], other_labels[rows] = logits[rows] / 10, labels[rows]
    first = PredictionSets().fit(logits / 10, labels)
    second = PredictionSets().fit(others, other_labels)
    assert (first.n_tuning_, first.n_calibration_) == (101, 399)
    assert first.rule_.score == second.rule_.score
    assert first.temperature_ < 1


def test_coverage_is_exact_whichever_the_defaults_choose():
    covered, untuned = [], []
    for seed in range(150):
        logits, labels = calibrated(700, seed)
        fitted = PredictionSets(0.2).fit(logits[:200] / 2, labels[:200])
        covered.append(fitted.predict(logits[200:] / 2)[np.arange(500), labels[200:]].mean())
        untuned.append(fitted.temperature_ == 1)
    assert 0.1 < np.mean(untuned) < 0.9
    assert np.mean(covered) == pytest.approx(0.8, abs=3 * stats.sem(covered))


@pytest.mark.parametrize(
    ("options", "scale", "words"),
    [
        ({}, 1, "Nothing gave clearly smaller sets"),
        ({}, 0.1, "This score and temperature did best"),
        ({"score": "aps"}, 1, "The score was given, and this temperature"),
        ({"scaling": "vector"}, 1, "This score did best on the tuning rows, with vector scaling"),
        ({"temperature": 2}, 1, "The temperature was given"),
        (UNTUNED, 1, "nothing was tuned"),
    ],
)
def test_fitted_and_loaded_sets_say_why(tmp_path, options, scale, words):
    logits, labels = calibrated(500, 0)
    fitted = PredictionSets(**options).fit(logits * scale, labels)
    fitted.save(tmp_path / "sets.json")
    assert words in fitted.reason_
    assert PredictionSets.load(tmp_path / "sets.json").reason_ == fitted.reason_
