import csv
import json

import numpy as np
import pytest
import torch
from scipy.special import softmax
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from calibrant.errors import InputError
from calibrant.models import hub
from calibrant.models.nli import CLASSES, NliModel

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@torch.no_grad()
def from_transformers(folder, pairs):
    model = AutoModelForSequenceClassification.from_pretrained(folder).eval()
    tokenizer = AutoTokenizer.from_pretrained(folder)
    inputs = [tokenizer([a], [b], truncation=True, return_tensors="pt") for a, b in pairs]
    logits = torch.cat([model(**one).logits for one in inputs]).numpy()
    names = [model.config.id2label[column].lower() for column in range(3)]
    return logits[:, [names.index(name) for name in CLASSES]]


@pytest.fixture(scope="module")
def pairs(reports):
    texts = reports(40)
    return [*zip(texts[:20], texts[20:], strict=True), ("", texts[0]), (texts[0], "")]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize(
    "name",
    [
        "deberta",
        "deberta, short reach",
        "deberta-v3",
        "deberta-v2, unshared",
        "deberta-v2, convolution",
        "bert",
        "roberta",
    ],
)
def test_float32_logits_are_those_of_transformers(nli_folder, pairs, reports, name, device):
    folder = nli_folder(name)
    pairs = [*pairs, (" ".join(reports(100, seed=1)), " ".join(reports(8, seed=2)))]
    logits, cut = NliModel.load(folder, device, "float32").score(pairs)
    np.testing.assert_allclose(logits, from_transformers(folder, pairs), atol=2e-4)
    assert cut.tolist() == [False] * (len(pairs) - 1) + [True]


@pytest.mark.parametrize("files", ["vocab.json and merges.txt", "tokenizer.json"])
def test_deberta_v1_reads_a_pair_with_one_separator_between_its_texts(nli_folder, files):
    folder = nli_folder("deberta")
    for path in folder.glob("tokenizer*"):
        path.unlink()
    tokens = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]", "n", "o", "\u0120", "no", "\u0120no"]
    (folder / "vocab.json").write_text(json.dumps({token: at for at, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\nn o\n\u0120 no\n", "utf-8")
    if files == "tokenizer.json":
        AutoTokenizer.from_pretrained(folder).save_pretrained(folder)
    model = AutoModelForSequenceClassification.from_pretrained(folder).eval()
    with torch.no_grad():
        one, two, cut = (
            model(torch.tensor([ids])).logits.numpy()[0, ::-1]
            for ids in (
                [1, 8, 9, 2, 6, 5, 2],
                [1, 8, 9, 2, 2, 6, 5, 2],
                [1, 8, *[9] * 506, 2, 6, 5, 2],
            )
        )
    logits = NliModel.load(folder, "cpu", "float32").logits([("no no", "on"), ("no " * 600, "on")])
    np.testing.assert_allclose(logits, [one, cut], atol=2e-4)
    assert np.abs(one - two).max() > 0.01
    unmended = NliModel.load(folder, "cpu", "float32", mend_pairs=False).logits([("no no", "on")])
    np.testing.assert_allclose(unmended, from_transformers(folder, [("no no", "on")]), atol=2e-4)


def test_classes_are_read_by_name(nli_folder, pairs):
    usual = NliModel.load(nli_folder(classes=CLASSES), "cpu").logits(pairs)
    turned = nli_folder(classes=("Contradiction", "Entailment", "Neutral"))
    np.testing.assert_array_equal(NliModel.load(turned, "cpu").logits(pairs), usual[:, [1, 2, 0]])


@pytest.mark.parametrize("classes", [("LABEL_0", "LABEL_1", "LABEL_2"), ("entailment", "not")])
def test_a_model_with_other_classes_is_refused(nli_folder, classes):
    with pytest.raises(InputError, match="id2label"):
        NliModel.load(nli_folder(classes=classes))


def test_a_model_without_its_tokenizer_or_its_head_is_refused(nli_folder):
    folder = nli_folder()
    AutoModelForSequenceClassification.from_pretrained(folder).deberta.save_pretrained(folder)
    with pytest.raises(InputError, match="classifier"):
        NliModel.load(folder)
    folder = nli_folder()
    for path in folder.glob("tokenizer*"):
        path.unlink()
    with pytest.raises(InputError, match="tokenizer"):
        NliModel.load(folder)


def test_a_model_that_cannot_be_downloaded_is_named(monkeypatch):
    def no_network():
        raise ConnectionError

    monkeypatch.setattr(hub.hf, "HfApi", no_network)
    with pytest.raises(InputError, match=r"example/absent.*give its path"):
        NliModel.load("example/absent")


def test_a_pair_scores_the_same_alone_and_among_others(nli_folder, pairs):
    model = NliModel.load(nli_folder(), "cpu", "float32")
    alone = np.concatenate([model.logits([pair]) for pair in pairs])
    np.testing.assert_allclose(alone, model.logits(pairs * 5)[: len(pairs)], atol=1e-4)


def test_a_studys_matrix_is_premise_by_hypothesis_and_equal_texts_entail(nli_folder):
    folder = nli_folder()
    texts = ["no effusion .", "large left effusion", "no\n effusion . ", ""]
    matrix = NliModel.load(folder, "cpu", "float32").compare(texts)
    for first, second in np.ndindex(4, 4):
        if texts[first].split() == texts[second].split():
            assert softmax(matrix[first, second] / 7).tolist() == [1, 0, 0]
        else:
            expected = from_transformers(folder, [(texts[first], texts[second])])[0]
            np.testing.assert_allclose(matrix[first, second], expected, atol=2e-4)


def test_a_study_whose_samples_are_all_equal_has_a_matrix(nli_folder):
    matrix = NliModel.load(nli_folder(), "cpu").compare(["", "", ""])
    assert matrix.shape == (3, 3, 3) and (matrix.argmax(2) == 0).all()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_the_default_model_on_real_reports_in_both_precisions(shared, device):
    folder = hub.find_local("cross-encoder/nli-deberta-v3-xsmall")
    if not folder:
        pytest.skip("the default NLI model has not been downloaded")
    with (shared / "openi" / "labels.csv").open() as file:
        texts = [" ".join(row["findings"].split()) for row in csv.DictReader(file)]
    pairs = [*zip(texts[:6], texts[6:12], strict=True), ("There is fluid.", "There is no fluid.")]
    expected = from_transformers(folder, pairs)
    exact = NliModel.load(folder, device, "float32").logits(pairs)
    fast = NliModel.load(folder, device, "bfloat16").logits(pairs)
    np.testing.assert_allclose(exact, expected, atol=2e-4)
    np.testing.assert_allclose(softmax(fast, 1), softmax(expected, 1), atol=0.08)
    assert CLASSES[fast[-1].argmax()] == "contradiction"
