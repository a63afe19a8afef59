"""Both guarantees where they are not proved: when patients repeat."""

import numpy as np
import pytest

from calibrant import certify_threshold, select


@pytest.fixture(scope="module")
def guarantees(benchmark_module):
    return benchmark_module("guarantees")


@pytest.mark.parametrize("repeats", ["10 each", "1 to 184", "more when hard"])
@pytest.mark.parametrize(("patients", "alpha"), [(20, 0.1), (40, 0.2), (60, 0.1), (60, 0.2)])
def test_with_few_patients_and_near_identical_repeats(guarantees, repeats, patients, alpha):
    result = guarantees.on_few_patients(patients, repeats, alpha, draws=300)
    assert result["BH FDR"] <= alpha + 2 * result["FDR standard error"]
    assert result["threshold fails"] <= 0.1
    assert result["BH power"] > 0.1 or alpha < 0.2


@pytest.mark.parametrize("criterion", ["14 of 14", "13 of 14", "12 of 14, none missed"])
def test_on_real_patients(guarantees, shared, criterion):
    scores, patients, criteria = guarantees.read_chexnet(shared / "nih/chexnet_predictions.csv.gz")
    result = guarantees.on_real_patients(scores, patients, criteria[criterion], 0.2, draws=150)
    assert result["BH FDR"] <= 0.2 + 2 * result["FDR standard error"]
    assert result["threshold fails"] <= 0.1
    assert result["threshold power"] >= 0.8 * result["BH power"] > 0.3


def test_rare_frequent_patients_break_both_guarantees_only_without_the_limit(guarantees):
    held, broken = (guarantees.on_frequent_patients(0.1, 200, limited) for limited in (True, False))
    assert held["BH FDR"] <= 0.1 + 2 * held["FDR standard error"] < 0.12 < broken["BH FDR"]
    assert held["threshold fails"] <= 0.1 < 0.2 < broken["threshold fails"]
    assert held["BH power"] > 0.5


def test_only_first_studies_count_on_both_sides_and_across_calls():
    rng = np.random.default_rng(0)
    patients = np.r_[np.arange(100).repeat(2), [7] * 50]
    scores, aligned = rng.random(250), np.arange(250) < 200
    new = {"candidate_groups": list("aabaac"), "earlier": [0, 0, 1, 0, 0, 2]}
    result = select(scores, aligned, np.full(6, 0.5), 0.1, patients, **new)
    alone = select(scores[:200], aligned[:200], np.full(3, 0.5), 0.1, patients[:200])
    assert result.most_studies == 2 and result.over_limit.tolist() == [0, 0, 0, 1, 1, 1]
    assert result.selected.tolist() == [1, 1, 1, 0, 0, 0]
    assert result.p_values.tolist() == [*alone.p_values, 1, 1, 1]
    limited = certify_threshold(scores, aligned, 0.1, 0.1, patients, most_studies=2)
    assert limited == certify_threshold(scores[:200], aligned[:200], 0.1, 0.1, patients[:200]) < 1


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"candidate_groups": [1]}, "needs groups"),
        ({"groups": [1, 2], "earlier": [1]}, "need candidate_groups"),
        ({"groups": [1, 2], "candidate_groups": [1, 2]}, "candidate_groups has 2 values"),
        ({"groups": [1, 2], "candidate_groups": [1], "earlier": [-1]}, "not a count"),
        ({"groups": [1, 2], "candidate_groups": [1], "most_studies": 0}, "1 or more"),
    ],
)
def test_a_limit_that_cannot_be_applied_is_refused(given, named):
    with pytest.raises(ValueError, match=named):
        select([0.1, 0.2], [True, False], [0.3], **given)
