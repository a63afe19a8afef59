"""The shortcut for one row gives the sets of a batch."""

import numpy as np
import pytest

from calibrant import PredictionSets
from calibrant.conformal.sets.one_row import one_set

VARIANTS = {
    "float32": lambda logits: logits,
    "float64": lambda logits: logits.astype(np.float64) * 1.1 + 1000,
    "tied": lambda logits: logits.round(),
    "impossible classes": lambda logits: np.where(logits < -3.5, -np.inf, logits),
    "huge": lambda logits: logits * 1e6,
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("score", ["lac", "aps"])
@pytest.mark.parametrize("n_classes", [4, 70])
def test_a_row_alone_gets_the_set_that_it_gets_in_a_batch(generate, variant, score, n_classes):
    logits, labels = generate(120, n_classes)
    logits = VARIANTS[variant](logits)
    for temperature in (1e-4, 0.01, 1, 3, 1e5):
        for alpha, empty in ((0.02, False), (0.3, False), (0.6, True), (0.8, False)):
            fitted = PredictionSets(alpha, score, temperature=temperature, allow_empty=empty)
            # The calibration rows themselves, since one of them lies exactly on the threshold.
            sets = fitted.fit(logits, labels).predict(logits)
            np.testing.assert_array_equal([fitted.predict(row[None])[0] for row in logits], sets)


@pytest.mark.parametrize("score", ["lac", "aps"])
def test_the_shortcut_decides_ordinary_rows(generate, score):
    rule = PredictionSets(score=score, scaling=None).fit(*generate(500)).rule_
    rows = generate(200, seed=1)[0]
    left = [one_set(row[None], rule.score, rule.threshold, 0) is None for row in rows]
    assert np.mean(left) < 0.02
