"""Generated logits for the prediction set benchmarks."""

import numpy as np


def generate(
    n_rows: int, n_classes: int, signal: float, scale: float = 2, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Noise, with a lift of varying strength for the true class, and less for its family of ten."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(n_classes, size=n_rows)
    lifts = (signal * rng.lognormal(0, 0.5, n_rows)).astype(np.float32)
    logits = rng.standard_normal((n_rows, n_classes), dtype=np.float32)
    rows = np.arange(n_rows)
    logits[rows, labels] += lifts
    for member in range(10 if n_classes % 10 == 0 and n_classes > 10 else 0):
        logits[rows, labels // 10 * 10 + member] += 0.4 * lifts
    logits *= scale
    return logits, labels


def from_probabilities(
    n_rows: int, n_classes: int, spread: float, wrong_labels: float = 0, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Labels drawn from the logits' own softmax, so that no tuning can improve on LAC."""
    rng = np.random.default_rng(seed)
    logits = rng.standard_normal((n_rows, n_classes), dtype=np.float32)
    logits *= (spread * rng.lognormal(0, 0.3, (n_rows, 1))).astype(np.float32)
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    wrong = rng.random(n_rows) < wrong_labels
    return logits, np.where(wrong, rng.integers(n_classes, size=n_rows), labels)
