"""Why fitted sets use their score and temperature, in words for the user."""

from typing import Any

from calibrant.conformal.sets.scores import Score

MULTILABEL_REASON = (
    "A row may have several labels, so each class is judged by its own score alone. No temperature "
    "changes that, so nothing was tuned."
)


def reason(params: dict[str, Any], score: Score, n_tuning: int) -> str:
    """It follows from what every format saves, so that loaded sets can say it too."""
    auto, scaling = params["score"] == "auto", params["scaling"]
    if params["temperature"] is not None:
        return "The temperature was given, so nothing was tuned."
    if scaling is None and not auto:
        return "The score was given, with no scaling, so nothing was tuned."
    if not n_tuning:
        return "The rows are too few to spare any for tuning at this alpha, so all calibrate."
    if scaling == "confts":
        if not auto:
            return "The score was given, and this temperature did best on the tuning rows."
        if (score.name, score.temperature) == ("lac", 1):
            return "Nothing gave clearly smaller sets than untuned LAC on the tuning rows."
        return "This score and temperature did best on the tuning rows."
    chosen = "This score did best on the tuning rows" if auto else "The score was given"
    return f"{chosen}, with {f'{scaling} scaling as asked' if scaling else 'no scaling'}."
