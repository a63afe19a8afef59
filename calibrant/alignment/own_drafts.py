"""Selection in one call, from any model's sampled texts and under the user's own criterion."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from calibrant.alignment.features import uncertainty_features
from calibrant.alignment.gates import MAX_REPETITION, gate
from calibrant.alignment.lexical import words
from calibrant.alignment.predictors import fit_predictor
from calibrant.alignment.splits import half_of_patients
from calibrant.conformal.inputs import as_codes, as_flags, as_level, as_patients
from calibrant.conformal.selection.bh import Selection, select
from calibrant.errors import InputError


def select_drafts(
    samples: Sequence[Sequence[str]],
    references: Sequence[Any],
    new_samples: Sequence[Sequence[str]],
    criterion: Callable[[str, Any], bool],
    alpha: float = 0.1,
    groups: Any = None,
    *,
    candidate_groups: Any = None,
    nli: str | None = None,
    predictor: str = "logistic",
    seed: int = 0,
) -> Selection:
    """Which drafts of `new_samples` can be passed. The first text of a list is its draft.

    samples, references: the labelled studies. Half of their patients (`groups`) fit a predictor
        on the uncertainty features, and half calibrate. New studies should be of other patients.
    candidate_groups: each new study's patient. Only a patient's first few studies then count, as
        in `select`, and a patient who fitted the predictor never passes.
    criterion(draft, reference): whether a draft is aligned.
    nli: the name or folder of an NLI model, for all 12 features instead of four.
    """
    alpha, known = as_level(alpha, "alpha"), len(samples)
    if len(references) != known:
        raise InputError(f"there are {len(references)} references for {known} lists of samples")
    if candidate_groups is not None and groups is None:
        raise InputError("candidate_groups needs groups, the labelled studies' patients")
    studies = [*samples, *new_samples]
    features = uncertainty_features(studies, nli).to_numpy()
    drafts = [next(iter(texts)) for texts in studies]
    verdicts = list(map(criterion, drafts, references))
    aligned = as_flags(verdicts, "the criterion's result", known)
    patients = as_patients(groups, known)

    trains = half_of_patients(patients, seed)
    training = features[:known][trains], aligned[trains], patients[trains]
    scores = fit_predictor(predictor, *training, seed).predict(features)
    scores[[bool(gate(draft, words(draft), MAX_REPETITION)) for draft in drafts]] = -np.inf
    calibration, new = (scores[:known][~trains], aligned[~trains]), scores[known:]
    if candidate_groups is not None:
        new[_trained(groups, trains, candidate_groups, len(new))] = -np.inf
    return select(*calibration, new, alpha, patients[~trains], candidate_groups=candidate_groups)


def _trained(groups: Any, trains: np.ndarray, candidate_groups: Any, rows: int) -> np.ndarray:
    """Which candidates are of a patient whose labels the predictor has seen."""
    codes, names = as_codes(groups, "groups", len(trains))
    seen = {names[code] for code in codes[trains]}
    codes, names = as_codes(candidate_groups, "candidate_groups", rows)
    return np.array([name in seen for name in names], bool)[codes]
