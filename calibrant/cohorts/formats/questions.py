"""A table with a row for each question, and its references. A question is a study.

Its patient is whoever asked it. Where the table doesn't say, that is the question itself, so
that a question which occurs twice never falls on both sides of a split.
"""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from calibrant.cohorts.fields import copies_answer, stored_fields
from calibrant.cohorts.images.table import DATE, IMAGE, read_dates, read_id_column
from calibrant.cohorts.patients import PATIENT, one_spelling
from calibrant.cohorts.studies import CONTENT, Cohort, Exclusion, assemble, field_columns
from calibrant.criteria import REFERENCE_SEPARATOR, alternatives
from calibrant.io.hashes import content_key
from calibrant.io.tables.columns import find_column, refuse_cells, require_column, texts
from calibrant.io.tables.lists import lists
from calibrant.io.tables.read import read_table
from calibrant.prompts import FIELD

ID = ("study_id", "study", "question_id", "qid", "id")
QUESTION = ("question", "question_text", "query", "prompt")
CONTEXT = ("context", "passage")
REFERENCES = (
    *("references", "reference", "reference_answers", "reference_answer"),
    *("gold_answers", "gold_answer", "correct_answer", "ground_truth", "answers", "answer"),
)
GROUP = (*PATIENT, "user_id", "user", "group_id", "group")
EXPECTED = (*ID, *QUESTION, *CONTEXT, *REFERENCES, *GROUP, *DATE)
# A mark between digits is part of the question: 1.5 is not 15.
_INCIDENTAL = re.compile(
    r"(?!(?<=\d)[.,:]\d)[\s?!.,;:'\"\u00bf\u00a1\u2018\u2019\u201c\u201d\u3002]"
)


class Questions:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.files = {"": str(path.resolve())}

    def read(self, columns: Sequence[str] = ()) -> Cohort:
        """With the prompt's `columns`. Rows that share an id may each give another reference."""
        table = read_table(self._path, EXPECTED)
        question = require_column(table, *QUESTION)
        rows = identify(table).assign(asked=_asked(table), report=read_references(table))
        rows["blank"] = texts(table, question) == ""
        for column, what in (("asked", "question"), ("patient_id", "user")):
            other = rows[column] != rows.groupby("study_id")[column].transform("first")
            refuse_cells(table, question, other, f"its id is listed above for another {what}")
        rows = rows.join(stored_fields(table, columns, rows["report"], copies_answer))
        if rows["study_id"].duplicated().any():
            rows["report"] = rows.groupby("study_id")["report"].transform(_merged)
        studies = rows.drop_duplicates("study_id").sort_values("date", kind="stable")

        reason = pd.Series("", studies.index, "str")
        if (studies["report"] != "").any() and not find_column(table, "aligned"):
            reason[studies["report"] == ""] = Exclusion.NO_REFERENCE.value
        reason[studies["blank"]] = Exclusion.NO_QUESTION.value
        studies[CONTENT] = studies["asked"].map(_question_key).astype("str")
        kept = studies[reason == ""]
        keys = kept[CONTENT]
        askers = kept.groupby(keys)["patient_id"].first().to_dict()
        repeated = kept.index[keys.map(askers) != kept["patient_id"]]
        reason[repeated] = Exclusion.REPEATED_QUESTION.value
        cohort = assemble(studies.assign(reason=reason), None, None, needs_text=False)
        return replace(cohort, askers=askers)


def asked_by_another(added: pd.DataFrame, askers: Mapping[str, str]) -> pd.Series:
    """Which questions of a study folder someone else has asked, in the cohort or above."""
    keys = added[CONTENT].mask(added[CONTENT] == "")
    first = added.groupby(keys)["patient_id"].first().to_dict() | dict(askers)
    return keys.notna() & (keys.map(first) != added["patient_id"])


