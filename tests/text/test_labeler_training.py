import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.metrics import precision_recall_fscore_support
from transformers import BertConfig

from calibrant.conditions import CONDITIONS, NEGATIVE, NOT_MENTIONED, POSITIVE, UNCERTAIN
from calibrant.errors import InputError
from calibrant.models.labeler import Labeler
from calibrant.models.labeler import training as labeler_training
from calibrant.models.labeler.agreement import agreement
from calibrant.models.labeler.folder import save_trained
from calibrant.models.labeler.network import LabelerNetwork
from calibrant.models.labeler.training import LabelerTraining, train_labeler, unlearned_conditions
from calibrant.models.training import checkpoints
from calibrant.models.training.loop import Trainer

CPU = torch.device("cpu")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
PHRASES = {NOT_MENTIONED: "", POSITIVE: "Mild {}.", NEGATIVE: "No {}.", UNCERTAIN: "Possible {}."}
FILLERS = ["Stable.", "Bones intact.", "Frontal view.", "Lines unchanged.", "Old films seen."]


def labelled_reports(count, seed):
    random = np.random.default_rng(seed)
    classes, texts = np.zeros((count, 14), np.int8), []
    columns = [CONDITIONS.index("Edema"), CONDITIONS.index("Fracture")]
    classes[:, columns] = random.integers(0, 4, (count, 2))
    classes[:, -1] = ~np.isin(classes, (POSITIVE, UNCERTAIN)).any(1)
    for row in classes:
        sentences = [PHRASES[row[column]].format(CONDITIONS[column]) for column in columns]
        texts.append(" ".join(random.permutation([*sentences, *random.choice(FILLERS, 2)])))
    return texts, classes


def weights_of(network):
    return torch.cat([weight.flatten() for weight in network.state_dict().values()])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_from_scratch_it_learns_which_finding_is_denied_or_doubted(tmp_path, device):
    texts, classes = labelled_reports(480, seed=0)
    trained = train_labeler(
        texts, classes, LabelerTraining(None, 6), torch.device(device), torch.float32, tmp_path
    )
    save_trained(*trained, unlearned_conditions(classes), tmp_path)
    test_texts, truth = labelled_reports(200, seed=1)
    unseen = ~np.isin(test_texts, texts)
    for precision in ("float32", "bfloat16"):
        found = Labeler.load(tmp_path, None, device, precision).label(test_texts).classes
        assert unseen.sum() > 40 and (found == truth).all(1)[unseen].mean() > 0.95
    with pytest.raises(InputError, match="takes no checkpoint"):
        Labeler.load(tmp_path, "chexbert.pth")


def test_a_pretrained_base_is_the_starting_point(bert_folder, tmp_path):
    recipe = LabelerTraining(str(bert_folder), 1, learning_rate=1e-9)
    network, _ = train_labeler(*labelled_reports(8, 0), recipe, CPU, torch.float32, tmp_path)
    base = type(network.bert).from_pretrained(bert_folder, add_pooling_layer=False)
    torch.testing.assert_close(weights_of(network.bert), weights_of(base))


def test_a_base_that_is_not_a_plain_bert_is_refused(nli_folder, tmp_path):
    BertConfig(hidden_act="relu").save_pretrained(tmp_path)
    with pytest.raises(InputError, match="GELU"):
        train_labeler(
            *labelled_reports(8, 0), LabelerTraining(str(tmp_path), 1), CPU, torch.float32, tmp_path
        )
    with pytest.raises(InputError, match="needs a BERT"):
        train_labeler(
            *labelled_reports(8, 0),
            LabelerTraining(str(nli_folder()), 1),
            CPU,
            torch.float32,
            tmp_path,
        )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_interrupted_training_resumes_to_the_same_weights(
    bert_folder, tmp_path, monkeypatch, dtype
):
    data, recipe = labelled_reports(40, 0), LabelerTraining(str(bert_folder), 3)
    step, calls = Trainer.step, []

    def failing_once(*arguments):
        calls.append(None)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return step(*arguments)

    monkeypatch.setattr(labeler_training, "TAUGHT_IN_AN_EPOCH", 4)
    unbroken, _ = train_labeler(*data, recipe, CPU, dtype, tmp_path)
    monkeypatch.setattr(checkpoints, "SHORTEST_INTERVAL", 0)
    monkeypatch.setattr(checkpoints, "TIME_SHARE", float("inf"))
    monkeypatch.setattr(Trainer, "step", failing_once)
    with pytest.raises(KeyboardInterrupt):
        train_labeler(*data, recipe, CPU, dtype, tmp_path)
    resumed, _ = train_labeler(*data, recipe, CPU, dtype, tmp_path)
    assert torch.equal(weights_of(resumed), weights_of(unbroken))
    assert len(calls) == 3 * 3 + 1 and not list(tmp_path.iterdir())


def test_a_batch_that_does_not_fit_is_trained_on_in_parts(monkeypatch, tmp_path):
    data, forward, sizes = labelled_reports(30, 0), LabelerNetwork.forward, []

    def small_gpu(network, batch):
        if len(batch.ids) > 8:
            raise torch.cuda.OutOfMemoryError
        sizes.append(len(batch.ids))
        return forward(network, batch)

    monkeypatch.setattr(labeler_training, "LEAST_TAUGHT_FROM_SCRATCH", 0)
    whole = train_labeler(*data, LabelerTraining(None, 2), CPU, torch.float32, tmp_path)
    monkeypatch.setattr(LabelerNetwork, "forward", small_gpu)
    parts = train_labeler(*data, LabelerTraining(None, 2), CPU, torch.float32, tmp_path)
    logits = [Labeler(*one, CPU, torch.float32).score(data[0])[0] for one in (whole, parts)]
    np.testing.assert_allclose(*logits, atol=1e-3)
    assert sizes


@given(arrays(np.int8, (2, 12, 14), elements=st.integers(0, 3), fill=st.just(0)))
def test_agreement_is_that_of_scikit_learn(classes):
    scores = agreement(*classes)["agreement"]
    found, true = np.isin(classes, (POSITIVE, UNCERTAIN))
    expected = precision_recall_fscore_support(true, found, zero_division=np.nan)
    for name, precision, recall, f1, positives in zip(CONDITIONS, *expected, strict=True):
        wanted = [f1 if positives else np.nan, precision, recall, positives]
        np.testing.assert_allclose(np.array([*scores[name].values()], float), wanted, atol=1e-4)


def test_missed_and_unlearned_conditions_are_undetected_and_absent_ones_unchecked():
    table, found = np.zeros((2, 3, 14), np.int8)
    table[0, :2] = POSITIVE
    found[0, :2] = UNCERTAIN, NEGATIVE
    metrics = agreement(found, table, unlearned=["Fracture"])
    assert metrics["undetected"] == [CONDITIONS[1], "Fracture"]
    assert metrics["unchecked"] == list(CONDITIONS[2:])
