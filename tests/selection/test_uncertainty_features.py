import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.tokenize import tokenize

from calibrant import uncertainty_features
from calibrant.alignment.drafts import gate
from calibrant.alignment.selector import select_drafts
from calibrant.alignment.splits import half_of_patients
from calibrant.lexical import ascii_words, words

VOCABULARY = ["no", "Effusion,", "left", "lung.", "T8", "is\nclear", "5-mm", ""]
TEXTS = st.lists(st.sampled_from(VOCABULARY), max_size=80).map(" ".join)


@given(st.text())
def test_the_words_of_format_1_are_those_of_rouge_score(text):
    assert ascii_words(text) == tokenize(text, None)


@given(st.text("abzAZ019 \n.,;:/()'_", max_size=36))
def test_plain_english_words_are_those_of_rouge_score(text):
    assert words(text) == tokenize(text, None)
    assert words(f"{text} T8-9 é") == [*tokenize(text, None), "t8", "9", "é"]


@pytest.mark.parametrize(
    ("text", "other"),
    [
        ("Москва", "Казань"),
        ("Αθήνα", "Πάτρα"),
        ("東京です", "大阪です"),
        ("กรุงเทพ", "เชียงใหม่"),
        ("दिल", "दाल"),
        ("5 µg", "5 g"),
        (">5", "<5"),
        ("≥5", "≤5"),
        ("-5", "5"),
        ("$5", "5%"),
    ],
)
def test_equal_texts_are_alike_and_different_ones_are_not(text, other):
    features = uncertainty_features([[text, text], [text, other]])
    assert features["Deg Jaccard"][0] == 0 and features["Deg Jaccard"][1] >= 0.5


@pytest.mark.parametrize(
    ("text", "same"),
    [("ΟΔΌΣ", "οδός"), ("5 \u00b5g", "5 \u03bcg"), ("e\u0301", "é"), ("\u22125", "-5")],
)
def test_spellings_of_one_text(text, same):
    assert words(text) == words(same)


@given(
    st.lists(st.lists(TEXTS, min_size=2, max_size=7), min_size=1, max_size=3),
    st.sampled_from([0.1, 1, 7]),
    st.sampled_from([0.4, 0.5, 0.9]),
)
def test_equal_to_a_loop_over_rouge_score_and_numpy(benchmark_module, samples, temperature, cutoff):
    rng = np.random.default_rng(len(str(samples)))
    logits = [3 * rng.normal(size=(len(texts), len(texts), 3)) for texts in samples]
    likelihoods = [-30 * rng.random(len(texts)) for texts in samples]
    expected = pd.DataFrame(
        benchmark_module("features").one_study(*study, temperature, cutoff)
        for study in zip(samples, logits, likelihoods, strict=True)
    )
    features = uncertainty_features(samples, logits, likelihoods, temperature, cutoff)
    pd.testing.assert_frame_equal(features, expected, check_dtype=False, atol=1e-6)


def test_two_meanings_by_hand():
    same = np.equal.outer([0, 0, 0, 1], [0, 0, 0, 1])[..., None]
    logits = np.where(same, [0, -1000, -1000], [-1000, -1000, 0])
    (row,) = uncertainty_features([["a b"] * 3 + ["c"]], [logits]).to_dict("records")
    for similarity in ("Jaccard", "entailment", "contradiction"):
        assert row[f"EigV {similarity}"] == pytest.approx(2)
        assert row[f"Deg {similarity}"] == pytest.approx(1)
    assert (row["NumSet"], row["Lexical similarity"]) == (2, 0.5)
    assert row["Semantic entropy"] == pytest.approx(-0.75 * np.log(0.75) - 0.25 * np.log(0.25))


@pytest.mark.slow
def test_a_pretrained_nli_model_tells_rewording_from_contradiction():
    samples = [
        ["The heart is enlarged.", "The heart is too big.", "The heart is enlarged."],
        ["The heart is enlarged."],
        ["The heart is enlarged.", "The heart is not enlarged."],
    ]
    features = uncertainty_features(samples, nli="cross-encoder/nli-deberta-v3-xsmall")
    assert features["NumSet"].tolist() == [1, 1, 2]
    assert features["Deg contradiction"].round().tolist() == [0, 0, 1]


def test_empty_looping_and_lone_samples_give_finite_features():
    samples = [["", "", ""], ["no " * 2000, "", "fine"], ["alone"]]
    logits = [np.zeros((len(texts), len(texts), 3)) for texts in samples]
    features = uncertainty_features(samples, logits, [[-1, -1e6, -np.inf], [-1, -1e6, 0], [-2]])
    assert features.shape == (3, 12) and np.isfinite(features).all(axis=None)


@pytest.mark.parametrize(
    ("text", "finished", "expected"),
    [
        (" . \n", True, "empty"),
        ("The heart is normal. " * 6, True, "looping"),
        ("The heart is normal and the lungs are clear. " * 2, True, ""),
        ("No effusion. No pneumothorax. No edema. No fracture.", True, ""),
        ("肺野清晰", True, ""),
        ("胸水は認められません。気胸は認められません。骨折は認められません。", True, ""),
        ("心臓は正常です" * 6, True, "looping"),
        ("Сердце не увеличено. " * 6, True, "looping"),
        ("καρδιά" * 10, True, "looping"),
        ("normal" * 10, True, "looping"),
        ("Clear lungs.\n" + "=" * 79, True, ""),
        ("The heart is", False, "cut off"),
    ],
)
def test_gates(text, finished, expected):
    assert gate(text, words(text), 0.6, finished) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["a report", "another"],), "item 0"),
        (([["a"], []],), "item 1"),
        (([["a", None]],), "item 0"),
        (([["a", "b"]], [np.zeros((2, 2, 2))]), "shape"),
        (([["a"]], [np.full((1, 1, 3), np.nan)]), "NaN"),
        (([["a"]], None, [[0], [0]]), "2 items for 1"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        uncertainty_features(*arguments)


@pytest.mark.parametrize("digits", ["0123456789", "бвгджзиклм"])
def test_own_texts_under_an_own_criterion(digits):
    rng = np.random.default_rng(0)
    answers = rng.integers(100, size=1200)
    knows = rng.random((1200, 5)) < rng.choice([0.2, 0.95], (1200, 1))
    samples = np.where(knows, answers[:, None], rng.integers(100, size=(1200, 5))).astype(str)
    script = str.maketrans("0123456789", digits)
    samples, answers = (np.char.translate(a.astype(str), script) for a in (samples, answers))
    samples[-1] = ""

    def criterion(draft, answer):
        return draft == str(answer)

    selected = select_drafts(samples[:600], answers[:600], samples[600:], criterion).selected
    right = samples[600:, 0] == answers[600:].astype(str)
    assert right[selected].mean() > 0.85 > 0.7 > right.mean()
    assert selected.sum() > 250 and not selected[-1]


def test_own_texts_of_frequent_patients_and_of_those_who_trained():
    sure, unsure = ["a", "a"], ["b", "c"]
    labelled = [sure, unsure] * 50, ["a"] * 100
    patients = np.arange(100) // 2

    def passed(new):
        arguments = *labelled, [sure] * len(new), str.__eq__, 0.2, patients
        return select_drafts(*arguments, candidate_groups=new, predictor="logistic").selected

    assert passed([77, 77, 77, 78]).tolist() == [True, True, False, True]
    assert passed(range(50)).tolist() == (~half_of_patients(patients, 0)[::2]).tolist()
