"""A table of generated questions and samples, from `init` to the page."""

import pandas as pd
import pytest

from .driver import MARKER, init


@pytest.mark.slow
def test_init_recognises_questions_and_run_leaves_out_the_digits(env, tmp_path, open_page):
    rows = [
        {
            "question": f"{MARKER} {n}?",
            "answer": f"{MARKER}{n}",
            "samples": [f"{MARKER}{n}"] * 3 if n % 3 else [MARKER, "no", "maybe"],
        }
        for n in range(300)
    ]
    pd.DataFrame(rows).to_json(tmp_path / "questions.jsonl.gz", orient="records", lines=True)
    workspace = init(tmp_path / "answers", env, "--cohort", tmp_path / "questions.jsonl.gz")
    outcome = workspace.run(settings={"study.splits": 2, "study.labelled": "[100]"})

    assert "report" in outcome.ran and "digits" not in outcome.ran
    assert MARKER not in outcome.text + (workspace / "dvc.lock").read_text()
    assert workspace.run().ran == set()
    assert "test answers passed" in open_page(workspace / "data/report/reports.html").content()
