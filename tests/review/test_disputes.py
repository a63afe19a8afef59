import pytest
from hypothesis import given
from hypothesis import strategies as st

from calibrant.review.disputes import disputed, omitted

AGREE = [
    ("No effusion.", "There is no pleural effusion."),
    ("No effusion.", "The left effusion has resolved."),
    ("No pneumothorax.", "Small left effusion."),
    ("Mild cardiomegaly.", "The heart is mildly enlarged."),
    ("Heart size is normal.", "The heart is not enlarged."),
    ("Left lower lobe opacity.", "Airspace disease at the left base."),
    ("The lungs are clear.", "No consolidation, large effusion, or pneumothorax."),
    ("Small left effusion.", "No pneumothorax, small left effusion."),
    ("Small left effusion.", "No change in the left pleural effusion."),
    ("Paris", "The capital of France is Paris."),
    ("No.", "No, it does not."),
]
DISAGREE = [
    ("No effusion.", "Small left effusion."),
    ("Small left effusion.", "Small right effusion."),
    ("Bilateral effusions.", "Left effusion and right nodule."),
    ("Small left effusion.", "Heart size is normal."),
    ("The lungs are clear.", "Pneumonia cannot be excluded."),
    ("Heart size is normal.", "The cardiac silhouette is enlarged."),
    ("No acute cardiopulmonary abnormality.", "No effusion, but there is a pneumothorax."),
    ("The capital of France is Paris.", "The capital of France is Lyon."),
    ("It was built in 1889.", "It was built in 1887."),
    ("It is safe.", "It isn't safe."),
    ("Yes.", "No."),
    ("Paris", ""),
]


@pytest.mark.parametrize(("draft", "sample"), AGREE + DISAGREE)
def test_rewording_agrees_and_contradiction_does_not(draft, sample):
    (sentence,) = disputed(draft, [sample])
    assert sentence.share == ((draft, sample) in DISAGREE)


def test_shares_and_what_the_others_say():
    draft = "1. Heart size is normal. 2. A 1.5 cm nodule.\nNo effusion."
    samples = ["Small left effusion. A nodule.", "Small left effusion.", "No nodule or effusion."]
    heart, nodule, effusion = disputed(draft, samples)
    assert (heart.share, nodule.share, effusion.share) == (0, 2 / 3, 2 / 3)
    assert dict(nodule.instead) == {"": 1, "No nodule or effusion.": 1}
    (finding,) = omitted(draft, samples)
    assert (finding.text, finding.instead) == ("effusion", (("Small left effusion.", 2),))


@given(st.lists(st.sampled_from([*sum(AGREE + DISAGREE, ()), " ", "\n", "<b>", "2. "])))
def test_sentences_are_the_draft_and_a_copy_disputes_none(parts):
    draft = " ".join(parts)
    found = disputed(draft, [draft])
    assert "".join(sentence.text for sentence in found) == draft
    assert not any(sentence.share for sentence in found)
    assert not omitted(draft, [draft])