def added_keys(added: pd.DataFrame) -> pd.Series:
    """An audited question's id ends in its key. Any other is known by its prompt's columns."""
    if CONTENT in added:
        return added[CONTENT]
    keys = added["study_id"].str.extract("~(q[0-9a-f]{16})$")[0]
    fields = added[field_columns(added)].rename(columns=lambda name: name.removeprefix(FIELD))
    if find_column(fields, *QUESTION):
        keys = keys.fillna(_asked(fields).map(_question_key))
    return keys.fillna("")


def read_asked(path: Path) -> dict[str, dict[str, str]]:
    """By study: its passage, if it has one, and its question."""
    table = read_table(path, EXPECTED)
    names = {"context": find_column(table, *CONTEXT), "question": find_column(table, *QUESTION)}
    cells = pd.DataFrame({name: texts(table, found) for name, found in names.items() if found})
    rows = (dict(zip(cells.columns, row, strict=True)) for row in cells.to_numpy(object))
    return dict(zip(question_ids(table), rows, strict=True))


def prompt_places(table: pd.DataFrame) -> tuple[str, str]:
    """How a prompt names this table's passage, if it has one, and its question."""
    passage = next((f"{{{name}}}\n\n" for name in CONTEXT if find_column(table, name)), "")
    return passage, next(f"{{{name}}}" for name in QUESTION if find_column(table, name))


def holds_questions(table: pd.DataFrame) -> bool:
    """A manifest of X-rays may have a clinical question too."""
    of_x_rays = find_column(table, *IMAGE[:4], "report", "findings", "impression")
    misnamed = find_column(table, *REFERENCES) and not find_column(table, *PATIENT)
    return bool(find_column(table, *QUESTION) or misnamed) and not of_x_rays


def identify(table: pd.DataFrame) -> pd.DataFrame:
    """Each row's study_id, patient_id and date."""
    ids, groups = question_ids(table), read_groups(table)
    patients = groups.where(groups != "", ids)
    return pd.DataFrame({"study_id": ids, "patient_id": patients, "date": read_dates(table)})


def read_groups(table: pd.DataFrame) -> pd.Series:
    """Each row's user, or else what its question shares with its repeats; "" for neither."""
    users = one_spelling(read_id_column(table, GROUP))
    if not find_column(table, *QUESTION):
        return users
    return users.where(users != "", _asked(table).map(_question_key)).astype("str")


def question_ids(table: pd.DataFrame) -> pd.Series:
    """The table's own ids. Without any, each is made from its question's text, so that it stays
    the same when rows are added or sorted."""
    if column := find_column(table, *ID):
        ids = read_id_column(table, ID)
        refuse_cells(table, column, ids == "", "the id is missing")
        return ids
    hashes = _asked(table).map(_hashed).astype("str")
    earlier = hashes.groupby(hashes).cumcount()
    return hashes.where(earlier == 0, hashes + "-" + (earlier + 1).astype("str"))


def read_references(table: pd.DataFrame) -> pd.Series:
    """Each row's references, joined by REFERENCE_SEPARATOR; "" where it has none."""
    column = find_column(table, *REFERENCES)
    cells = lists(table, column) if column else [[]] * len(table)
    return pd.Series([_joined(cell) for cell in cells], table.index, "str")


def _joined(references: Sequence[str]) -> str:
    apart = (reference.replace(REFERENCE_SEPARATOR, " ") for reference in references if reference)
    return REFERENCE_SEPARATOR.join(dict.fromkeys(apart))


def _merged(cells: pd.Series) -> str:
    return _joined([reference for cell in cells for reference in alternatives(cell)])


def _asked(table: pd.DataFrame) -> pd.Series:
    """The same words about another passage are another question."""
    asked = texts(table, require_column(table, *QUESTION))
    if context := find_column(table, *CONTEXT):
        asked = (texts(table, context) + "\n" + asked).str.strip()
    return asked.str.normalize("NFC")


def _question_key(question: str) -> str:
    return _hashed(_INCIDENTAL.sub("", unicodedata.normalize("NFKC", question).casefold()))


def _hashed(text: str) -> str:
    return f"q{content_key(text).hex()[:16]}"
