"""Coverage, by seeded simulation. Each bound allows three standard errors."""

import numpy as np
import pytest
from scipy import stats

from calibrant import PredictionSets
from calibrant.conformal.sets.tuning import tuning_rows

NEW = 200


def coverages(draw, n_draws, **options):
    found = []
    for seed in range(n_draws):
        logits, labels, *groups = draw(seed)
        fitted = PredictionSets(**options).fit(logits[NEW:], labels[NEW:], *groups)
        found.append(fitted.predict(logits[:NEW])[np.arange(NEW), labels[:NEW]].mean())
    return np.array(found)


def margin(found):
    return 3 * stats.sem(found)


@pytest.mark.parametrize("allow_empty", [False, True])
@pytest.mark.parametrize("score", ["aps", "raps", "saps", "lac"])
def test_coverage_with_50_rows_follows_its_law(generate, score, allow_empty):
    options = {"score": score, "scaling": None, "allow_empty": allow_empty}
    found = coverages(lambda seed: generate(NEW + 50, seed=seed), 400, **options)
    law = stats.betabinom(NEW, 46, 5)  # the 46th smallest of 50 scores
    assert found.mean() == pytest.approx(law.mean() / NEW, abs=margin(found))
    assert found.std() == pytest.approx(law.std() / NEW, rel=0.15)


@pytest.mark.parametrize(
    "options", [{"score": "lac"}, {"score": "raps"}, {"scaling": "vector"}, {"scaling": "entropy"}]
)
def test_coverage_holds_after_tuning_on_few_rows(generate, options):
    found = coverages(lambda seed: generate(NEW + 50, seed=seed), 100, **options)
    assert found.mean() == pytest.approx(0.9, abs=margin(found))  # 39 rows calibrate: exactly 0.9


@pytest.mark.parametrize("score", ["aps", "raps", "saps", "lac"])
@pytest.mark.parametrize("case", ["tied", "constant", "duplicate"])
def test_coverage_holds_with_ties_and_duplicates(generate, case, score):
    def draw(seed):
        logits, labels = generate(NEW + 49, 20, seed)
        if case == "duplicate":
            rows = np.random.default_rng(seed).integers(6, size=len(labels))
            return logits[rows], labels[rows]
        return (logits / 3).round() * (case == "tied"), labels

    found = coverages(draw, 150, score=score, scaling=None, allow_empty=True)
    assert found.mean() >= 0.9 - margin(found)


def test_coverage_holds_when_few_patients_repeat(generate):
    def draw(seed):
        logits, labels = generate(NEW + 24, seed=seed)
        patients = np.repeat(np.arange(24), np.random.default_rng(seed).geometric(0.2, 24) % 9 + 4)
        rows = np.concatenate([np.arange(NEW), NEW + patients])
        return logits[rows], labels[rows], patients

    grouped = coverages(draw, 400, score="aps", scaling=None)
    ungrouped = coverages(lambda seed: draw(seed)[:2], 400, score="aps", scaling=None)
    assert grouped.mean() >= 0.9 - margin(grouped)
    assert ungrouped.mean() < grouped.mean() - margin(grouped - ungrouped)


def test_tuning_takes_whole_patients():
    rng = np.random.default_rng(0)
    patients = rng.integers(100, size=1000)
    rows = tuning_rows(np.zeros(1000, int), patients, 0.1, False, rng)
    assert len(rows) > 100
    assert not set(patients[rows]) & set(np.delete(patients, rows))


@pytest.mark.parametrize(
    "options", [{"score": "aps"}, {"scaling": "vector"}, {"scaling": "temperature"}]
)
def test_calibration_rows_never_reach_tuning(generate, options):
    logits, labels = generate(400)
    rows = tuning_rows(labels, None, 0.1, False, np.random.default_rng([0, 1]))
    others, other_labels = generate(400, seed=1)
    others[rows], other_labels[rows] = logits[rows], labels[rows]
    first = PredictionSets(**options).fit(logits, labels)
    second = PredictionSets(**options).fit(others, other_labels)
    assert (first.n_tuning_, first.n_calibration_) == (121, 279)
    assert first.rule_.score == second.rule_.score
    np.testing.assert_array_equal(first.rule_.transform.biases, second.rule_.transform.biases)
    assert first.rule_.threshold != second.rule_.threshold


@pytest.mark.filterwarnings("ignore:.*too few calibration rows")
@pytest.mark.parametrize("score", ["lac", "aps"])
def test_class_conditional_sets_cover_hard_and_rare_classes(score):
    def draw(rng, n_rows, shares):
        labels = rng.choice(4, n_rows, p=shares)
        return rng.normal(size=(n_rows, 4)) + np.eye(4)[labels] * [3, 3, 0.5, 1], labels

    found = {True: [], False: []}
    for seed in range(60):
        rng = np.random.default_rng(seed)
        known, (logits, labels) = draw(rng, 300, [0.5, 0.37, 0.1, 0.03]), draw(rng, 400, None)
        for conditional, rows in found.items():
            fitted = PredictionSets(score=score, class_conditional=conditional).fit(*known)
            covered = fitted.predict(logits)[np.arange(400), labels]
            rows.append([covered[labels == label].mean() for label in range(4)])
    assert (np.mean(found[True], axis=0) >= 0.9 - margin(found[True])).all()
    assert np.mean(found[False], axis=0)[2] < 0.8


def test_rare_classes_are_in_every_set_unless_pooled(generate):
    logits, labels = generate(2000)
    keep = (labels > 1) | (np.cumsum(labels == 1) == 1) & (labels == 1)  # no 0, and one 1
    with pytest.warns(UserWarning, match="2 of 10 classes have too few"):
        strict = PredictionSets(class_conditional=True).fit(logits[keep], labels[keep])
    pooled = PredictionSets(class_conditional=True, pool_rare_classes=True)
    sets = pooled.fit(logits[keep], labels[keep]).predict(logits)
    assert strict.rare_classes_.tolist() == pooled.rare_classes_.tolist() == [0, 1]
    assert strict.predict(logits)[:, :2].all()
    assert sets[:, :2].mean() < 0.4
    assert sets[labels == 0, 0].mean() > 0.8


@pytest.mark.parametrize(
    ("options", "targets"),
    [({"score": "aps"}, (1.95, 5.4)), ({"score": "raps"}, (1.70, 3.7)), ({}, (1.56, 2.8))],
)
def test_sizes_on_cifar100(shared, options, targets):
    with np.load(shared / "cifar100" / "resnet50_logits.npz") as file:
        logits, labels = file["logits"], file["labels"]
    for alpha, target in zip((0.1, 0.05), targets, strict=True):
        sizes, covered = [], []
        for seed in range(20):
            known, new = np.split(np.random.default_rng(seed).permutation(10_000), 2)
            fitted = PredictionSets(alpha, **options).fit(logits[known], labels[known])
            sets = fitted.predict(logits[new])
            sizes.append(sets.sum() / 5000)
            covered.append(sets[np.arange(5000), labels[new]].mean())
        assert np.mean(sizes) <= target
        assert np.mean(covered) >= 1 - alpha - 0.005
