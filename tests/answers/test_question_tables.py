import gzip
import json

import numpy as np
import pandas as pd
import pytest

from calibrant.cohorts.read import index_cohort
from calibrant.errors import InputError
from calibrant.generators.table import import_samples
from calibrant.io.artifacts import read_parquet
from calibrant.io.tables.read import read_table

ROWS = [
    {"id": 7, "question": "Who wrote it?", "references": ["Ann O'Neil", 'A. "Nan" Neil, Jr.']},
    {"id": 8, "question": "How many\u2028are left?", "references": ["None"]},
    {"id": 9, "question": "Où?", "references": ["Zürich", "1.50"]},
]
REPORTS = ['Ann O\'Neil\x1fA. "Nan" Neil, Jr.', "None", "Zürich\x1f1.50"]


def lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


@pytest.fixture
def read(tmp_path):
    def read_(rows, *columns):
        (tmp_path / "q.jsonl").write_text(lines(rows), encoding="utf-8")
        return index_cohort([tmp_path / "q.jsonl"], "answers", columns)

    return read_


def spelled(how):
    return pd.DataFrame(ROWS).assign(references=[how(row["references"]) for row in ROWS])


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("q.jsonl", lambda path: path.write_bytes(lines(ROWS).encode("utf-8-sig"))),
        ("q.ndjson", lambda path: path.write_bytes(lines(ROWS).replace("\n", "\r\n\r\n").encode())),
        ("q.jsonl.gz", lambda path: path.write_bytes(gzip.compress(lines(ROWS).encode()))),
        ("q.parquet", lambda path: pd.DataFrame(ROWS).to_parquet(path)),
        ("json.csv", lambda path: spelled(json.dumps).to_csv(path, index=False)),
        ("pandas.csv", lambda path: pd.DataFrame(ROWS).to_csv(path)),
        ("numpy.csv", lambda path: spelled(np.array).to_csv(path, index=False)),
        ("long.csv", lambda path: pd.DataFrame(ROWS).explode("references").to_csv(path)),
    ],
)
def test_every_way_of_saving_gives_the_same_questions(tmp_path, name, write):
    write(tmp_path / name)
    studies = index_cohort([tmp_path / name], "answers", ["Question"]).studies
    assert studies["study_id"].tolist() == ["7", "8", "9"]
    assert studies["report"].tolist() == REPORTS
    assert studies["field:Question"].tolist() == [row["question"] for row in ROWS]


def test_json_lines_keeps_numbers_as_written_and_numbers_its_lines(tmp_path):
    text = '{"id": 12345678901234567891, "a": 1.50}\n\n{"id": null, "b": true, "a": "x\\ud83d"}'
    (tmp_path / "t.jsonl").write_text(text)
    assert read_table(tmp_path / "t.jsonl").to_dict("index") == {
        1: {"id": "12345678901234567891", "a": "1.50", "b": ""},
        3: {"id": "", "a": "x?", "b": "true"},
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": 1}\n{"a": "SECRET', "line 2 is not one whole JSON object"),
        ('["SECRET"]', "line 1 is not"),
        ("[" * 100_000, "line 1 is not"),
        ("\n", "empty"),
        (json.dumps({"a": "x" * 1_000_001}), "line 1: a cell is over the limit"),
    ],
    ids=["cut", "list", "deep", "empty", "long"],
)
def test_bad_json_lines_are_named(tmp_path, text, message):
    (tmp_path / "t.jsonl").write_text(text)
    with pytest.raises(InputError, match=message) as error:
        read_table(tmp_path / "t.jsonl")
    assert "SECRET" not in str(error.value)


def test_an_answer_in_brackets_is_one_answer(read):
    rows = [{"question": "Range?", "answer": "[1, 2]"}, {"question": "Who?", "answer": ["a", 3]}]
    assert set(read(rows).studies["report"]) == {"[1, 2]", "a\x1f3"}


def test_without_ids_a_repeated_question_is_one_group_in_any_order(read):
    asked = ["Who wrote it?", "Why?", "who  wrote it", "Who wrote it?"]
    rows = [{"question": question, "answer": "Ann"} for question in asked]
    studies = read(rows, "question").studies
    assert studies["study_id"].nunique() == 4
    assert sorted(studies["patient_id"].value_counts()) == [1, 3]
    assert read(rows[::-1], "question").studies.equals(studies)


