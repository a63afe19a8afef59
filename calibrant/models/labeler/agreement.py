"""How well the labeler agrees with a table of labels."""

from collections.abc import Collection
from typing import Any

import numpy as np

from calibrant.conditions import CONDITIONS, reported

MIN_RECALL = 0.2


def agreement(
    predicted: np.ndarray, table: np.ndarray, unlearned: Collection[str] = ()
) -> dict[str, Any]:
    """Score positive or uncertain against the rest, for classes of shape (reports, conditions).

    A condition is undetected if the labeler finds under `MIN_RECALL` of its positives, or had
    too few to learn from. It is unchecked if the table has none. An undefined score is None.
    """
    found, true = reported(predicted), reported(table)
    counts = zip(CONDITIONS, (found & true).sum(0), found.sum(0), true.sum(0), strict=True)
    scores = {
        condition: {
            "f1": _ratio(2 * hits, calls + positives) if positives else None,
            "precision": _ratio(hits, calls),
            "recall": _ratio(hits, positives),
            "positives": int(positives),
        }
        for condition, hits, calls, positives in counts
    }
    missed = (found & true).sum(0) < MIN_RECALL * true.sum(0)
    return {
        "held_out_studies": len(table),
        "agreement": scores if len(table) else {},
        "undetected": [
            name for name, miss in zip(CONDITIONS, missed, strict=True) if miss or name in unlearned
        ],
        "unchecked": [name for name in CONDITIONS if not scores[name]["positives"]],
    }


def _ratio(part: int, whole: int) -> float | None:
    return round(float(part / whole), 4) if whole else None
