import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from calibrant.annotators import CHEST
from calibrant.conditions import CONDITIONS, NEGATIVE, PATHOLOGIES, POSITIVE, UNCERTAIN
from calibrant.conditions.sides import LEFT, RIGHT, sides_of
from calibrant.criteria import Texts
from calibrant.criteria.findings import PAPER, Findings

NORMAL = {"No Finding": POSITIVE}
EFFUSION, PNEUMOTHORAX = "Pleural Effusion", "Pneumothorax"


def read(classes, text=""):
    return Texts.of([text], np.int8([[classes.get(name, 0) for name in CONDITIONS]]))


@pytest.mark.parametrize(
    ("draft", "reference", "by_paper", "by_default"),
    [
        (NORMAL, {PNEUMOTHORAX: POSITIVE}, True, False),
        ({PNEUMOTHORAX: POSITIVE}, NORMAL, True, False),
        ({PNEUMOTHORAX: UNCERTAIN}, NORMAL, True, False),
        ({"Edema": NEGATIVE}, {"Edema": UNCERTAIN}, True, False),
        ({"Edema": UNCERTAIN}, {"Edema": POSITIVE}, True, True),
        (NORMAL, NORMAL | {"Support Devices": POSITIVE, "Edema": NEGATIVE}, True, True),
        ({"Edema": POSITIVE, "Fracture": POSITIVE}, NORMAL, False, False),
        ({"Lung Opacity": 1, "Consolidation": 1}, {"Consolidation": 1}, True, True),
        ({"Lung Opacity": 1}, {"Consolidation": 1}, True, False),
        ({"Lung Opacity": 1, "Consolidation": 1}, {"Lung Opacity": 1}, True, False),
        ({"Lung Opacity": 1, EFFUSION: 1}, {EFFUSION: 1}, True, False),
    ],
)
def test_by_labels(draft, reference, by_paper, by_default):
    assert PAPER.aligned(read(draft), read(reference)) == by_paper
    assert Findings().aligned(read(draft), read(reference)) == by_default


@pytest.mark.parametrize(
    ("draft", "reference", "aligned"),
    [
        ("Left effusion.", "A small effusion is seen on the LEFT.", True),
        ("Left effusion.", "Right-sided effusion.", False),
        ("Left effusion.", "Bilateral effusions.", False),
        ("Bilateral effusions.", "Left effusion.", False),
        ("Bilateral effusions.", "Left greater than right effusions.", True),
        ("Effusion.", "Left effusion.", True),
        ("Left effusion.", "No right effusion. Left effusion.", True),
    ],
)
def test_by_side(draft, reference, aligned):
    both = read({EFFUSION: POSITIVE}, draft), read({EFFUSION: POSITIVE}, reference)
    assert Findings().aligned(*both) == aligned
    assert PAPER.aligned(*both) and Findings(invent_no_pathology=False).aligned(*both)


def test_a_parent_on_the_other_side_is_a_new_finding():
    reference = read({"Consolidation": 1}, "Left consolidation.")
    for side, aligned in (("Left", True), ("Right", False)):
        draft = read(
            {"Consolidation": 1, "Lung Opacity": 1}, f"{side} opacity. Left consolidation."
        )
        assert Findings().aligned(draft, reference) == aligned


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Left effusion and right pneumothorax.", {EFFUSION: LEFT, PNEUMOTHORAX: RIGHT}),
        ("Left and right effusions.", {EFFUSION: LEFT | RIGHT}),
        ("Effusions on the left and on the right.", {EFFUSION: LEFT | RIGHT}),
        ("Right chest tube and left pneumothorax.", {PNEUMOTHORAX: LEFT}),
        ("No change in the 1.5 cm right\n pneumothorax.", {PNEUMOTHORAX: RIGHT}),
        ("The left effusion has resolved; a right effusion is new.", {EFFUSION: RIGHT}),
        ("No left effusion, but there is a right effusion.", {EFFUSION: RIGHT}),
        ("Heart is not enlarged, and there is a left effusion.", {EFFUSION: LEFT}),
        ("No significant increase in the left effusion.", {EFFUSION: LEFT}),
        ("Left pneumothorax with mediastinal shift to the right.", {PNEUMOTHORAX: LEFT}),
        ("Left pneumothorax despite a right tube.", {PNEUMOTHORAX: LEFT}),
        ("Left effusion on both views, right lung is well aerated.", {EFFUSION: LEFT}),
        ("Right retrocardiac opacity.", {"Lung Opacity": RIGHT}),
        ("Lingular opacity, likely pneumonia.", {"Lung Opacity": LEFT, "Pneumonia": LEFT}),
        ("Left atrial enlargement with effusion.", {}),
    ],
)
def test_the_side_of_each_finding(text, expected):
    found = zip(CONDITIONS, sides_of(text), strict=True)
    assert {name: side for name, side in found if side} == expected


@given(st.lists(st.integers(0, 3), min_size=14, max_size=14), st.text("leftright effusion.,no"))
def test_a_report_is_aligned_with_itself(codes, text):
    reading = Texts.of([text], np.int8([codes]))
    assert Findings(14).aligned(reading, reading)


@pytest.mark.parametrize(
    "claims",
    [
        {},
        dict.fromkeys(PATHOLOGIES, UNCERTAIN),
        *({name: code} for name in PATHOLOGIES for code in (POSITIVE, UNCERTAIN)),
    ],
)
def test_a_generator_that_ignores_the_image_is_right_only_where_it_happens_to_be(claims):
    labels = np.random.default_rng(0).choice(4, (5000, 14), p=[0.7, 0.06, 0.2, 0.04])
    aligned = Findings().aligned(read(claims)[np.zeros(5000, int)], Texts.of([""] * 5000, labels))
    for row, credited in zip(labels, aligned, strict=True):
        found = {name for name, code in zip(PATHOLOGIES, row, strict=False) if code in (1, 3)}
        assert credited == (found == claims.keys())


def test_a_fixed_normal_report_meets_the_papers_rule_on_most_real_studies(shared):
    table = pd.read_csv(shared / "openi/labels.csv")[list(CONDITIONS)]
    labels = table.replace({0: NEGATIVE, -1: UNCERTAIN}).fillna(0).to_numpy(np.int8)
    references = Texts.of([""] * len(labels), labels)
    normal = Texts.normal(CHEST.normal, len(labels))
    assert PAPER.aligned(normal, references).mean() == pytest.approx(0.87, abs=0.005)
    assert (Findings().aligned(normal, references) == ~CHEST.abnormal(labels)).all()
