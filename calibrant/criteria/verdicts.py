"""People's verdicts on the drafts, in place of a rule."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from calibrant.criteria import Texts
from calibrant.errors import InputError

NO_VERDICTS = (
    "there are no verdicts yet: judge a sample of the drafts with `calibrant review`, or give "
    "generate.samples a column `aligned`."
)


@dataclass(frozen=True)
class Verdicts:
    needs: ClassVar[Literal["report", "verdict"]] = "verdict"

    def aligned(self, drafts: Texts, references: Texts) -> np.ndarray:
        if references.verdicts is None:
            raise InputError(NO_VERDICTS)
        return references.verdicts

    def forgives(self) -> str:
        return ""

    def __str__(self) -> str:
        return "the supplied verdict says so"


KIND = Verdicts
