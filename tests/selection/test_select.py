from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import false_discovery_control

from calibrant import select
from calibrant.conformal.selection.summary import outcome, shortfalls


def draw(rng, size, shift=0.5):
    scores = rng.normal(size=size)
    return scores, rng.random(size) < expit(shift + 2 * scores)


@given(
    st.lists(st.tuples(st.integers(0, 5), st.booleans(), st.integers(0, 20)), min_size=1),
    st.lists(st.integers(0, 6), max_size=12),
    st.integers(1, 19),
)
def test_equals_the_definition_in_fractions(rows, candidates, twentieths):
    scores, aligned, patients = zip(*rows, strict=True)
    weight = Fraction(sum(patients.count(patient) for patient in patients), len(rows))
    p_values = [
        (weight + sum(not good and score >= new for score, good, _ in rows)) / (len(rows) + weight)
        for new in candidates
    ]
    line = Fraction(twentieths, 20 * max(len(candidates), 1))
    cut = max((p for k, p in enumerate(sorted(p_values), 1) if p <= k * line), default=0)
    result = select(scores, aligned, candidates, twentieths / 20, patients)
    assert result.p_values.tolist() == [float(p) for p in p_values]
    assert result.selected.tolist() == [p <= cut for p in p_values]


def test_agrees_with_scipy_at_every_alpha():
    rng = np.random.default_rng(0)
    result = select(*draw(rng, 1000), rng.normal(size=777))
    adjusted = false_discovery_control(result.p_values)
    for alpha in (0.03, 0.1, 0.37):
        assert (result.at(alpha) == (adjusted <= alpha)).all()
    assert result.batches[None][0].smallest_alpha() == pytest.approx(adjusted.min())


def test_equal_scores_pass_nothing():
    assert not select([0.5] * 100, [True, False] * 50, [0.5] * 40).selected.any()


def test_a_perfect_score_does_not_pass_above_its_line():
    assert not select([0.9, 0.1, 0.5], [1, 0, 1], [1.0, 1.0]).selected.any()


@pytest.mark.parametrize(("rows", "alpha"), [(19, 0.05), (2, 1 / 3), (49, 0.02), (9999, 1e-4)])
def test_a_p_value_on_its_line_passes(rows, alpha):
    assert select(np.zeros(rows), np.ones(rows), [1], alpha).selected.all()
    assert not select(np.zeros(rows), np.ones(rows), [1], np.nextafter(alpha, 0)).selected.any()


def test_a_line_that_floats_would_miss():
    # p = 1/10 against 0.3 * 1/3, which in floats is 0.09999999999999999.
    selected = select([0] * 9, [1] + [0] * 8, [1, -1, -1], 0.3).selected
    assert selected.tolist() == [True, False, False]


def test_a_barred_candidate_never_passes_but_counts_in_the_batch():
    known = np.r_[np.zeros(39), -np.inf], np.ones(40)
    result = select(*known, [1, -np.inf], 0.1, break_ties=0)
    assert result.selected.tolist() == [True, False]
    assert result.p_values[1] == 1
    assert not select(*known, [1, *[-np.inf] * 9], 0.1).selected.any()


def test_breaking_ties_lowers_p_values_and_follows_the_seed():
    known = [0] * 100 + [1] * 100, [0] * 100 + [0] * 11 + [1] * 89
    assert not select(*known, [1] * 50, 0.05).selected.any()
    runs = [select(*known, [1] * 50, 0.05, break_ties=seed).p_values for seed in (0, 0, 1)]
    assert (runs[0] == runs[1]).all() and (runs[0] != runs[2]).any()
    assert runs[0].mean() < runs[0].max() <= 12 / 201


def test_distinct_patients_change_nothing_and_input_types_agree():
    rng = np.random.default_rng(1)
    scores, aligned = draw(rng, 200)
    plain = select(scores, aligned, scores + 0.1)
    column = pd.Series(scores, index=np.arange(200)[::-1]).to_frame()
    names = [f"p{at}" for at in range(200)]
    typed = select(column, pd.Series(aligned * 1.0), list(scores + 0.1), groups=names)
    assert (plain.p_values == typed.p_values).all() and plain.selected.any()


