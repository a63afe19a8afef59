"""Which sample becomes the draft, and which are barred as word salad."""

import json
from dataclasses import replace

import numpy as np
import pytest

from calibrant.alignment.drafts import Drafting
from calibrant.alignment.evidence import Samples
from calibrant.alignment.gates import Phrasing
from calibrant.annotators import CHEST
from calibrant.cohorts.demo.population import Population, visits
from calibrant.cohorts.demo.wording import compose
from calibrant.conditions import CONDITIONS
from calibrant.criteria.findings import Findings

CONSENSUS = Drafting("consensus", 0.6, Findings(), annotator=CHEST)
SALAD = "Effusion no the is size or. Clear there heart a lungs pleural are."


def study(*samples, cut=()):
    """Each sample is its text and its findings. The earlier, the likelier."""
    texts = [text for text, *_ in samples]
    labels = [[name in found for name in CONDITIONS] for _, *found in samples]
    finished = [text not in cut for text in texts]
    order = np.arange(len(texts))[None]
    return Samples(
        [texts], -1.0 - order, 0 * order + 1, np.array([finished]), np.int8([labels]), None
    )


def reports(patients, seed):
    return [" ".join(compose(visit)[:2]) for visit in visits(Population(patients, seed))]


@pytest.fixture(scope="module")
def phrasing():
    return Phrasing.fit(reports(600, 0))


def test_the_consensus_draft_is_the_majoritys_and_never_a_barred_one():
    edema = [(text, "Edema") for text in ("", "Edema and", "Some edema.", "Edema.")]
    samples = study(["Clear."], *edema, cut=["Edema and"])
    assert CONSENSUS.describe(samples)["draft"][0] == "Some edema."
    assert replace(CONSENSUS, choice="first").describe(samples)["draft"][0] == "Clear."


def test_consensus_does_not_favour_the_sample_with_the_most_findings():
    samples = study(["All.", "Edema", "Fracture"], ["One.", "Edema"], ["Clear."], ["Normal."])
    assert CONSENSUS.describe(samples)["draft"][0] == "Clear."


def test_two_normal_samples_do_not_outvote_three_abnormal_ones():
    ill = ["Both.", "Edema", "Fracture"], ["Edema.", "Edema"], ["More.", "Edema", "Pneumonia"]
    assert CONSENSUS.describe(study(["Clear."], ["Normal."], *ill))["draft"][0] == "Edema."


def test_consensus_weighs_sides_and_avoids_redaction_marks():
    texts = "Right effusion.", "XXXX left effusion.", "Left effusion as on ___.", "Left effusion."
    samples = study(*((text, "Pleural Effusion") for text in texts))
    assert CONSENSUS.describe(samples)["draft"][0] == "Left effusion."


def test_word_salad_is_barred_and_never_chosen(phrasing):
    drafting, samples = replace(CONSENSUS, phrasing=phrasing), study([SALAD], ["Clear lungs."])
    assert drafting.describe(samples)["draft"][0] == "Clear lungs."
    assert replace(drafting, choice="first").describe(samples)["gate"][0] == "word salad"


def test_jumbled_and_made_up_words_are_salad_and_other_reports_are_not(phrasing):
    stored = Phrasing.from_json(json.loads(json.dumps(phrasing.to_json())))
    others, rng = reports(200, 1), np.random.default_rng(0)
    jumbled = [" ".join(rng.permutation(text.split())) for text in others]
    assert stored == phrasing
    assert np.mean(list(map(stored.is_salad, others))) < 0.01
    assert np.mean(list(map(stored.is_salad, jumbled))) > 0.9
    assert stored.is_salad("The lungs are clear. Pneumorax effusis edeation.")
    assert not stored.is_salad("There is a 12 mm pulmonary nodule.")
    assert not Phrasing.fit([]).is_salad(SALAD)
