"""Conformal selection: p-values, then Benjamini-Hochberg (Gui, Jin and Ren, arXiv 2405.10301)."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np

from calibrant.conformal.inputs import (
    as_codes,
    as_counts,
    as_flags,
    as_level,
    as_limit,
    as_patients,
    as_scores,
    rows_by_stratum,
)
from calibrant.conformal.patients import earlier_studies, patient_weight, study_limit
from calibrant.errors import InputError


@dataclass(frozen=True, eq=False)
class Batch:
    """Candidates that are decided together, each set against the same calibration rows.

    A candidate's p-value is (w + rivals) / (n + w). Without repeats w is 1, as in the paper.
    """

    rivals: np.ndarray  # (m,) misaligned calibration rows that score at least as high
    barred: np.ndarray  # (m,) bool
    n_calibration: int
    weight: Fraction  # w: the size-weighted mean number of rows per calibration patient

    @classmethod
    def of(
        cls, calibration: np.ndarray, aligned: np.ndarray, patients: np.ndarray, scores: np.ndarray
    ) -> "Batch":
        misaligned = np.sort(calibration[~aligned])
        order = np.argsort(scores)  # searching in order is several times faster on large batches
        rivals = np.empty(len(scores), np.intp)
        rivals[order] = len(misaligned) - np.searchsorted(misaligned, scores[order], side="left")
        return cls(rivals, np.isneginf(scores), len(calibration), patient_weight(patients))

    def p_values(self) -> np.ndarray:
        # The formula alone could pass a barred draft, where nearly all drafts are aligned.
        return np.where(self.barred, 1.0, self._p_value(self.rivals))

    def selected(self, alpha: float) -> np.ndarray:
        """Benjamini-Hochberg. Rounding decides nothing: a p-value on its line passes."""
        rivals, ranks = self._steps()
        size, level = len(self.rivals), _as_fraction(alpha)
        near_or_under = self._p_value(rivals) * size <= alpha * ranks * (1 + 1e-9)
        for step in np.flatnonzero(near_or_under)[::-1]:
            p_value = (self.weight + int(rivals[step])) / (self.weight + self.n_calibration)
            if p_value * size <= level * int(ranks[step]):
                return (self.rivals <= rivals[step]) & ~self.barred
        return np.zeros(size, bool)

    def smallest_alpha(self) -> float:
        """The smallest alpha at which any of these candidates passes; 1 if there is none."""
        rivals, ranks = self._steps()
        return float(np.min(self._p_value(rivals) * len(self.rivals) / ranks, initial=1.0))

    def rows_short(self, alpha: float) -> int | None:
        """How many more calibration rows, with errors as frequent as here, would pass something.

        None if no number would: the best-scored rows are too often misaligned.
        """
        rivals, ranks = self._steps()
        lines = alpha * ranks / max(len(self.rivals), 1)
        room = lines - rivals / max(self.n_calibration, 1)
        # The top few of any score can be free of errors by luck, which promises nothing.
        telling = lines * self.n_calibration >= min(1, alpha * self.n_calibration / 2)
        reachable = telling & (room > 1e-12)
        if not reachable.any():
            return None
        needed = float(self.weight) * (1 - lines[reachable]) / room[reachable]
        return max(math.ceil(needed.min() - 1e-9) - self.n_calibration, 0)

    def _p_value(self, rivals: np.ndarray) -> np.ndarray:
        top, bottom = float(self.weight.numerator), float(self.weight.denominator)
        return (top + bottom * rivals) / (top + bottom * self.n_calibration)

    def _steps(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct counts of rivals, rising, and how many candidates have at most each."""
        counts = np.bincount(self.rivals[~self.barred])
        rivals = np.flatnonzero(counts)
        return rivals, np.cumsum(counts[rivals])


@dataclass(frozen=True, eq=False)
class Selection:
    selected: np.ndarray  # (m,) bool
    p_values: np.ndarray  # (m,)
    alpha: float
    # By stratum, which is None without strata: its candidates, and their places among all.
    batches: Mapping[Hashable, tuple[Batch, Any]] = field(repr=False)
    over_limit: np.ndarray = field(repr=False)  # (m,) bool: past the patient's first studies
    most_studies: int | None  # that limit; None without candidate_groups

    def at(self, alpha: float) -> np.ndarray:
        """What another alpha would select. The guarantee is for one chosen before looking."""
        selected = np.zeros(len(self.selected), bool)
        for batch, places in self.batches.values():
            selected[places] = batch.selected(as_level(alpha, "alpha"))
        return selected


