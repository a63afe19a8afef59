import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from calibrant.alignment import image_score
from calibrant.alignment.image_score import ImageScore
from calibrant.annotators import CHEST


@pytest.mark.parametrize(("studies", "width"), [(80, 10), (30, 100)])
def test_it_is_scikit_learns_ridge_on_standardised_embeddings(monkeypatch, studies, width):
    monkeypatch.setattr(image_score, "RIDGES", (0.5,))
    rng = np.random.default_rng(0)
    embeddings, new = (rng.normal(3, 1 + np.arange(width), (n, width)) for n in (studies, 9))
    wanted = CHEST.targets((rng.random((studies, 14)) < 0.1).astype(np.int8))
    score, _ = ImageScore.fit(embeddings, wanted, np.arange(studies), 0)
    scaler, wanted = StandardScaler().fit(embeddings), wanted.astype(float)
    oracle = Ridge(0.5 * studies).fit(scaler.transform(embeddings), wanted)
    expected = oracle.predict(scaler.transform(new)) - wanted.mean(axis=0)
    np.testing.assert_allclose(score.seen(new), expected, atol=1e-9)
