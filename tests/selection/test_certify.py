import math

import numpy as np
import pytest
from scipy.stats import binom

from calibrant import certify_threshold
from calibrant.conformal.selection.certify import _evidence


@pytest.mark.parametrize("rows", [21, 22, 50, 200])
def test_one_threshold_gets_the_exact_binomial_test(rows):
    for errors in range(20):
        threshold = certify_threshold(np.ones(rows), np.arange(rows) >= errors, 0.1, 0.1)
        assert threshold == (1 if binom.cdf(errors, rows, 0.1) <= 0.1 else math.inf)


def test_identical_repeats_count_as_one_study():
    for patients in (21, 22):
        groups = np.arange(patients).repeat(30)
        threshold = certify_threshold(np.ones(len(groups)), np.ones(len(groups)), groups=groups)
        assert threshold == (1 if patients == 22 else math.inf)


def test_the_running_design_effect_equals_one_computed_afresh():
    rng = np.random.default_rng(0)
    patients = rng.integers(15, size=120)
    wrong = (rng.random(15) < 0.3)[patients] ^ (rng.random(120) < 0.1)
    for size, _, inflation, _ in zip(
        (40, 120), *_evidence(wrong, patients, np.array([40, 120])), strict=True
    ):
        residuals, sizes = wrong[:size] - wrong[:size].mean(), np.bincount(patients[:size])
        typical = sizes @ sizes / size
        clustered = (np.bincount(patients[:size], residuals) ** 2).sum() + typical**2
        assert inflation == pytest.approx(clustered / (residuals @ residuals + typical))


def test_barred_rows_never_set_the_threshold():
    assert certify_threshold([-np.inf] * 50 + [3.0] * 50, [1] * 100) == 3
    assert certify_threshold([-np.inf] * 50, [1] * 50) == math.inf


def test_errors_among_the_very_best_scores_do_not_end_the_search():
    aligned = np.arange(2000) < 1995
    assert certify_threshold(np.arange(2000), aligned) == 0


def test_each_stratum_gets_its_own_threshold():
    strata = ["good"] * 50 + ["bad"] * 50
    thresholds = certify_threshold(np.arange(100), [1] * 50 + [0] * 50, strata=strata)
    assert thresholds == {"good": 0, "bad": math.inf}


@pytest.mark.parametrize(
    "local_error",
    [lambda top: 0.105 + 0 * top, lambda top: 0.5 * top, lambda top: 0.1 + 0.08 * np.cos(20 * top)],
    ids=["just over alpha", "rising", "wavy"],
)
def test_it_fails_in_at_most_delta_of_draws(local_error):
    rng = np.random.default_rng(1)
    grid = np.linspace(0, 1, 10_001)[1:]
    risk = np.cumsum(local_error(grid)) / np.arange(1, len(grid) + 1)
    failures = 0
    for _ in range(1000):
        top = rng.random(600)
        threshold = certify_threshold(-top, rng.random(600) > local_error(top))
        failures += threshold < math.inf and risk[np.searchsorted(grid, -threshold)] > 0.1
    assert 0 < failures <= 100


@pytest.mark.parametrize(
    ("change", "message"),
    [({"delta": 0}, "delta"), ({"scores": [1, np.inf]}, "index 1"), ({"groups": [1]}, "groups")],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        certify_threshold(**{"scores": [1, 2], "aligned": [1, 1]} | change)