def test_strata_equal_separate_runs():
    rng = np.random.default_rng(2)
    (scores, aligned), new = draw(rng, 600), rng.normal(size=300)
    sites, new_sites = rng.choice(["a", "b"], 600), rng.choice(["unseen", "b", "a"], 300)
    patients = rng.integers(300, size=600)
    both = select(scores, aligned, new, 0.2, patients, calibration_strata=sites, strata=new_sites)
    for site in "ab":
        rows = sites == site
        alone = select(scores[rows], aligned[rows], new[new_sites == site], 0.2, patients[rows])
        assert (both.selected[new_sites == site] == alone.selected).all() and alone.selected.any()
    assert not both.selected[new_sites == "unseen"].any()
    (reason,) = shortfalls(both)
    assert "'unseen'" in reason and "no calibration studies" in reason


@pytest.mark.parametrize("break_ties", [False, True])
def test_fdr_holds_with_coarse_scores_and_a_gate(break_ties):
    rng = np.random.default_rng(3)
    results = []
    for seed in range(1500):
        scores, aligned = draw(rng, 250)
        scores = np.where(rng.random(250) < 0.1, -np.inf, scores.round())
        seed = seed if break_ties else None
        chosen = select(scores[:150], aligned[:150], scores[150:], 0.2, break_ties=seed)
        results.append(outcome(chosen.selected, aligned[150:]))
    results = pd.DataFrame(results)
    assert results["fdr"].mean() <= 0.2 + 2 * results["fdr"].sem()
    assert results["power"].mean() > 0.4


def test_the_advice_on_more_studies_and_on_alpha_is_enough_and_no_more():
    candidates = [1] * 5 + [-1] * 5

    def run(rows, alpha=0.1):
        return select([0] * (rows + 1), [1] * (rows + 1), candidates, alpha)

    assert "4 more labelled studies" in shortfalls(run(4))[0]
    assert run(8).selected.any() and not run(7).selected.any()
    assert "8 more labelled studies" in shortfalls(run(4), calibration_share=0.5)[0]
    assert "within reach is 0.167" in shortfalls(run(4))[0]
    assert run(4, 0.167).selected.any() and not run(4, 0.166).selected.any()


def test_more_studies_are_not_promised_to_a_useless_score():
    (reason,) = shortfalls(select([0.5] * 99, [0] * 49 + [1] * 50, [0.5] * 40))
    assert "misaligned too often" in reason and "within reach is 0.5." in reason
    lucky_top = select(np.arange(300), np.arange(300) % 2, np.arange(300) + 0.5)
    assert "misaligned too often" in shortfalls(lucky_top)[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"alpha": 10}, "between 0 and 1"),
        ({"alpha": float("nan")}, "between 0 and 1"),
        ({"scores": [1, np.nan]}, "scores has NaN at index 1"),
        ({"scores": [[1, 2], [3, 4]]}, "one value per row"),
        ({"scores": ["high"]}, "must be numbers"),
        ({"calibration_aligned": [1, 2, 0]}, "at index 1"),
        ({"calibration_aligned": [True, None, False]}, "at index 1"),
        ({"calibration_aligned": ["no", "no", "no"]}, "True or False"),
        ({"calibration_aligned": [1]}, "1 values for 3"),
        ({"calibration_scores": [], "calibration_aligned": []}, "empty"),
        ({"groups": ["a", np.nan, "b"]}, "groups is missing at index 1"),
        ({"groups": pd.array(["a", "b", None])}, "groups is missing at index 2"),
        ({"strata": ["a"]}, "both"),
    ],
)
def test_bad_input_is_named(change, message):
    good = {"calibration_scores": [1, 2, 3], "calibration_aligned": [0, 1, 1], "scores": [2]}
    with pytest.raises(ValueError, match=message):
        select(**good | change)
