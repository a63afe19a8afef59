"""Count test studies by group so that no count, nor a difference of counts, is of a few patients.

A count is safe if it is zero or covers at least FEWEST patients, as in the cell suppression
policy of the US Centers for Medicare & Medicaid Services.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from calibrant.conformal.selection.monitor import error_interval

FEWEST = 11
MOST_GROUPS = 30  # in one table; the smaller ones are merged

Rows = frozenset[int]
Told = list[set[Rows]]  # for each table, the sets of studies whose sizes follow from it
Groups = dict[str | None, Rows]  # None names the groups that were merged


@dataclass(frozen=True)
class Result:
    """A number that is None is withheld. `name` is None for merged groups."""

    name: str | None
    studies: int
    passed: int | None
    misaligned: int | None  # among those that passed
    interval: tuple[float, float] | None
    above: bool  # whether the error is clearly above alpha


class Disclosure:
    """Remembers what it has told, since one table can be subtracted from another.

    `tested` has `patient`, `passed` and `aligned`, and at least FEWEST patients.
    """

    def __init__(self, tested: pd.DataFrame, alpha: float) -> None:
        self._alpha, self._patients = alpha, pd.factorize(tested["patient"])[0]
        self._most = (FEWEST - 1) * int(np.bincount(self._patients).max())  # rows of too few
        self._wrong = ~tested["aligned"].to_numpy(bool)
        self._all, self._passed = frozenset(range(len(tested))), _rows(tested["passed"])
        self._misaligned = self._passed & _rows(self._wrong)
        # Telling how many of a group lie in one of a pair tells the other's number too.
        self._pairs = [
            (self._passed, self._all - self._passed),
            (self._misaligned, self._passed - self._misaligned),
        ]
        self.told: Told = []
        (self.overall,) = self.by(pd.Series("All", tested.index))

    def by(self, names: pd.Series) -> list[Result]:
        """In the order of `names` as categories. Studies without one join the merged groups."""
        kinds = pd.Categorical(names)
        sizes = np.bincount(kinds.codes + 1, minlength=len(kinds.categories) + 1)[1:]
        largest = np.sort(np.argsort(-sizes, kind="stable")[:MOST_GROUPS])
        groups: Groups = {kinds.categories[at]: _rows(kinds.codes == at) for at in largest}
        told: set[Rows] = set()
        groups = self._tellable({k: rows for k, rows in groups.items() if rows}, [self._all], told)
        if merged := self._all.difference(*groups.values()):
            groups[None] = merged
        with_passed = self._tellable(groups, self._pairs[0], told)
        with_error = self._tellable(with_passed, self._pairs[1], told)
        self.told.append(told)
        return [
            self._result(name, rows, name in with_passed, name in with_error)
            for name, rows in groups.items()
        ]

    def bound(self) -> tuple[int | None, float]:
        """In place of an overall error that is withheld: the number of misaligned drafts, rounded
        up to tens, if most that passed are aligned. And the upper end of the error's interval."""
        if self.overall.interval:
            return None, self.overall.interval[1]
        most = max(-(-len(self._misaligned) // 10), 1) * 10
        if len(self._passed) <= 2 * most or self._is_few(self._passed):
            return None, 1.0
        patients = self._patients[sorted(self._passed)]
        return most, error_interval(np.arange(len(patients)) < most, patients)[1]

    def _tellable(self, groups: Groups, parts: Iterable[Rows], told: set[Rows]) -> Groups:
        """The groups whose share in these parts can be told. Adds what that tells to `told`."""

        def cells(rows: Rows) -> set[Rows]:
            return {rows & part for part in parts}

        kept = [name for name, rows in groups.items() if self._is_safe(cells(rows))]
        kept.sort(key=lambda name: -len(groups[name]))
        while kept:
            # The total less the groups that are told gives the rest.
            rest = self._all.difference(*(groups[name] for name in kept))
            new = cells(rest).union(*(cells(groups[name]) for name in kept))
            if self._is_safe(told | new):
                told |= new
                break
            kept.pop()
        return {name: rows for name, rows in groups.items() if name in kept}

    def _is_safe(self, cells: set[Rows]) -> bool:
        return not any(map(self._is_few, cells)) and not any(
            self._leaves_few(cells, other) or self._leaves_few(other, cells)
            for other in (cells, *self.told)
        )

    def _leaves_few(self, wholes: set[Rows], parts: set[Rows]) -> bool:
        """Whether a cell less one or all of the parts within it leaves a few patients."""
        for whole in wholes:
            within = [part for part in parts if part < whole]
            close = [[part] for part in within if len(whole) - len(part) <= self._most]
            if within and any(self._is_few(whole.difference(*some)) for some in (within, *close)):
                return True
        return False

    def _is_few(self, rows: Rows) -> bool:
        return 0 < len(rows) <= self._most and len(set(self._patients[list(rows)])) < FEWEST

    def _result(self, name: str | None, rows: Rows, passes: bool, errors: bool) -> Result:
        passed = rows & self._passed
        places = np.array(sorted(passed), int)
        interval = error_interval(self._wrong[places], self._patients[places])
        return Result(
            name,
            len(rows),
            len(passed) if passes else None,
            len(rows & self._misaligned) if errors else None,
            interval if errors and passed else None,
            above=interval[0] > self._alpha and not self._is_few(passed),
        )


def _rows(marked: np.ndarray | pd.Series) -> Rows:
    return frozenset(np.flatnonzero(marked).tolist())
