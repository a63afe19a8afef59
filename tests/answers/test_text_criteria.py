import gzip
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer

from calibrant.criteria import REFERENCE_SEPARATOR, Texts
from calibrant.criteria.exact_match import ExactMatch
from calibrant.criteria.rouge_l import RougeL, best_rouge_l

SENTENCES = st.lists(
    st.sampled_from(["The", "the", "red,", "fox", "1972", "ran."]), max_size=9
).map(" ".join)
ORACLE = RougeScorer(["rougeL"])


def texts(cells):
    return Texts.of(cells, np.zeros((len(cells), 0), np.int8))


def aligned(criterion, draft, *references):
    return criterion.aligned(texts([draft]), texts([REFERENCE_SEPARATOR.join(references)]))[0]


@given(st.lists(st.tuples(SENTENCES, st.lists(SENTENCES, min_size=1, max_size=3)), max_size=4))
def test_rouge_l_is_that_of_rouge_score_with_the_closest_reference(rows):
    drafts = texts([draft for draft, _ in rows])
    references = texts([REFERENCE_SEPARATOR.join(some) for _, some in rows])
    expected = [ORACLE.score_multi(some, draft)["rougeL"].fmeasure for draft, some in rows]
    assert best_rouge_l(drafts, references) == pytest.approx(expected)


def test_verdicts_on_real_answers_are_those_of_rouge_score(shared):
    with gzip.open(shared / "qa/triviaqa_mistral.jsonl.gz", "rt") as file:
        rows = [json.loads(line) for line in file][::4]
    ours = [aligned(RougeL(), row["greedy"], *row["references"]) for row in rows]
    theirs = [ORACLE.score_multi(row["references"], row["greedy"])["rougeL"][2] for row in rows]
    # rouge-score drops accented letters and signs.
    assert np.mean(np.array(ours) == (np.array(theirs) >= 0.3)) > 0.99


def test_a_shared_sign_is_no_shared_word():
    for draft, reference in [("5%", "7%"), ("$5", "$70"), ("-5", "-7"), ("5 €", "7 €"), ("+", "=")]:
        assert not aligned(RougeL(), draft, reference)
        assert aligned(RougeL(1), draft, draft)
    assert not aligned(RougeL(1), ">5", "<5")


def test_a_measure_of_exactly_the_threshold_is_aligned():
    assert aligned(RougeL(), "a b c d e f g h i j", "a b c k l m n o p q")
    assert not aligned(RougeL(0.31), "a b c d e f g h i j", "a b c k l m n o p q")


@pytest.mark.parametrize("criterion", [RougeL(), ExactMatch()])
def test_any_script_any_reference_and_no_empty_draft(criterion):
    for right, wrong in [("東京", "大阪"), ("Москва", "Киев"), ("दिल्ली", "मुंबई")]:
        assert aligned(criterion, right, wrong, right)
        assert not aligned(criterion, right, wrong)
    for empty in ("", " ", "..."):
        assert not aligned(criterion, empty, empty)


@pytest.mark.parametrize(
    ("draft", "reference"),
    [
        ("The Beatles.", "beatles"),
        ("U.S.A.", "USA"),
        ('"An  apple"', "apple"),
        ("Lord of the Rings", "lord of rings"),
        ("1,000", "1000"),
        ("> 5", ">5"),
        ("\u22125.", "-5"),
        ("COVID-19", "covid19"),
        ("(A)", "a"),
        ("**A fox**", "fox"),
        ("Cafe\u0301", "CAFÉ"),
        ("**Paris**", "Paris"),
    ],
)
def test_exact_match_ignores_how_an_answer_is_written(draft, reference):
    assert aligned(ExactMatch(), draft, reference)


@pytest.mark.parametrize(
    ("draft", "reference"),
    [
        (">5", "<5"),
        ("-5", "5"),
        ("-$5", "$5"),
        ("1.5", "15"),
        ("1,5", "15"),
        (".5", "5"),
        ("1/2", "12"),
        ("10²", "102"),
        ("5%", "5"),
        ("C#", "C"),
        ("C++", "C"),
        ("O-", "O"),
        ("A", "The"),
        ("A, B", "B"),
        ("Vitamin A", "vitamin"),
        ("Vitamin deficiency", "vitamin A deficiency"),
        ("A and B", "and B"),
        ("6 / 2", "6 * 2"),
        ("5\u2030", "5"),
        ("Bob Dylan", "Bob Russell"),
    ],
)
def test_exact_match_keeps_what_changes_an_answer(draft, reference):
    assert not aligned(ExactMatch(), draft, reference)
