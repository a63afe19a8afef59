"""Have recent scores moved away from the calibration scores?

A Kolmogorov-Smirnov test over all studies, at each side's effective size. One random study for
each patient would be simpler, but frequent patients weigh more in a short window than in years of
calibration, and that alone would pass for drift.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import kolmogorov

from calibrant.conformal.selection.monitor import effective_size

LEVEL = 0.005  # for both windows together
WINDOWS = (100, 400)  # studies: one for a sudden shift, one for a slight one
STEP = 200  # a larger batch is looked at after each so many studies


@dataclass(frozen=True)
class Scores:
    values: np.ndarray  # (n,), minus infinity for a barred draft
    patients: np.ndarray  # (n,)

    def __getitem__(self, rows: slice) -> "Scores":
        return Scores(self.values[rows], self.patients[rows])


@dataclass(frozen=True)
class Shift:
    studies: int
    score: float  # where the two distributions differ most
    recent_above: float  # the shares of studies that score more than that
    calibration_above: float
    p_value: float

    def __str__(self) -> str:
        return (
            f"Scores have shifted: {self.recent_above:.0%} of the last {self.studies} studies "
            f"score above {max(self.score, 0):.2f}, against {self.calibration_above:.0%} at "
            f"calibration (p = {self.p_value:.1g})."
        )


def find_shift(calibration: Scores, recent: Scores) -> Shift | None:
    """The clearest shift in the windows at the end of `recent`, if one is beyond chance."""
    if not len(recent.values):
        return None
    shifts = (_compare(calibration, recent[-size:]) for size in WINDOWS)
    clearest = min(shifts, key=lambda shift: shift.p_value)
    return clearest if clearest.p_value <= LEVEL / len(WINDOWS) else None


def shifts_along(calibration: Scores, stream: Scores, new: int) -> list[Shift | None]:
    """For each of the stream's last `new` studies, the shift at the first look that includes it."""
    shifts: list[Shift | None] = []
    start = len(stream.values) - new
    for end in np.linspace(0, new, -(-new // STEP) + 1).round().astype(int)[1:]:
        shifts += [find_shift(calibration, stream[: start + end])] * (end - len(shifts))
    return shifts


def _compare(calibration: Scores, window: Scores) -> Shift:
    points = np.concatenate([calibration.values, window.values])
    then, now = (
        1 - np.searchsorted(np.sort(side.values), points, side="right") / len(side.values)
        for side in (calibration, window)
    )
    at = np.abs(now - then).argmax()
    size = 1 / (1 / effective_size(calibration.patients) + 1 / effective_size(window.patients))
    p_value = kolmogorov(abs(now[at] - then[at]) * np.sqrt(size))
    return Shift(len(window.values), *map(float, (points[at], now[at], then[at], p_value)))