def test_a_question_that_two_users_asked_stays_with_the_first(read):
    asked = [("b", "Why?", "2026-02-01"), ("a", "why", "2026-01-01"), ("b", "How?", "2026-03-01")]
    cohort = read([{"user": u, "question": q, "date": day, "answer": "x"} for u, q, day in asked])
    assert cohort.studies["patient_id"].tolist() == ["a", "b"]
    assert cohort.reasons() == {"same question as another user's": 1}


def test_a_decimal_point_makes_another_question(read):
    asked = {"a": "Is 1.5 whole?", "b": "Is 15 whole?", "c": "is 15 whole."}
    cohort = read([{"user": user, "question": text, "answer": "x"} for user, text in asked.items()])
    assert set(cohort.studies["patient_id"]) == {"a", "b"}


def test_questions_without_a_reference_are_counted_unless_verdicts_judge(read):
    rows = [*ROWS, {"id": 1, "question": "Why?"}, {"id": 2, "question": "", "references": ["x"]}]
    assert read(rows).reasons() == {"no question": 1, "no reference": 1}
    assert read([row | {"aligned": 1} for row in rows]).reasons() == {"no question": 1}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"id": 7}, "row 4: its id is listed above for another question"),
        ({"id": None}, "row 4: the id is missing"),
        ({"references": {"text": ["SECRET"]}}, "row 4: expected a text, or a whole list"),
        ({"references": '["SECRET", "b'}, "row 4: expected a text, or a whole list"),
    ],
)
def test_bad_rows_are_named(read, change, message):
    with pytest.raises(InputError, match=message) as error:
        read([*ROWS, {"id": 1, "question": "SECRET?", "references": ["x"]} | change])
    assert "SECRET" not in str(error.value)


def test_a_prompt_gets_a_passage_but_no_copy_of_the_reference(read):
    rows = [
        row
        | {"passage": f"It is {row['references'][0]}, they say.", "aligned": row["id"] > 7}
        | {"hint": row["references"][-1].upper(), "all": row["references"], "ok": row["id"] > 7}
        for row in ROWS
    ]
    assert list(read(rows, "passage").studies.filter(like="field:")) == ["field:passage"]
    for name in ("hint", "all", "ok", "references"):
        with pytest.raises(InputError, match=f"{{{name}}}, which copies the reference"):
            read(rows, name)
    with pytest.raises(InputError, match=r"{topic}, which q\.jsonl lacks"):
        read(rows, "topic")


@pytest.mark.parametrize("with_ids", [True, False])
def test_a_row_of_samples_has_its_greedy_answer_first(read, tmp_path, with_ids):
    rows = [
        {"question": f"Q{n}?", "answer": "x", "greedy": n, "samples": ["", "b c"], "aligned": n}
        | {"log_likelihoods": [-1, -2, -3.5], "text": "A passage."}
        | ({"id": n} if with_ids else {})
        for n in (0, 1)
    ]
    ids = read(rows, "question").studies.sort_values("field:question")["study_id"]
    import_samples(tmp_path / "q.jsonl", ids, tmp_path)
    samples = read_parquet(tmp_path / "samples.parquet")
    assert samples["text"].tolist() == ["0", "", "b c", "1", "", "b c"]
    assert samples["sample"].tolist() == [0, 1, 2] * 2
    assert samples["log_likelihood"].tolist() == [-1, -2, -3.5] * 2
    assert read_parquet(tmp_path / "verdicts.parquet")["aligned"].tolist() == [False, True]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"samples": ["a"]}, "row 3: every study needs the same number of samples"),
        ({"samples": []}, "row 3: there are no samples"),
        ({"id": 7}, "row 3: its id is listed above"),
    ],
)
def test_bad_rows_of_samples_are_named(tmp_path, change, message):
    rows = [row | {"samples": ["a", "b"]} for row in ROWS]
    (tmp_path / "s.jsonl").write_text(lines([*rows[:2], rows[2] | change]), encoding="utf-8")
    with pytest.raises(InputError, match=message):
        import_samples(tmp_path / "s.jsonl", ["7", "8", "9"], tmp_path)
