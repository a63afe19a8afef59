"""The built-in check passes sound labelers, and stops those that misread plain sentences."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import torch

from calibrant.cohorts.demo.population import Population, visits
from calibrant.cohorts.demo.wording import compose
from calibrant.cohorts.labels import read_labels
from calibrant.conditions import CONDITIONS, NEGATIVE, PATHOLOGIES, POSITIVE, UNCERTAIN, reported
from calibrant.errors import InputError
from calibrant.io.tables.read import read_table
from calibrant.models.labeler import Labeler
from calibrant.models.labeler.check import STATED_AND_DENIED, TEXTS, check_reading, misreadings
from calibrant.models.labeler.network import split_sentences
from calibrant.models.labeler.teaching import Teacher, borne_out
from calibrant.models.labeler.training import LabelerTraining, train_labeler, unlearned_conditions

CPU = torch.device("cpu")
CODES = {None: 0, 1: POSITIVE, 0: NEGATIVE, -1: UNCERTAIN}


def demo(patients, seed=0):
    composed = [compose(visit) for visit in visits(Population(patients, seed))]
    classes = [[CODES[labels.get(name)] for name in CONDITIONS] for *_, labels in composed]
    return [" ".join(parts).strip() for *parts, _ in composed], np.array(classes, np.int8)


def trained(reports, classes, epochs):
    with TemporaryDirectory() as store:
        settings = LabelerTraining(None, epochs)
        network, tokenizer = train_labeler(
            reports, classes, settings, CPU, torch.float32, Path(store)
        )
    return Labeler(network, tokenizer, CPU, torch.float32, unlearned_conditions(classes))


def reader(*mistakes):
    """Reads the check's texts correctly, but for (text, condition, class) mistakes."""
    stated = [(text, name) for name, texts in STATED_AND_DENIED.items() for text in texts[:2]]
    known = dict.fromkeys(stated, POSITIVE) | {(text, name): code for text, name, code in mistakes}
    return lambda texts: np.array([[known.get((t, name), 0) for name in CONDITIONS] for t in texts])


@pytest.mark.parametrize(
    ("text", "name", "code"),
    [
        ("Heart size within normal limits.", "Cardiomegaly", POSITIVE),
        ("There is no pneumothorax.", "Pneumothorax", UNCERTAIN),
        ("There is a large right pneumothorax.", "Pneumothorax", NEGATIVE),
        ("There is a large right pneumothorax.", "Fracture", POSITIVE),
    ],
)
def test_one_mistake_stops_a_labeler_unless_it_was_never_taught_the_condition(text, name, code):
    read = reader((text, name, code))
    assert misreadings(read, []) == {name: [text]}
    with pytest.raises(InputError, match=f"for {name}:.*labeler.weights"):
        check_reading(read, [])
    check_reading(read, [name])


def test_naming_a_findings_parent_as_well_is_no_mistake():
    check_reading(reader(("Right lower lobe pneumonia.", "Lung Opacity", POSITIVE)), [])


def test_a_labeler_that_was_taught_no_pathology_is_stopped():
    with pytest.raises(InputError, match="any pathology"):
        check_reading(reader(), PATHOLOGIES)


def test_a_small_demo_cohort_gives_a_labeler_that_passes_and_reads_new_reports():
    labeler = trained(*demo(80), epochs=8)
    labeler.check()
    reports, truth = demo(200, seed=1)
    assert (reported(labeler.label(reports).classes) == reported(truth)).all(1).mean() > 0.97


def test_teaching_does_not_hide_shuffled_labels():
    reports, classes = demo(280)
    shuffled = np.random.default_rng(0).permutation(classes)
    assert len(borne_out(reports, classes)) == 9 and not borne_out(reports, shuffled)
    with pytest.raises(InputError, match="misreads"):
        trained(reports, shuffled, epochs=6).check()


@pytest.mark.slow
def test_the_noisy_machine_labels_of_open_i_give_a_labeler_that_is_stopped(shared):
    table = read_table(shared / "openi/labels.csv")
    classes = read_labels(table, table["id"], complete=True)[list(CONDITIONS)].to_numpy()
    train = (table["split"] == "train").to_numpy()
    with pytest.raises(InputError, match=r"misreads.*Cardiomegaly"):
        trained(table["findings"][train].tolist(), classes[train], epochs=6).check()


def test_neither_teaching_nor_the_demo_has_a_sentence_of_the_check():
    reports = [texts[0] for texts in STATED_AND_DENIED.values()]
    teacher = Teacher(reports, np.eye(13, 14, dtype=np.int8), seed=0)
    taught = teacher.draw(1200)[0]
    seen = {one.lower() for text in [*taught, *demo(2000)[0]] for one in split_sentences(text)}
    assert len(seen) > 5000
    assert seen.isdisjoint(one.lower() for text in TEXTS for one in split_sentences(text))


def test_teaching_uses_only_the_conditions_and_classes_of_the_table():
    classes = np.zeros((2, 14), np.int8)
    classes[0, CONDITIONS.index("Edema")] = POSITIVE
    texts, taught = Teacher(["Mild edema.", "No edema."], classes, seed=0).draw(2000)
    assert {tuple(row) for row in taught} == {tuple(row) for row in classes}
    denials = [text.startswith("No evidence of") for text in texts]
    assert any(denials) and not taught[denials].any()
