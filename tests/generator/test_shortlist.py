"""The head that ranks tokens in int8, against the one that computes every logit in float32."""

import copy

import pytest
import torch

from calibrant.errors import InputError
from calibrant.models.sampling.settings import Sampling
from calibrant.models.sampling.tokens import pick_tokens
from calibrant.models.vit_gpt2 import head
from calibrant.models.vit_gpt2.generator import ReportGenerator
from calibrant.models.vit_gpt2.head import Head, ShortlistHead

pytestmark = pytest.mark.skipif(
    not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="for x86 alone"
)
VOCABULARY, WIDTH, ROWS = head.LARGE_VOCABULARY + 7, 96, 60


@pytest.fixture
def parts():
    """Like GPT-2's: embeddings with a common part, and states with a few huge columns."""
    torch.manual_seed(0)
    weight = torch.randn(VOCABULARY, WIDTH) / 3 + torch.randn(WIDTH) / 10
    gains = torch.ones(WIDTH)
    gains[[3, 50]], weight[:, [3, 50]] = 200, weight[:, [3, 50]] / 100
    hidden = torch.randn(ROWS, WIDTH) * gains
    hidden[:2] = 3 * weight[[0, -1]]  # so that the vocabulary's two ends are drawn
    return weight, gains, hidden, torch.rand(ROWS, 200)


def turned(picks, weight, hidden, uniforms, sampling):
    """The share of draws that differ in float64. In float32 too, close logits may swap places."""
    logits = hidden.double() @ weight.double().T
    return (picks != pick_tokens(logits, uniforms, sampling)).float().mean()


@pytest.mark.parametrize("settings", [{}, {"temperature": 0}, {"temperature": 5, "top_k": 64}])
def test_the_draws_are_those_of_float32(parts, settings):
    weight, gains, hidden, uniforms = parts
    ours, sampling = ShortlistHead(weight, gains), Sampling(**settings)
    picks, log_chances = ours.pick(hidden, uniforms, sampling)
    assert turned(picks, weight, hidden, uniforms, sampling) < 0.002
    assert {0, VOCABULARY - 1} <= set(picks.flatten().tolist())
    expected = (hidden.double() @ weight.double().T).log_softmax(-1).gather(1, picks)
    assert 2e-5 < (log_chances - expected).abs().max() < 5e-3  # Some logits were rough.


@pytest.mark.parametrize("top_k", [None, 200])
def test_more_tokens_than_the_shortlist_holds_can_be_drawn(parts, top_k):
    weight, gains, hidden, _ = parts
    uniforms, sampling = torch.linspace(0, 0.999, 999)[None], Sampling(temperature=50, top_k=top_k)
    picks, _ = ShortlistHead(weight, gains).pick(hidden[:1], uniforms, sampling)
    assert len(picks.unique()) >= 200


def test_rows_that_int8_cannot_rank_are_computed_in_full(parts):
    weight, gains, hidden, uniforms = parts
    weight[:, 20], gains[20] = 0, 0
    hidden[::2, 20] = 1e4  # drowns the other columns, though its gain gave no sign of that
    picks, _ = ShortlistHead(weight, gains).pick(hidden, uniforms, Sampling())
    assert turned(picks, weight, hidden, uniforms, Sampling()) < 0.002


def test_a_row_s_result_does_not_depend_on_the_batch(parts):
    weight, gains, hidden, uniforms = parts
    ours = ShortlistHead(weight, gains)
    together = ours.pick(hidden, uniforms, Sampling())
    alone = ours.pick(hidden[7:8], uniforms[7:8], Sampling())
    torch.testing.assert_close(alone, [each[7:8] for each in together], atol=1e-5, rtol=0)


def test_a_large_vocabulary_gives_the_same_reports_and_refuses_nan(
    make_network, pictures, monkeypatch
):
    network = make_network()
    network.model.decoder.resize_token_embeddings(VOCABULARY, mean_resizing=False)
    generators = [ReportGenerator(copy.deepcopy(network), "cpu", "float32")]
    monkeypatch.setattr(head, "LARGE_VOCABULARY", VOCABULARY + 1)
    generators.append(ReportGenerator(copy.deepcopy(network), "cpu", "float32"))
    assert [type(each._sampler.head) for each in generators] == [ShortlistHead, Head]
    ours, full = (
        [one.tokens for study in each.generate(pictures, Sampling(3, 12)) for one in study.samples]
        for each in generators
    )
    assert ours == full

    generators[0]._sampler.gpt2.ln_f.bias.data[0] = torch.nan
    with pytest.raises(InputError, match="NaN"):
        generators[0].sample(pictures[:1], 2, 3)
