"""Reading a report sentence by sentence, and the folders that say whether to."""

import itertools
import json

import numpy as np
import pytest
import torch

from calibrant.conditions import NEGATIVE, NOT_MENTIONED, POSITIVE, UNCERTAIN
from calibrant.errors import InputError
from calibrant.models.labeler import Labeler
from calibrant.models.labeler.folder import save_trained
from calibrant.models.labeler.network import report_log_likelihoods, split_sentences
from calibrant.models.labeler.start import pretrained_start
from calibrant.models.text.batches import cutting_tokenizer, pad

STRENGTH = [NOT_MENTIONED, NEGATIVE, UNCERTAIN, POSITIVE].index


@pytest.fixture
def saved(bert_folder, tmp_path):
    torch.manual_seed(0)
    network, tokenizer = pretrained_start(bert_folder)
    network.by_sentence = True
    save_trained(network, tokenizer, [], tmp_path)
    return network.eval(), tokenizer


def test_sentences_keep_their_numbers_and_measurements():
    report = "Clear.No edema. 1. A 3.5 cm mass. No edema."
    assert split_sentences(report) == ["Clear.", "No edema.", "1. A 3.5 cm mass."]


def test_the_likelihood_is_that_of_enumerating_each_sentences_class():
    logits = 3 * torch.randn(3, 1, 4, generator=torch.Generator().manual_seed(0))
    chances, expected = logits.softmax(2)[:, 0].numpy(), np.zeros(4)
    for first, last in itertools.product(range(4), repeat=2):
        expected[max(first, last, key=STRENGTH)] += chances[0, first] * chances[2, last]
    found = report_log_likelihoods(logits, torch.tensor([[1, 0, 1], [0, 1, 0]])).exp()
    np.testing.assert_allclose(found[:, 0], [expected, chances[1]], rtol=1e-4)


def test_a_report_has_the_strongest_class_of_its_sentences(saved, tmp_path):
    labeler = Labeler.load(tmp_path, None, "cpu", "float32")
    sentences = ["no left effusion.", "heart is normal.", "large edema.", "small."]
    alone = labeler.label(sentences).classes[:, :-1]
    together, cut = labeler.label([" ".join(sentences), "", "no edema. " * 300])
    assert (alone != alone[0]).any()
    assert together[0, :-1].tolist() == [max(column, key=STRENGTH) for column in alone.T]
    assert cut.tolist() == [False, False, True]


def test_a_folder_of_the_first_format_reads_whole_reports(saved, tmp_path):
    (network, tokenizer), path = saved, tmp_path / "labeler.json"
    record = json.loads(path.read_text())
    del record["by_sentence"]
    path.write_text(json.dumps(record | {"format": 1}))
    report = "no left effusion. heart is normal. large edema."
    batch = pad(cutting_tokenizer(tokenizer, 512).encode_batch([report]), 0, torch.device("cpu"))
    logits, _ = Labeler.load(tmp_path, None, "cpu", "float32").score(report)
    np.testing.assert_allclose(logits, network(batch).detach(), atol=1e-4)

    path.write_text(json.dumps(record | {"format": 3}))
    with pytest.raises(InputError, match="newer"):
        Labeler.load(tmp_path)
