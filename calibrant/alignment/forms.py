"""The three forms in which a `Selector` takes evidence: scores, features and sampled texts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from calibrant.alignment.features import as_studies
from calibrant.conformal.inputs import as_array, as_scores
from calibrant.errors import InputError

Kind = Literal["scores", "features", "samples"]
LARGEST_FEATURE = 1e38  # trees compute in float32
_EXPECTED = (
    "evidence must hold a score, a row of features or a list of texts for each input; "
    "put a single input in a list"
)


@dataclass(frozen=True)
class Form:
    """What some evidence was like. A threshold holds only for more of the same."""

    kind: Kind
    names: Sequence[str] | None = None  # of the features
    fewest: int = 1  # numbers or texts in a row
    most: int = 1

    @classmethod
    def read(cls, evidence: Any) -> tuple["Form", Any]:
        """Also returns the rows: scores, (n,); features, (n, k); or lists of texts."""
        names, rows = _rows(evidence)
        if names is None and len(rows) and _is_texts(rows[0]):
            studies = as_studies(rows)
            return cls("samples", None, min(map(len, studies)), max(map(len, studies))), studies
        values = _numbers(rows)
        if values.ndim == 1:
            return cls("scores"), as_scores(values, "evidence")
        if (bad := ~(np.abs(values) <= LARGEST_FEATURE)).any():
            row, at = np.argwhere(bad)[0].tolist()
            name = names[at] if names else at
            raise InputError(f"feature {name!r} is missing, infinite or huge at index {row}")
        return cls("features", names, values.shape[1], values.shape[1]), values

    def more(self, evidence: Any) -> Any:
        """The rows of more evidence in this form, with named features in this form's order."""
        new, rows = Form.read(evidence)
        if not len(rows):
            return rows
        if new.kind != self.kind:
            raise InputError(f"the selector was fitted on {self}, but this evidence is {new}")
        if self.names and new.names and self.names != new.names:
            return rows[:, _places(self.names, new.names)]
        if new.fewest < self.fewest or new.most > self.most:
            raise InputError(f"the selector was fitted on {self}, but this evidence is {new}")
        return rows

    def __str__(self) -> str:
        count = self.most if self.fewest == self.most else f"{self.fewest} to {self.most}"
        described = {"features": f"rows of {count} features", "samples": f"lists of {count} texts"}
        return described.get(self.kind, self.kind)


def _rows(evidence: Any) -> tuple[list[str] | None, Any]:
    """A table's column names, if it has any, and its rows as a list or an array."""
    if hasattr(evidence, "to_pydict"):  # Arrow's tables
        _names(evidence.column_names)
        evidence = evidence.to_pydict()
    if isinstance(evidence, Mapping):
        return _names(evidence), _numbers(list(evidence.values())).T
    if hasattr(evidence, "columns"):
        return _names(list(evidence.columns)), evidence.to_numpy()
    if hasattr(evidence, "__array__") and (array := as_array(evidence)).ndim:
        return None, array.tolist() if array.dtype.kind == "O" else array
    if isinstance(evidence, str | bytes | np.ndarray) or not isinstance(evidence, Iterable):
        raise InputError(_EXPECTED)
    rows = list(evidence)
    if not (rows and isinstance(rows[0], Mapping)):
        return None, rows
    for at, row in enumerate(rows):
        if not isinstance(row, Mapping) or row.keys() != rows[0].keys():
            raise InputError(f"the row at index {at} has other features than the first row")
    return _names(rows[0]), [[row[name] for name in rows[0]] for row in rows]


def _names(columns: Iterable[object]) -> list[str]:
    names = list(map(str, columns))
    if len(set(names)) < len(names):
        raise InputError("two features have the same name")
    if "aligned" in map(str.lower, names):
        raise InputError("'aligned' can't be a feature")
    return names


def _is_texts(row: Any) -> bool:
    if isinstance(row, str):  # even "1912" is an answer here, and no score
        raise InputError(_EXPECTED)
    is_list = isinstance(row, Sequence) or np.ndim(row) > 0
    return is_list and any(isinstance(item, str) for item in row)


def _numbers(rows: Any) -> np.ndarray:
    try:
        values = np.asarray(rows, np.float64)
    except (TypeError, ValueError):
        raise InputError("features must be numbers, and as many in every row") from None
    if values.ndim not in (1, 2) or (len(values) and not values.size):
        raise InputError(_EXPECTED)
    return values


def _places(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    if missing := [name for name in wanted if name not in names]:
        raise InputError(f"the evidence lacks the feature {missing[0]!r}")
    if extra := [name for name in names if name not in wanted]:
        raise InputError(f"the selector was not fitted on a feature {extra[0]!r}")
    return [names.index(name) for name in wanted]
