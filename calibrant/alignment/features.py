"""The uncertainty features, for any model's sampled texts."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from calibrant.alignment.uncertainty import (
    UNCERTAINTY_FEATURES,
    feature_of,
    lexical_features,
    nli_features,
)
from calibrant.errors import InputError
from calibrant.lexical import words

BATCH = 1000


def uncertainty_features(
    samples: Iterable[Iterable[str]],
    nli: Any = None,
    log_likelihoods: Any = None,
    temperature: float = 1.0,
    cutoff: float = 0.9,
) -> pd.DataFrame:
    """A row of features for each list of sampled texts, whose first is the draft.

    nli: the name or folder of an NLI model; or for each list of M texts its logits, (M, M, 3), by
        premise, hypothesis and (entailment, neutral, contradiction). Without it, only the four
        features that need no model are returned, instead of all 12.
    log_likelihoods: for each list, each text's. Without them, semantic entropy weighs texts alike.
    """
    studies = as_studies(samples)
    if not temperature > 0:
        raise InputError(f"temperature must be above 0, not {temperature}")
    logits = None if nli is None else _logits(nli, studies)
    likelihoods = [np.full(len(texts), np.nan) for texts in studies]
    if log_likelihoods is not None:
        likelihoods = _per_study(log_likelihoods, "log_likelihoods", [(len(t),) for t in studies])

    parts = []
    for rows in equal_sized(studies):
        draft = np.zeros(len(rows), np.intp)
        tokens = [[words(text) for text in studies[row]] for row in rows]
        columns = lexical_features(tokens, draft, [cutoff])
        if logits is not None:
            stacked = (np.stack([arrays[row] for row in rows]) for arrays in (logits, likelihoods))
            columns |= nli_features(next(stacked), next(stacked), draft, [temperature], [cutoff])
        parts.append(pd.DataFrame(columns, index=rows).rename(columns=feature_of))
    features = pd.concat(parts).sort_index().reset_index(drop=True)
    return features[[name for name in UNCERTAINTY_FEATURES if name in features]]


def as_studies(samples: Iterable[Iterable[str]]) -> list[list[str]]:
    studies = []
    for at, texts in enumerate(samples):
        study = list(texts) if isinstance(texts, Iterable) and not isinstance(texts, str) else []
        if not study or not all(isinstance(text, str) for text in study):
            raise InputError(f"samples must hold a list of texts for each study; item {at} isn't")
        studies.append(study)
    if not studies:
        raise InputError("samples is empty")
    return studies


def _logits(nli: Any, studies: list[list[str]]) -> list[np.ndarray]:
    if isinstance(nli, str) or hasattr(nli, "__fspath__"):
        return list(_model_logits(nli, studies))
    logits = _per_study(nli, "nli", [(len(texts), len(texts), 3) for texts in studies])
    for at, array in enumerate(logits):
        if not np.isfinite(array.max(axis=2)).all():
            raise InputError(f"nli has NaN or infinite logits in item {at}")
    return logits


def _model_logits(name: Any, studies: list[list[str]]) -> Iterable[np.ndarray]:
    from calibrant.alignment.entailment import Comparing
    from calibrant.models.hub import locate
    from calibrant.shards.job import InMemory

    return (logits for logits, _ in Comparing(locate(name)).logits(lambda: studies, InMemory()))


def _per_study(values: Any, name: str, shapes: Sequence[tuple[int, ...]]) -> list[np.ndarray]:
    arrays = [np.asarray(value, np.float64) for value in values]
    if len(arrays) != len(shapes):
        raise InputError(f"{name} has {len(arrays)} items for {len(shapes)} lists of samples")
    for at, (array, shape) in enumerate(zip(arrays, shapes, strict=True)):
        if array.shape != shape:
            raise InputError(f"{name}, item {at}, has shape {array.shape} instead of {shape}")
    return arrays


def equal_sized(studies: Sequence[Sequence[str]]) -> Iterable[np.ndarray]:
    """The places of lists with the same number of texts, a bounded number at a time."""
    sizes = [len(texts) for texts in studies]
    for size in set(sizes):
        rows = np.flatnonzero(np.equal(sizes, size))
        yield from (rows[at : at + BATCH] for at in range(0, len(rows), BATCH))
