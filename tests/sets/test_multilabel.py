"""Several labels a row, in the library. All data here is generated, but for the NIH test."""

from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from calibrant import PredictionSets
from calibrant.errors import InputError

NAMES = ["Effusion", "Mass", "Hernia"]


def findings(n, seed=0, prevalence=(0.4, 0.25, 0.1)):
    rng = np.random.default_rng(seed)
    present = rng.random((n, len(prevalence))) < prevalence
    return rng.normal(size=present.shape) + 2 * present - 3, present


def risk_control(scores, present, alpha):
    """The highest threshold at which the losses, with the worst new row's, sum to at most 0."""
    alpha = Fraction(str(alpha))
    for least in sorted(scores[present], reverse=True):
        missed = int((present & (scores < least)).sum())
        if missed - alpha * int(present.sum()) + (1 - alpha) * scores.shape[1] <= 0:
            return least
    return -np.inf


@pytest.mark.parametrize("alpha", [0.05, 0.1, 0.3])
@pytest.mark.parametrize("decimals", [0, 6])
def test_sets_are_those_of_conformal_risk_control(alpha, decimals):
    (scores, present), new = findings(300), findings(500, 1)[0].round(decimals)
    scores = scores.round(decimals)
    pooled = PredictionSets(alpha).fit(scores, present)
    np.testing.assert_array_equal(pooled.predict(new), new >= risk_control(scores, present, alpha))
    each = PredictionSets(alpha, class_conditional=True).fit(scores, present)
    least = [risk_control(scores[:, [k]], present[:, [k]], alpha) for k in range(3)]
    np.testing.assert_array_equal(each.predict(new), new >= least)


def test_logits_and_probabilities_give_the_same_sets_but_do_not_mix():
    (scores, present), (new, _) = findings(300), findings(200, 1)
    on_logits, on_probabilities = (
        PredictionSets().fit(s, present) for s in (scores, expit(scores))
    )
    np.testing.assert_array_equal(on_logits.predict(new), on_probabilities.predict(expit(new)))
    with pytest.raises(InputError, match="calibration was on logits"):
        on_logits.predict(expit(new))
    with pytest.raises(InputError, match="outside 0 to 1"):
        on_probabilities.predict(new)


def test_a_rare_finding_is_never_ruled_out(tmp_path):
    scores, present = findings(300, prevalence=(0.4, 0.01, 0))
    with pytest.warns(UserWarning, match="2 of 3 classes"):
        fitted = PredictionSets(class_conditional=True).fit(scores, present, classes=NAMES)
    fitted.save(tmp_path / "sets.json")
    loaded = PredictionSets.load(tmp_path / "sets.json")
    scores[0] = -np.inf
    assert loaded.multilabel_
    assert loaded.rare_classes_.tolist() == ["Mass", "Hernia"]
    assert loaded.predict_classes(scores[:1]) == [["Mass", "Hernia"]]
    np.testing.assert_array_equal(loaded.predict(scores), fitted.predict(scores))


def test_rows_past_a_patients_limit_get_every_finding():
    scores, present = findings(600)
    fitted = PredictionSets().fit(scores, present, np.arange(600) // 2)
    low = np.full((4, 3), -9.0)
    with pytest.warns(UserWarning, match="2 of 4 rows"):
        sets = fitted.predict(low, ["a", "a", "b", "c"], earlier=[1, 1, 0, 2])
    assert sets.sum(axis=1).tolist() == [0, 3, 0, 3]
    with pytest.warns(UserWarning, match="1 of 1 rows"):
        assert fitted.predict(low[:1], earlier=2).all()


def test_uncertain_counts_as_true_and_tables_match_by_name():
    scores, present = findings(400)
    labels = pd.DataFrame(np.where(present, 1.0, np.nan), columns=NAMES)
    labels.iloc[::2] *= -1
    table = pd.DataFrame(scores, columns=[f"logit_{name}" for name in NAMES])
    expected = PredictionSets(class_conditional=True).fit(scores, present).predict(scores)
    for given in (labels[NAMES[::-1]], labels.astype("Int64")):
        fitted = PredictionSets(class_conditional=True).fit(table, given)
        assert fitted.classes_.tolist() == NAMES
        np.testing.assert_array_equal(fitted.predict(table.iloc[:, ::-1]), expected)


def test_one_finding_is_multilabel_and_one_column_of_labels_is_not():
    scores, present = findings(300)
    assert PredictionSets().fit(scores[:, :1], present[:, :1]).predict([[9]]).all()
    assert not PredictionSets().fit(scores, scores.argmax(axis=1)[:, None]).multilabel_


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s, y: (s, y[:, :2]), r"shape \(300, 2\)"),
        (lambda s, y: (s, y * 2), "not 1, 0, -1"),
        (lambda s, y: (s, y * 2 - 1), "absent finding as 0"),
        (lambda s, y: (s, np.where(y, "yes", "no")), "must be 1, 0, -1"),
        (lambda s, y: (s, [np.flatnonzero(row) for row in y]), "differ in length"),
        (lambda s, y: (s[:20], y[:20]), "at least 27 true findings"),
        (lambda s, y: (np.where(y, s, np.nan), y), "has a NaN"),
        (
            lambda s, y: (pd.DataFrame(s, columns=NAMES), pd.DataFrame(y, columns=list("abc"))),
            "no column for the scores' 'Effusion'",
        ),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(InputError, match=message):
        PredictionSets().fit(*change(*findings(300)))


