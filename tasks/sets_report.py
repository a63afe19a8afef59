"""The sets flow's report: one page for all runs, and the lines that end a run."""

from pathlib import Path

import pandas as pd

from calibrant.io.artifacts import read_json, read_parquet
from calibrant.report.sets import headlines, sets_page
from calibrant.tasks.settings import Params


def run(params: Params) -> None:
    folders = {name: Path("data/evaluate", name) for name in params.sets.runs}
    tested = {name: read_json(folder / "tested.json") for name, folder in folders.items()}
    trials = pd.concat(
        read_parquet(folder / "trials.parquet").assign(run=name) for name, folder in folders.items()
    )
    sets_page(tested, trials).save(Path("data/report/sets.html"))
    lines = "".join(f"{line}\n" for line in headlines(tested, trials))
    Path("data/report/sets.txt").write_text(lines, encoding="utf-8")
