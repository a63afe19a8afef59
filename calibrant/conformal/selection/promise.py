"""What verdicts on passed drafts say of the promise that their error is within alpha."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from calibrant.conformal.selection.monitor import is_breach, log_evidence, upper_bound

SOURCES = 2  # later reports, and readers' verdicts. They share each level, used or not.
CONFIRMING_LEVEL = 0.05
DOUBTING_LEVEL = 0.1


class State(StrEnum):
    """In order: where sources differ, the later state prevails."""

    NOT_CONTRADICTED = "not contradicted"
    CONFIRMED = "confirmed"
    IN_DOUBT = "in doubt"
    BROKEN = "broken"


@dataclass(frozen=True)
class Weighed:
    state: State
    judged: int
    misaligned: int
    skipped: int
    waiting: int
    bound: float  # on the error, with all that wasn't judged taken for errors


def weigh(
    aligned: np.ndarray,
    patients: np.ndarray,
    covered: np.ndarray,
    alpha: float,
    most_studies: int,
    skipped: int = 0,
    strata: int = 1,
) -> Weighed:
    """One source's verdicts on one stratum.

    `aligned` is 1, 0 or NaN, in the order in which the verdicts came. The bound is over the
    `covered` drafts, which their verdicts must not have chosen. Of the NaN, a reader `skipped` so
    many: that can raise doubt, but proves no error, and so can't break the promise.
    """
    judged = ~np.isnan(aligned)
    wrong = aligned[judged] == 0
    evidence = log_evidence(wrong, patients[judged], alpha)
    level = CONFIRMING_LEVEL / SOURCES
    bound = upper_bound(aligned[covered] != 1, patients[covered], most_studies, level)
    too_many = wrong.sum() + skipped > round(alpha * (len(wrong) + skipped), 9)
    if is_breach(evidence, SOURCES * strata):
        state = State.BROKEN
    elif too_many or evidence >= -np.log(DOUBTING_LEVEL):
        state = State.IN_DOUBT
    else:
        state = State.CONFIRMED if bound < alpha else State.NOT_CONTRADICTED
    waiting = len(aligned) - len(wrong) - skipped
    return Weighed(state, len(wrong), int(wrong.sum()), skipped, waiting, bound)


def overall(strata: Iterable[Iterable[State]]) -> State:
    """From each stratum's states by source. To confirm takes one source, but every stratum."""
    each = [max(states, key=list(State).index) for states in strata]
    worst_first = State.BROKEN, State.IN_DOUBT, State.NOT_CONTRADICTED, State.CONFIRMED
    return min(each, key=worst_first.index, default=State.NOT_CONTRADICTED)