def test_a_score_that_needs_a_softmax_is_refused():
    with pytest.raises(InputError, match="needs one label a row"):
        PredictionSets(score="aps").fit(*findings(300))


def patients(n, rng, most):
    """Up to `most` studies each. A patient's findings, and how hard they are, hardly change."""
    groups = np.repeat(np.arange(n), np.minimum(rng.geometric(0.4, n), most))
    present = (rng.random((n, 3)) < (0.5, 0.3, 0.2))[groups]
    hard = rng.normal(size=n)[groups] + 0.15 * np.bincount(groups)[groups]
    return 2 * present - hard[:, None] + rng.normal(0, 0.2, present.shape), present, groups


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("each", [False, True])
@pytest.mark.parametrize("most", [1, 30])
def test_the_share_of_true_findings_missed_is_at_most_alpha(each, most):
    rng, missed, true = np.random.default_rng(0), np.zeros(3), np.zeros(3)
    for _ in range(400):
        scores, present, groups = patients(100, rng, most)
        fitted = PredictionSets(0.2, class_conditional=each)
        fitted.fit(scores, present, groups if most > 1 else None)
        scores, present, groups = patients(300, rng, most)
        decided = ~fitted.over_limit(groups)
        missed += (present & ~fitted.predict(scores, groups)).sum(axis=0)
        true += present[decided].sum(axis=0)
    shares = missed / true if each else missed.sum() / true.sum()
    assert np.all((shares > 0.13) & (shares < 0.205))


def test_findings_are_counted_and_not_rows():
    """A few rows have every finding, and faintly. A mean of each row's share would miss 40%."""
    rng, missed, true = np.random.default_rng(0), 0, 0

    def rows(n):
        sick = rng.random((n, 1)) < 0.05
        return rng.normal(size=(n, 12)) - 6 * sick, sick | (np.arange(12) == 0)

    for _ in range(300):
        fitted, (scores, present) = PredictionSets().fit(*rows(200)), rows(200)
        missed, true = missed + (present & ~fitted.predict(scores)).sum(), true + present.sum()
    assert 0.03 < missed / true <= 0.1


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_on_chexnet_the_miss_rate_holds_with_sets_near_a_plain_quantiles(shared):
    table = pd.read_csv(shared / "nih/chexnet_predictions.csv.gz")
    scores, present = table.filter(like="prob_").to_numpy(), table.iloc[:, 2:16].to_numpy(bool)
    groups, results = table["patient_id"].to_numpy(), []
    for seed in range(20):
        known = (np.random.default_rng(seed).random(groups.max() + 1) < 0.5)[groups]
        fitted = PredictionSets().fit(scores[known], present[known], groups[known])
        sets = fitted.predict(scores[~known])
        plain = scores[~known] >= np.quantile(scores[known][present[known]], 0.1)
        results.append([1 - sets[present[~known]].mean(), sets.sum() / plain.sum()])
    missed, ratio = np.mean(results, axis=0)
    assert missed <= 0.1
    assert ratio <= 1.05


def test_the_manuals_example_runs():
    page = (Path(__file__).parents[2] / "docs/sets.md").read_text()
    example, names = page.split("## Several labels a row")[1].split("```")[1], {}
    exec(example.removeprefix("python"), names)
    assert names["findings"].predict(names["scores"][900:]).shape == (100, 3)
