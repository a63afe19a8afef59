"""Say which of the optional networks the score's features need.

They depend on these files and not on `fit.features`, so other changes to that rerun neither.
"""

from pathlib import Path

from calibrant.io.artifacts import write_json
from calibrant.tasks.settings import Params


def run(params: Params) -> None:
    for stage, family in (("nli", "uncertainty"), ("embed", "image")):
        write_json({"needed": family in params.fit.features}, Path(f"data/needs/{stage}.json"))
