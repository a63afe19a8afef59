import pandas as pd

from calibrant.cohorts.formats.questions import read_groups
from calibrant.cohorts.ingest import ingest
from calibrant.cohorts.labels import UNLABELLED
from calibrant.cohorts.read import index_cohort
from calibrant.io.artifacts import write_parquet


def test_an_added_question_that_another_user_asked_is_left_out(tmp_path):
    asked = pd.DataFrame({"question": ["Who?", "Where?"], "user": ["ann", "bo"], "answer": "x"})
    asked.to_csv(tmp_path / "q.csv", index=False)
    later = pd.DataFrame({"question": ["who", "Where?", "New?", "NEW"]})
    added = pd.DataFrame(
        {
            "study_id": pd.Series(list("abcd")) + "~" + read_groups(later),
            "patient_id": ["cy", "BO", "cy", "di"],
            "date": pd.NaT,
            "report": "x",
            **UNLABELLED,
        }
    )
    write_parquet(added, tmp_path / "added/studies.parquet")
    cohort = index_cohort([tmp_path / "q.csv"], "answers")
    kept = ingest(cohort, tmp_path / "out", 8, tmp_path, tmp_path / "memo", tmp_path / "added")
    assert kept.left_out["study_id"].str[0].tolist() == ["a", "d"]
    assert kept.reasons() == {"same question as another user's": 2} and len(kept.studies) == 4
