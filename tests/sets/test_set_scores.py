"""The scores against their published formulas, in decimal arithmetic that can't saturate."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from calibrant import PredictionSets
from calibrant.conformal.sets.blocks import Block, Rows, Transform
from calibrant.conformal.sets.calibration import rows_needed, threshold, threshold_rank
from calibrant.conformal.sets.scores import PENALTIES, Score

SCORES = list(PENALTIES)


def block_of(logits, labels=None, seed=0):
    return Block(Rows(logits, Transform(seed), labels), slice(0, None))


def published_scores(row, name, temperature, draw):
    weights = [(Decimal(float(logit)) / Decimal(str(temperature))).exp() for logit in row]
    total, draw, cost = sum(weights), Decimal(draw), Decimal(str(PENALTIES[name]))
    probabilities = [weight / total for weight in weights]
    for own in probabilities:
        likelier = [other for other in probabilities if other >= own]
        rank, top = len(likelier), max(likelier)
        aps = sum(likelier) - own + draw * own
        saps = draw * top if rank == 1 else top + (rank - 2 + draw) * cost
        yield {"lac": 1 - own, "aps": aps, "raps": aps + cost * (rank - 1), "saps": saps}[name]


@pytest.mark.parametrize("name", SCORES)
@pytest.mark.parametrize(
    ("n_classes", "temperature", "scale"), [(2, 1, 1), (7, 3, 1), (37, 0.2, 1), (18, 0.001, 0.08)]
)
def test_sets_are_those_of_the_published_formula(generate, name, n_classes, temperature, scale):
    logits, labels = generate(40 if scale == 1 else 20, n_classes)
    logits = (logits * scale * 256).round() / 256  # exact in float32, with a few ties
    draws = block_of(logits).draws
    with localcontext(prec=60 if scale == 1 else 600):
        scores = np.array(
            [
                list(published_scores(row, name, temperature, draw))
                for row, draw in zip(logits, draws, strict=True)
            ]
        )
    for alpha in (0.1, 0.3, 0.6):
        limit = sorted(scores[np.arange(len(labels)), labels])[
            threshold_rank(len(labels), alpha) - 1
        ]
        fitted = PredictionSets(alpha, name, temperature=temperature, allow_empty=True)
        sets = fitted.fit(logits, labels).predict(logits)
        near = np.vectorize(lambda score, limit=limit: 0 < abs(score - limit) < limit / 10**7)(
            scores
        )
        # A float32 softmax can't order two LAC scores that agree to seven digits.
        differs = (sets != (scores <= limit)) & ~(near & (name == "lac"))
        assert not differs.any()


@pytest.mark.parametrize(
    ("n", "alpha", "rank"),
    [(9, 0.7, 3), (99, 0.45, 55), (9, 1 - 0.9, 9), (9, np.float32(0.1), 9), (2, 1 / 3, 2)],
)
def test_the_threshold_is_the_exact_order_statistic(n, alpha, rank):
    assert threshold(np.arange(n, 0.0, -1), alpha) == rank
    logits = np.column_stack([np.zeros(n), np.linspace(-2, 2, n)])
    sets = PredictionSets(alpha, "lac", None, allow_empty=True).fit(logits, [0] * n).predict(logits)
    assert sets[:, 0].sum() == rank


@given(st.integers(1, 999))
def test_the_rows_needed_are_the_fewest_with_a_threshold(thousandths):
    alpha = thousandths / 1000
    needed = rows_needed(alpha)
    assert threshold_rank(needed, alpha) <= needed
    assert threshold_rank(needed - 1, alpha) > needed - 1


@given(
    arrays(
        np.float32,
        st.tuples(st.integers(1, 6), st.sampled_from([2, 5, 17, 40])),
        elements=st.floats(-64, 64, width=32) | st.sampled_from([0, 1, -np.inf]),
    ).filter(lambda logits: np.isfinite(logits).any(axis=1).all()),
    st.sampled_from(SCORES),
    st.sampled_from([0.001, 0.1, 1, 50]),
    st.booleans(),
)
def test_calibration_and_prediction_agree_to_the_bit(logits, name, temperature, allow_empty):
    score = Score(name, temperature, PENALTIES[name], allow_empty)
    scored = score.on(block_of(logits))
    every = scored.of_all()
    assert not np.isnan(every).any()
    for column in range(logits.shape[1]):
        own = score.on(block_of(logits, np.full(len(logits), column))).of_labels()
        np.testing.assert_array_equal(own, every[:, column])
        np.testing.assert_array_equal(scored.sets(own[0]), every <= own[0])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("name", SCORES)
def test_sets_do_not_collapse_at_small_temperatures(generate, name, dtype):
    logits, labels = generate(3000, 100)
    logits = logits.astype(dtype)
    sizes = []
    for temperature in (0.3, 0.05, 0.01, 0.001):
        fitted = PredictionSets(0.2, name, temperature=temperature, allow_empty=True)
        sets = fitted.fit(logits, labels).predict(logits)
        assert sets[np.arange(3000), labels].mean() == pytest.approx(0.8, abs=0.002)
        sizes.append(sets.sum(axis=1).mean())
    assert max(sizes) < 1.5 * sizes[0]


def test_confident_top_classes_keep_their_order(generate):
    logits, _ = generate(1000)
    labels = logits.argmax(axis=1)
    fitted = PredictionSets(0.3, "lac", temperature=0.001, allow_empty=True).fit(logits, labels)
    assert fitted.predict(logits).sum() == 701


def test_draws_are_uniform_and_follow_the_seed(generate):
    from scipy.stats import kstest

    logits = generate(5000)[0].astype(np.float16)
    first, second = (block_of(logits, seed=seed).draws for seed in (0, 1))
    assert kstest(first, "uniform").pvalue > 0.001
    assert abs(np.corrcoef([first, second, logits.max(axis=1)])[0, 1:]).max() < 0.05
