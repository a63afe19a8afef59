import fractions
import hashlib
import textwrap

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer

from calibrant.errors import InputError
from calibrant.models.labeler import Labeler
from calibrant.models.labeler import folder as labeler_folder
from calibrant.models.labeler.folder import read_record, save_chexbert

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture
def made(tmp_path, chexbert, bert_folder):
    checkpoint, folder = tmp_path / "chexbert.pth", tmp_path / "labeler"
    chexbert(checkpoint)
    save_chexbert(checkpoint, bert_folder, folder)
    return folder, checkpoint


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("zipped", [False, True])
@torch.no_grad()
def test_a_checkpoint_labels_as_its_own_modules_do(
    tmp_path, chexbert, bert_folder, reports, zipped, device
):
    model = chexbert(tmp_path / "c.pth", zipped=zipped)
    save_chexbert(tmp_path / "c.pth", bert_folder, tmp_path / "labeler")
    labeler = Labeler.load(tmp_path / "labeler", tmp_path / "c.pth", device, "float32")
    texts = [*reports(20), "", "Large EFFUSION", " ".join(reports(100, seed=1))]
    (logits, _), (classes, cut) = labeler.score(texts), labeler.label(texts)

    tokenizer = AutoTokenizer.from_pretrained(bert_folder)
    for row, text in enumerate(texts):
        ids = tokenizer(text)["input_ids"]
        assert cut[row] == (len(ids) > 512)
        ids = [*ids[:511], tokenizer.sep_token_id] if cut[row] else ids
        first = model.bert(torch.tensor([ids])).last_hidden_state[0, 0]
        for column, head in enumerate(model.linear_heads):
            np.testing.assert_allclose(
                logits[row, column, : len(head.bias)], head(first), atol=2e-4
            )
            assert classes[row, column] == head(first).argmax()
    assert cut[-1] and classes.dtype == np.int8


def test_one_report_gives_one_row_and_none_gives_none(made):
    labeler = Labeler.load(*made)
    bare, listed = labeler.label("no effusion").classes, labeler.label(["no effusion"]).classes
    assert bare.shape == (1, 14) and (bare == listed).all()
    assert labeler.label([]).classes.shape == (0, 14)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", " \n\n\t", "\f"])
def test_line_breaks_change_nothing(made, reports, line_end):
    labeler, text = Labeler.load(*made), " ".join(reports(4))
    wrapped = line_end.join(textwrap.wrap(text, 30))
    np.testing.assert_array_equal(labeler.score(wrapped)[0], labeler.score(text)[0])


def test_a_report_is_cut_from_the_token_that_does_not_fit(made):
    texts = ["no " * count for count in (510, 511, 2000, 2_000_000)]
    classes, cut = Labeler.load(*made).label(texts)
    assert cut.tolist() == [False, True, True, True]
    assert (classes == classes[0]).all()


def test_the_folder_holds_the_hash_and_neither_weights_nor_paths(made, bert_folder):
    folder, checkpoint = made
    assert read_record(folder).sha256 == hashlib.sha256(checkpoint.read_bytes()).hexdigest()
    assert {path.suffix for path in folder.iterdir()} <= {".json", ".txt"}
    text = "".join(path.read_text() for path in folder.iterdir())
    assert len(text) < 10_000
    assert str(checkpoint.parent) not in text and str(bert_folder) not in text


def test_other_weights_are_refused_at_load(made, chexbert):
    folder, checkpoint = made
    chexbert(checkpoint, seed=2)
    with pytest.raises(InputError, match="SHA-256"):
        Labeler.load(folder, checkpoint)


def test_without_a_file_the_hubs_checkpoint_is_used(made, bert_folder, tmp_path, monkeypatch):
    folder, checkpoint = made
    hub = {("StanfordAIMI/RRG_scorers", "chexbert.pth"): checkpoint}
    monkeypatch.setattr(labeler_folder, "locate_file", lambda *name: hub[name])
    save_chexbert(None, bert_folder, tmp_path / "from hub")
    assert read_record(tmp_path / "from hub") == read_record(folder)
    assert Labeler.load(folder).label("edema").classes.shape == (1, 14)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda weights: weights.pop("module.linear_heads.5.bias"), r"heads.5.bias is absent"),
        (
            lambda weights: weights.update({"module.linear_heads.13.bias": torch.zeros(4)}),
            r"heads.13.bias is \(4,\), and should be \(2,\)",
        ),
        (lambda weights: weights.update({"module.extra": torch.zeros(1)}), "should be absent"),
        (lambda weights: weights.update(code=fractions.Fraction(1)), "plain weights"),
    ],
)
def test_a_checkpoint_of_another_layout_is_refused(tmp_path, chexbert, bert_folder, edit, message):
    chexbert(tmp_path / "c.pth", edit=edit)
    with pytest.raises(InputError, match=message):
        save_chexbert(tmp_path / "c.pth", bert_folder, tmp_path / "labeler")
    assert not (tmp_path / "labeler").exists()


def test_weights_that_give_nan_are_an_error_and_not_blank_labels(tmp_path, chexbert, bert_folder):
    name = "module.bert.embeddings.LayerNorm.bias"
    chexbert(tmp_path / "c.pth", edit=lambda weights: weights[name].fill_(torch.nan))
    save_chexbert(tmp_path / "c.pth", bert_folder, tmp_path / "labeler")
    with pytest.raises(InputError, match="NaN"):
        Labeler.load(tmp_path / "labeler", tmp_path / "c.pth").label("edema")


def test_a_cut_off_or_missing_checkpoint_is_named(made, bert_folder):
    folder, checkpoint = made
    checkpoint.write_bytes(checkpoint.read_bytes()[:-1000])
    with pytest.raises(InputError, match="not a CheXbert checkpoint"):
        save_chexbert(checkpoint, bert_folder, folder)
    checkpoint.unlink()
    with pytest.raises(InputError, match="is not a file"):
        Labeler.load(folder, checkpoint)
