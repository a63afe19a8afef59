"""The paper's 12 features of how far a study's samples disagree.

A feature that has settings gets a column for each: "Ecc entailment|temperature=3|cutoff=0.9".
Shapes: n studies of M samples.
"""

from collections.abc import Sequence

import numpy as np

from calibrant.lexical import Words, jaccard, rouge_l

TEMPERATURES = (0.1, 0.25, 0.5, 1.0, 3.0, 5.0, 7.0)
CUTOFFS = (0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
UNCERTAINTY_FEATURES = (
    *(
        f"{feature} {similarity}"
        for similarity in ("Jaccard", "entailment", "contradiction")
        for feature in ("EigV", "Deg", "Ecc")
    ),
    "NumSet",
    "Lexical similarity",
    "Semantic entropy",
)
AGREEMENT = "Agreement"  # not the paper's: a score that takes no verdicts
LENGTH_WEIGHT = 1e-6  # Beside agreement, length only orders ties: long texts seldom agree by luck.
ENTAILMENT, CONTRADICTION = 0, 2

Columns = dict[str, np.ndarray]


def feature_of(column: str) -> str:
    return column.partition("|")[0]


def lexical_features(
    studies: Sequence[Sequence[Words]], draft: np.ndarray, cutoffs: Sequence[float] = CUTOFFS
) -> Columns:
    """draft: (n,), the draft's place among each study's samples."""
    first, second = np.triu_indices(len(studies[0]), 1)
    similarity = rouge_l(studies)
    pairs = similarity[:, first, second]
    return {
        **_spectral(jaccard(studies), draft, cutoffs, "Jaccard"),
        "Lexical similarity": pairs.mean(axis=1) if len(first) else np.ones(len(studies)),
        AGREEMENT: agreement(similarity, draft),
    }


def agreement(similarity: np.ndarray, draft: np.ndarray) -> np.ndarray:
    """How alike the draft and the other samples are, and how alike any two are, as a geometric
    mean: a draft gains nothing from samples that agree on another answer.

    similarity: (n, M, M), symmetric.
    """
    size = similarity.shape[1]
    to_others = np.where(np.eye(size), 0.0, similarity).sum(axis=2) / max(size - 1, 1)
    return np.sqrt(to_others[np.arange(len(draft)), draft] * to_others.mean(axis=1))


def entailment(logits: np.ndarray) -> np.ndarray:
    """The chance that one sample follows from another, averaged over both ways: (n, M, M)."""
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True), dtype=np.float64)
    chances = odds[..., ENTAILMENT] / odds.sum(axis=-1)
    return (chances + chances.mT) / 2


def nli_features(
    logits: np.ndarray,
    log_likelihoods: np.ndarray,
    draft: np.ndarray,
    temperatures: Sequence[float] = TEMPERATURES,
    cutoffs: Sequence[float] = CUTOFFS,
) -> Columns:
    """logits: (n, M, M, 3), by premise, hypothesis and class. log_likelihoods: (n, M), or NaN."""
    by_class = np.ascontiguousarray(np.moveaxis(logits, -1, 0), dtype=np.float64)
    by_class = by_class - by_class.max(axis=0)
    columns: Columns = {}
    for temperature in temperatures:
        odds = np.exp(by_class / temperature)
        chances = odds / odds.sum(axis=0)
        directed = {"entailment": chances[ENTAILMENT], "contradiction": 1 - chances[CONTRADICTION]}
        for name, similarity in directed.items():
            symmetric = (similarity + similarity.mT) / 2
            columns |= _spectral(symmetric, draft, cutoffs, f"{name}|temperature={temperature:g}")
    return columns | _meanings(by_class[ENTAILMENT] > by_class[CONTRADICTION], log_likelihoods)


def _spectral(
    similarity: np.ndarray, draft: np.ndarray, cutoffs: Sequence[float], name: str
) -> Columns:
    identity = np.eye(similarity.shape[1])
    similarity = np.where(identity, 1.0, similarity)
    degree = similarity.sum(axis=2)
    laplacian = identity - similarity / np.sqrt(degree[:, :, None] * degree[:, None, :])
    eigenvalues, eigenvectors = np.linalg.eigh(laplacian)
    study = np.arange(len(draft))
    offsets = (eigenvectors[study, draft] - eigenvectors.mean(axis=1)) ** 2
    columns = {
        f"EigV {name}": np.maximum(0, 1 - eigenvalues).sum(axis=1),
        f"Deg {name}": len(identity) - degree[study, draft],
    }
    for cutoff in cutoffs:
        # Word counts put eigenvalues exactly on a cutoff, where rounding must not pick the side.
        below = eigenvalues < cutoff - 1e-9
        columns[f"Ecc {name}|cutoff={cutoff:g}"] = np.sqrt((offsets * below).sum(axis=1))
    return columns


def _meanings(follows: np.ndarray, log_likelihoods: np.ndarray) -> Columns:
    """Group samples that follow from each other, directly or through a chain of others."""
    size = follows.shape[1]
    same = ((follows & follows.mT) | np.eye(size, dtype=bool)).astype(np.float64)
    for _ in range(size.bit_length()):
        same = np.minimum(same @ same, 1)
    known = np.isfinite(log_likelihoods).all(axis=1, keepdims=True)
    logs = np.where(known, log_likelihoods, 0.0)
    weights = np.exp(logs - logs.max(axis=1, keepdims=True))
    weights /= weights.sum(axis=1, keepdims=True)
    group_weights = np.maximum((same * weights[:, None, :]).sum(axis=2), 1e-300)
    return {
        "NumSet": (1 / same.sum(axis=2)).sum(axis=1).round(),
        "Semantic entropy": np.abs((weights * np.log(group_weights)).sum(axis=1)),
    }
