"""Labels that list a row's findings in one cell, as in "Effusion|Mass"."""

from collections.abc import Sequence

import numpy as np

from calibrant.conformal.inputs import RowError
from calibrant.conformal.sets.classes import find_names, unmarked

SEPARATOR = "|"
_NOTHING = ("no finding", "no findings", "none")


def are_lists(cells: np.ndarray, classes: Sequence[str] = ()) -> bool:
    """Whether a cell holds several labels. A class's own name may hold the separator too."""
    if cells.ndim != 1 or cells.dtype.kind != "U":
        return False
    joined = np.unique(cells[np.strings.find(cells, SEPARATOR) >= 0]).tolist()
    return -1 in find_names(joined, classes)


def listed_names(cells: np.ndarray) -> list[str]:
    """The distinct findings, sorted."""
    names = {name for cell in np.unique(cells).tolist() for name in _split(cell)}
    return sorted(name for name in names if not _is_nothing(name))


def as_flags(cells: np.ndarray, classes: Sequence[str], left_out: Sequence[str] = ()) -> np.ndarray:
    """(rows, classes) bool. An unknown name is refused: it may be a misspelt finding."""
    distinct, codes = np.unique(cells, return_inverse=True)
    lists = [_split(cell) for cell in distinct.tolist()]
    names = sorted({name for listed in lists for name in listed})
    places = np.maximum(find_names(names, classes), find_names(names, unmarked(classes)))
    column = dict(zip(names, places.tolist(), strict=True))
    spare = dict(zip(names, find_names(names, left_out), strict=True))
    unknown = {name for name in names if max(column[name], spare[name]) < 0}
    unknown = {name for name in unknown if not _is_nothing(name)}
    if unknown:
        faulty = np.array([not unknown.isdisjoint(listed) for listed in lists])
        raise RowError(int(faulty[codes].argmax()), "lists a label that is no class's name.")
    flags = np.zeros((len(distinct), len(classes)), dtype=bool)
    for row, listed in zip(flags, lists, strict=True):
        row[[column[name] for name in listed if column[name] >= 0]] = True
    return flags[codes]


def _split(cell: str) -> list[str]:
    return [name for part in cell.split(SEPARATOR) if (name := part.strip())]


def _is_nothing(name: str) -> bool:
    return name.casefold().replace("_", " ") in _NOTHING
