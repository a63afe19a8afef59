"""What a table says of its questions: who asked what, and which decided ones they are."""

from collections.abc import Iterator, Sequence

import pandas as pd

from calibrant.cohorts.fields import copies_answer, read_fields, stored_fields
from calibrant.cohorts.formats import questions
from calibrant.cohorts.formats.questions import CONTEXT, GROUP, QUESTION
from calibrant.cohorts.images.table import read_dates, read_id_column
from calibrant.cohorts.patients import study_keys
from calibrant.io.tables.columns import find_column, refuse_cells, require_column, texts
from calibrant.live.index import ID, RESPELLED, SENT_AS, Index
from calibrant.live.intake.arrivals import Arrival
from calibrant.live.intake.listing import days
from calibrant.live.reasons import Reason
from calibrant.prompts import FIELD


def about_questions(table: pd.DataFrame, ids: pd.Series) -> pd.DataFrame:
    """Each row's patient_id, which is its user's, its day, and its text's key as `content`."""
    keys = _keys(table)
    if column := find_column(table, *QUESTION):
        first = keys.mask(keys == "").groupby(ids).transform("first")
        fault = "its id is listed above for another question"
        refuse_cells(table, column, (keys != "") & (keys != first), fault)
    users = read_id_column(table, GROUP)
    return pd.DataFrame({"patient_id": users, "day": days(read_dates(table)), "content": keys})


def mark_repeats(arrivals: Sequence[Arrival], index: Index) -> None:
    """As in the cohort, a question counts only for the first user who asks it. Otherwise one
    popular question with a wrong answer could be most of what passes."""
    askers: dict[str, str] = {}
    for arrival in arrivals:
        if (key := arrival.content) and not arrival.fault:
            if key not in askers:
                askers[key] = index.asker(key) or arrival.patient
            if askers[key] != arrival.patient:
                arrival.fault = Reason.ASKED_BEFORE


def question_fields(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """The prompt's columns; and the question and its context in any case, for people to read."""
    fields = stored_fields(table, names, questions.read_references(table), copies_answer)
    named = [find_column(table, name) for name in names]
    found = (find_column(table, *spellings) for spellings in (QUESTION, CONTEXT))
    others = [column for column in found if column and column not in named]
    return read_fields(table, others).add_prefix(FIELD).join(fields)


def decided_questions(table: pd.DataFrame, index: Index) -> Iterator[list[str]]:
    """For each row, the decided questions that have its id and its text, as far as it has them."""
    require_column(table, *questions.ID, *QUESTION)
    ids, has_ids = questions.question_ids(table), find_column(table, *questions.ID)
    for name, respelled, key in zip(ids, study_keys(ids), _keys(table), strict=True):
        by_id = index.named(name, [ID]) or index.named(respelled, [RESPELLED])
        if not key:
            yield by_id
            continue
        by_text = index.named(key, [SENT_AS])
        both = [study for study in by_id if study in by_text]
        yield both or (index.named(f"study:{name}", [SENT_AS]) if has_ids else by_text)


def _keys(table: pd.DataFrame) -> pd.Series:
    """What the cohort takes for the patient of a question without a user; "" for no text."""
    column = find_column(table, *QUESTION)
    if column is None:
        return pd.Series("", table.index, "str")
    asked = table[[column, *filter(None, [find_column(table, *CONTEXT)])]]
    return questions.read_groups(asked).mask(texts(table, column) == "", "")