def select(
    calibration_scores: Any,
    calibration_aligned: Any,
    scores: Any,
    alpha: float = 0.1,
    groups: Any = None,
    *,
    candidate_groups: Any = None,
    earlier: Any = None,
    most_studies: int | None = None,
    calibration_strata: Any = None,
    strata: Any = None,
    break_ties: int | None = None,
) -> Selection:
    """Pass candidates so that the expected share of misaligned ones among them is at most alpha.

    calibration_scores, calibration_aligned: (n,), from rows that played no part in the score.
    scores: (m,), higher for a candidate more likely aligned. Minus infinity never passes.
    groups: (n,), each calibration row's patient. Give it whenever patients repeat.
    candidate_groups: (m,), each candidate's patient. Only a patient's first `most_studies` rows
        then count, on both sides, and later candidates never pass. Give rows in order of time.
    earlier: (m,), how many studies each candidate's patient had in earlier calls.
    most_studies: by default, as many as 98.5% of the calibration patients stay within.
    calibration_strata, strata: (n,) and (m,). Each stratum is controlled apart, and one without
        calibration rows passes nothing.
    break_ties: a seed, to order equal scores at random. By default ties count against a candidate.
    """
    alpha = as_level(alpha, "alpha")
    calibration = as_scores(calibration_scores, "calibration_scores")
    if not len(calibration):
        raise InputError("calibration_scores is empty")
    aligned = as_flags(calibration_aligned, "calibration_aligned", len(calibration))
    patients = as_patients(groups, len(calibration))
    candidates = as_scores(scores, "scores")
    if break_ties is not None:
        calibration, candidates = _untie(calibration, candidates, break_ties)

    over_limit = np.zeros(len(candidates), bool)
    if candidate_groups is not None:
        if groups is None:
            raise InputError("candidate_groups needs groups, the calibration rows' patients")
        most_studies = as_limit(most_studies) or study_limit(patients)
        counted = earlier_studies(patients) < most_studies
        over_limit = _earlier(candidate_groups, earlier, len(candidates)) >= most_studies
    elif earlier is not None or most_studies is not None:
        raise InputError("earlier and most_studies need candidate_groups")

    batches = {}
    selected, p_values = np.zeros(len(candidates), bool), np.ones(len(candidates))
    for stratum, (known, new) in _strata(calibration_strata, strata, aligned, candidates).items():
        if candidate_groups is not None:
            known, new = _among(known, counted), _among(new, ~over_limit)
        batch = Batch.of(calibration[known], aligned[known], patients[known], candidates[new])
        selected[new], p_values[new] = batch.selected(alpha), batch.p_values()
        batches[stratum] = batch, new
    return Selection(selected, p_values, alpha, batches, over_limit, most_studies)


def _earlier(candidate_groups: Any, before: Any, rows: int) -> np.ndarray:
    within = earlier_studies(as_codes(candidate_groups, "candidate_groups", rows)[0])
    return within if before is None else within + as_counts(before, "earlier", rows)


def _among(rows: Any, kept: np.ndarray) -> np.ndarray:
    return np.arange(len(kept))[rows][kept[rows]]


def _strata(
    calibration_strata: Any, strata: Any, aligned: np.ndarray, candidates: np.ndarray
) -> dict[Hashable, tuple[Any, Any]]:
    """The calibration rows and the candidates of each stratum that has candidates."""
    if calibration_strata is None and strata is None:
        return {None: (slice(None), slice(None))}
    if calibration_strata is None or strata is None:
        raise InputError("give both calibration_strata and strata, or neither")
    known = dict(rows_by_stratum(calibration_strata, "calibration_strata", len(aligned)))
    new = rows_by_stratum(strata, "strata", len(candidates))
    return {stratum: (known.get(stratum, slice(0)), rows) for stratum, rows in new}


def _untie(calibration: np.ndarray, candidates: np.ndarray, seed: int) -> list[np.ndarray]:
    """Replace scores by their joint ranks, with equal ones in random order."""
    scores = np.concatenate([calibration, candidates])
    shuffled = np.random.default_rng(int(seed)).permutation(len(scores))
    ranks = np.empty(len(scores))
    ranks[shuffled[np.argsort(scores[shuffled], kind="stable")]] = np.arange(len(scores))
    return np.split(np.where(np.isneginf(scores), -np.inf, ranks), [len(calibration)])


@lru_cache
def _as_fraction(alpha: float) -> Fraction:
    """The number that was meant: 0.3 is 3/10, although the float lies just under it."""
    simple = Fraction(alpha).limit_denominator(10**7)
    return simple if float(simple) == alpha else Fraction(alpha)
