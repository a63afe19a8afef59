"""Sets for rows with any number of true classes, such as the findings of a chest X-ray.

The promise is E[true findings missed] <= alpha * E[true findings], so every finding weighs the
same. It is conformal risk control (arXiv 2208.02814) of the loss `missed - alpha * true`, which
for a row of at most B findings is at most B (1 - alpha). Among the scores of n true findings,
that asks for the rank ceil((n + B)(1 - alpha)): the usual one, with B in place of 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from calibrant.conformal.inputs import RowError, as_array
from calibrant.conformal.sets import calibration
from calibrant.conformal.sets import classes as naming
from calibrant.errors import InputError

_UNCERTAIN = -1


def is_multilabel(scores: Any, labels: Any) -> bool:
    """Whether the labels are a matrix. One column of them beside several of scores is a column."""
    try:
        shape = np.shape(labels)
    except ValueError:
        raise InputError(
            "The labels' rows differ in length. For several labels a row, give a matrix of 0 and "
            "1 with a column for each class."
        ) from None
    return len(shape) == 2 and (shape[1] != 1 or np.shape(scores)[1:] == (1,))


def as_present(labels: Any) -> np.ndarray:
    """(rows, classes) bool. As in CheXpert's tables, -1 is uncertain and empty is not mentioned.

    An uncertain finding counts as true, since a set must not rule out what a reader couldn't.
    """
    values = as_array(labels)
    if values.dtype == bool:
        return values
    try:
        if values.dtype.kind not in "fiu":
            empty = np.isin(np.strings.strip(values.astype(str)), ["", "None", "<NA>"])
            values = np.where(empty, 0, values).astype(np.float64)
    except (TypeError, ValueError):
        raise InputError("The labels must be 1, 0, -1 (uncertain) or empty in each cell.") from None
    present = abs(values) == 1
    if (faulty := ~present & (values != 0) & (values == values)).any():
        row = int(faulty.any(axis=1).argmax())
        raise RowError(row, "has a label that is not 1, 0, -1 (uncertain) or empty.")
    if present.all() and (values == _UNCERTAIN).any():
        raise InputError(
            "The labels are all 1 or -1, but -1 means uncertain, which counts as true. Write an "
            "absent finding as 0."
        )
    return present


def true_findings(
    labels: Any, shape: tuple[int, ...], names: Sequence[Any] | None
) -> tuple[np.ndarray, list[Any] | None]:
    """(rows, classes) bool in the order of the scores' columns, and the labels' names for them."""
    if np.shape(labels) != shape:
        raise InputError(
            f"The labels have shape {tuple(np.shape(labels))}, and the scores {shape}. Give one "
            "label a row, or a column of 0 and 1 for each column of scores."
        )
    present, own = as_present(labels), naming.class_names(labels, None, shape[1])
    if own is None or names is None:
        return present, own
    for wanted in (names, naming.unmarked(names)):
        order = naming.find_names(wanted, own)
        if -1 not in order:
            return present[:, order], [own[at] for at in order]
    if naming.is_numbering(own) or naming.is_numbering(naming.unmarked(names)):
        return present, None if naming.is_numbering(own) else own
    raise InputError(
        f"The labels have no column for the scores' {names[order.index(-1)]!r}. Rename it, or "
        "give the labels as a plain array in the order of the scores."
    )


def thresholds(
    matrix: np.ndarray,
    present: np.ndarray,
    groups: np.ndarray | None,
    alpha: float,
    class_conditional: bool,
    pool_rare: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The least score that puts each class in a set, and whether it is too rare to have its own."""

    def shared_by(columns: np.ndarray) -> float:
        rows, at = np.nonzero(present[:, columns])
        scores = -matrix[rows, columns[at]].astype(np.float64)
        patients = None if groups is None else groups[rows]
        return -calibration.threshold(scores, alpha, patients, least_weight=len(columns))

    every = np.arange(matrix.shape[1])
    if not class_conditional:
        return np.full(len(every), shared_by(every)), np.zeros(len(every), dtype=bool)
    least = np.array([shared_by(column) for column in every[:, None]])
    rare = least == -np.inf
    if pool_rare and rare.any():
        least[rare] = shared_by(every[rare])
    return least, rare


def check_enough_findings(present: np.ndarray, groups: np.ndarray | None, alpha: float) -> None:
    """For one threshold over all classes."""
    rows, n_classes = np.nonzero(present)[0], present.shape[1]
    patients = None if groups is None else groups[rows]
    if calibration.threshold_rank(len(rows), alpha, patients, n_classes) > len(rows):
        raise InputError(
            f"alpha {alpha} over {n_classes} classes needs at least "
            f"{calibration.rows_needed(alpha, n_classes)} true findings, and more if patients "
            f"repeat, but the calibration rows have {len(rows)}. Add rows, raise alpha, or ask "
            "for the guarantee for each class."
        )


def check_scores(matrix: np.ndarray) -> None:
    if matrix.size and np.isnan(matrix.min()):
        raise RowError(int(np.isnan(matrix).any(axis=1).argmax()), "has a NaN.")


def share_within_unit(matrix: np.ndarray) -> float:
    """The share of rows that could be probabilities."""
    outside = (matrix < 0) | (matrix > 1)
    return float(1 - outside.any(axis=1).mean()) if outside.any() else 1.0


@dataclass(frozen=True)
class MultilabelRule:
    """Only the order of scores matters, so logits and probabilities are compared as they are."""

    threshold: np.ndarray  # (classes,) the least score in a set
    within_unit: float  # the share of calibration's rows; 1 if they were probabilities

    def sets(self, matrix: np.ndarray) -> np.ndarray:
        if matrix.size:
            self._check(matrix)
        return np.asarray(matrix >= self.threshold)

    def to_json(self) -> dict[str, Any]:
        return {
            "least_scores": self.threshold.astype(str).tolist(),
            "within_unit": self.within_unit,
        }

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "MultilabelRule":
        return cls(np.array(content["least_scores"], np.float64), float(content["within_unit"]))

    def _check(self, matrix: np.ndarray) -> None:
        check_scores(matrix)
        if matrix.min() >= 0 and matrix.max() <= 1:
            # A few rows of logits can lie between 0 and 1 by chance; calibration tells how often.
            if max(self.within_unit, 0.01) ** len(matrix) < 1e-7:
                raise InputError(
                    "These rows are probabilities, but calibration was on logits. Give the same "
                    "kind of output to both."
                )
        elif self.within_unit == 1:
            row = int(((matrix < 0) | (matrix > 1)).any(axis=1).argmax())
            raise RowError(row, "has a value outside 0 to 1, but calibration is on probabilities.")
