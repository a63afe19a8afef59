"""One batch of fine-tuning, against transformers' own loss."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import Dinov2Config, Dinov2Model

from calibrant.models.vit_gpt2.finetuning import Learner
from calibrant.models.vit_gpt2.loss import summed_loss, targets_of
from calibrant.models.vit_gpt2.settings import Studies, split_patients
from calibrant.models.vit_gpt2.start import starting_network

NO_DROPOUT = {"embd_pdrop": 0.0, "attn_pdrop": 0.0, "resid_pdrop": 0.0}
REPORTS = ["The lungs are clear. Small left effusion.", "No.", "", "Ünusual <|endoftext|> text"]


def their_loss(network, images, targets):
    labels = torch.full((len(targets), 60), -100)
    for line, target in zip(labels, targets, strict=True):
        line[: len(target)] = torch.from_numpy(target)
    pixel_values = torch.from_numpy(images)[:, None].expand(-1, 3, -1, -1) / 127.5 - 1
    given = network.model.prepare_decoder_input_ids_from_labels(labels)
    logits = network.model(pixel_values, decoder_input_ids=given).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


def test_targets_end_once_although_the_end_token_also_pads(network):
    [end] = network.end_tokens
    assert network.model.config.pad_token_id == end
    for report, target in zip(REPORTS, targets_of(network, REPORTS, 60), strict=True):
        assert np.flatnonzero(target == end).tolist() == [len(target) - 1]
        assert network.tokenizer.decode(target[:-1]) == report


def test_a_cut_report_teaches_no_false_end(network):
    [target] = targets_of(network, ["word " * 2000], 4096)
    assert len(target) == network.longest_report
    assert network.end_tokens[0] not in target


@pytest.mark.parametrize("variant", [{}, {"encoder_width": 48, "scale_attn_weights": False}])
def test_loss_and_gradients_are_those_of_a_padded_batch(make_network, spots, variant):
    network = make_network(**variant)
    targets, images = targets_of(network, REPORTS, 60), spots.images[:4]
    states = network.encode([network.preprocessing.fit(image) for image in images])
    losses = summed_loss(network, states, targets) / sum(map(len, targets))
    losses = losses, their_loss(network, images, targets)
    weights = list(network.model.parameters())
    ours, theirs = (torch.autograd.grad(loss, weights, materialize_grads=True) for loss in losses)
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("fitting", [8, 3])
def test_steps_are_plain_adamw_even_when_memory_runs_out(
    make_network, spots, recipe, tmp_path, fitting
):
    ours = make_network(initializer_range=0.1, **NO_DROPOUT)
    theirs = copy.deepcopy(ours)
    learner = Learner(ours, spots, replace(recipe, batch_size=8), torch.float32, tmp_path)

    def run_out_while_going_backwards(gradient):
        if len(gradient) > fitting:
            raise torch.cuda.OutOfMemoryError

    def watch(module, inputs, output):
        output.register_hook(run_out_while_going_backwards)

    ours.model.encoder.embeddings.register_forward_hook(watch)
    optimizer = torch.optim.AdamW(theirs.model.parameters(), 1e-3, weight_decay=0)
    for rows in np.arange(32).reshape(4, 8).tolist():
        expected = their_loss(theirs, spots.images[rows], [learner.targets[row] for row in rows])
        assert learner.trainer.step(rows, 1e-3) == pytest.approx(expected.item(), abs=1e-4)
        expected.backward()
        torch.nn.utils.clip_grad_norm_(theirs.model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    assert learner.trainer.limit.size == (8 if fitting == 8 else 2)


def test_a_frozen_encoder_runs_once_and_gives_the_same_loss(network, spots, recipe, tmp_path):
    def learner(frozen):
        settings = replace(recipe, freeze_encoder=frozen)
        return Learner(copy.deepcopy(network), spots, settings, torch.float32, tmp_path)

    frozen, rows = learner(True), [90, 3, 41]
    frozen.network.model.encoder.register_forward_hook(lambda *_: pytest.fail("encoded again"))
    assert frozen.validate(rows) == pytest.approx(learner(False).validate(rows), abs=1e-4)
    frozen.trainer.step(rows, 1e-3)
    after, before = frozen.network.model, network.model
    torch.testing.assert_close(after.encoder.state_dict(), before.encoder.state_dict())
    assert not torch.equal(after.decoder.lm_head.weight, before.decoder.lm_head.weight)


@given(
    st.lists(st.sampled_from("abcdefgh"), min_size=2).filter(lambda ids: len(set(ids)) > 1),
    st.floats(0.001, 0.5),
    st.integers(0, 99),
)
def test_no_patient_both_trains_and_validates(patients, share, seed):
    training, validation = split_patients(patients, share, seed)
    assert training and validation
    assert sorted(training + validation) == list(range(len(patients)))
    assert not {patients[row] for row in training} & {patients[row] for row in validation}


def test_the_rate_rises_and_then_falls(recipe):
    rates = [replace(recipe, learning_rate=1, warmup=0.4).rate_at(step, 5) for step in range(5)]
    assert rates == pytest.approx([1 / 2, 1, 1, 2 / 3, 1 / 3])


@pytest.mark.parametrize(("stored", "side"), [(224, 224), (32, 224), (600, 518)])
def test_dinov2_runs_at_the_stored_size_with_standardised_states(recipe, tmp_path, stored, side):
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    torch.manual_seed(0)
    encoder = Dinov2Model(Dinov2Config(**shape, image_size=518))
    encoder.layernorm.bias.data += 5
    encoder.save_pretrained(tmp_path)
    images = np.random.default_rng(0).integers(256, size=(4, stored, stored), dtype=np.uint8)
    studies = Studies(images, ["No acute disease."] * 4, list("abcd"))
    words = replace(recipe.decoder, phrases=False)
    network = starting_network(
        replace(recipe, encoder=str(tmp_path), decoder=words), studies, range(4)
    )
    states = network.encode([network.preprocessing.fit(image) for image in images])
    assert states.shape == (4, 1 + (side // 14) ** 2, 16)
    spread, mean = torch.std_mean(states, dim=(0, 1))
    assert mean.abs().max() < 1e-3 and (spread - 1).abs().max() < 1e-3
    assert len(network.tokenizer.tokenize("No acute disease.")) == 4
