"""The sampler against transformers' own forward pass and `generate`."""

import copy
from collections import Counter

import numpy as np
import pytest
import torch
from scipy.stats import chi2_contingency, chisquare

from calibrant.models.sampling.settings import Sampling
from calibrant.models.sampling.tokens import pick_tokens
from calibrant.models.vit_gpt2.attention import CACHE_LINE
from calibrant.models.vit_gpt2.generator import ReportGenerator

PAGE = CACHE_LINE // 4  # positions, in float32
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]
VARIANTS = [
    {},
    {"encoder_width": 48},
    {"scale_attn_by_inverse_layer_idx": True, "activation_function": "relu", "n_inner": 40},
]


def pixel_values(pictures):
    return torch.tensor(np.stack(pictures)).permute(0, 3, 1, 2) / 127.5 - 1


@torch.no_grad()
def reference_logits(network, picture, tokens):
    given = torch.tensor([[network.start_token, *tokens[:-1]]])
    return network.model(pixel_values([picture]), decoder_input_ids=given).logits[0]


def likelihood_errors(network, pictures, results):
    for picture, result in zip(pictures, results, strict=True):
        for sample in result.samples:
            log_chances = reference_logits(network, picture, sample.tokens).log_softmax(-1)
            expected = log_chances[range(len(sample.tokens)), sample.tokens].sum().item()
            yield abs(sample.log_likelihood - expected) / len(sample.tokens)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("variant", VARIANTS)
def test_greedy_output_is_that_of_transformers(make_network, pictures, variant, device):
    network = make_network(**variant)
    tokens = network.model.generate(pixel_values(pictures), do_sample=False, max_new_tokens=70)
    expected = network.tokenizer.batch_decode(tokens, skip_special_tokens=True)
    generator = ReportGenerator(network, device, "float32")
    assert len(set(expected)) > 3
    assert generator.sample(pictures, 2, 70, temperature=0) == [[text] * 2 for text in expected]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("temperature", [1.0, 0.1])  # when cold, samples part ways late
def test_likelihoods_are_those_of_transformers(network, pictures, temperature, device):
    generator = ReportGenerator(copy.deepcopy(network), device, "float32")
    results = generator.generate(pictures, Sampling(6, 75, temperature=temperature))
    lengths = [len(sample.tokens) for result in results for sample in result.samples]
    assert min(lengths) < 2 * PAGE < max(lengths)
    assert max(likelihood_errors(network, pictures, results)) < 1e-4


def test_samples_that_part_after_a_whole_page_keep_their_past(generator, network, pictures):
    uniforms = np.full((2, 3, 75), 0.5, dtype=np.float32)
    uniforms[:, 1, PAGE + 3 :], uniforms[:, 2, PAGE - 1 :] = 0.9, 0.7
    with torch.no_grad():
        states = network.model.encoder(pixel_values(pictures[:2])).last_hidden_state
    generator._sampler.end_tokens = []
    draws = generator._sampler.draw(states, uniforms, Sampling())
    assert len(np.unique(draws.tokens, axis=0)) == 6
    for row, tokens in enumerate(draws.tokens.tolist()):
        log_chances = reference_logits(network, pictures[row // 3], tokens).log_softmax(-1)
        expected = log_chances[range(75), tokens].sum().item()
        assert draws.log_likelihoods[row] == pytest.approx(expected, abs=2e-3)


def test_a_gpu_s_way_of_attending_to_images_gives_the_same(generator, pictures):
    expected = generator.sample(pictures, 4, 40)
    generator._sampler.grouped = True
    assert generator.sample(pictures, 4, 40) == expected


def test_logits_are_those_of_transformers_up_to_a_shift(generator, network, pictures):
    seen = []
    generator._sampler.head.logits.register_forward_hook(lambda _, __, logits: seen.append(logits))
    generator._sampler.end_tokens = []
    [result] = generator.generate(pictures[:1], Sampling(1, 70))
    expected = reference_logits(network, pictures[0], result.samples[0].tokens)
    centred = expected - expected.mean(-1, keepdim=True)
    torch.testing.assert_close(torch.cat(seen), centred, atol=2e-4, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
def test_bfloat16_likelihoods_are_close(make_network, pictures, device):
    network = make_network(initializer_range=0.1)
    with torch.no_grad():  # like GPT-2, whose logits all lie far from zero
        network.model.decoder.transformer.wte.weight += 3
        network.model.decoder.transformer.ln_f.bias -= 1
    assert reference_logits(network, pictures[0], [1]).mean() < -50
    generator = ReportGenerator(copy.deepcopy(network), device, "bfloat16")
    results = generator.generate(pictures, Sampling(3, 20))
    assert 0 < max(likelihood_errors(network, pictures, results)) < 0.04


def test_draws_match_transformers_in_distribution(generator, network, pictures):
    settings = {"temperature": 0.8, "top_k": 4}
    torch.manual_seed(0)
    drawn = network.model.generate(
        pixel_values(pictures[:1]),
        do_sample=True,
        max_new_tokens=3,
        num_return_sequences=3000,
        **settings,
    )
    theirs = Counter(network.tokenizer.batch_decode(drawn, skip_special_tokens=True))

    def p_value(**changed):
        draws = (generator.sample(pictures[0], 1000, 3, s, **settings | changed) for s in range(3))
        ours = Counter(text for [texts] in draws for text in texts)
        common = [text for text, count in (ours + theirs).items() if count >= 10]
        return chi2_contingency([[side[text] for text in common] for side in (ours, theirs)]).pvalue

    assert p_value() > 0.01
    assert p_value(temperature=1.3) < 1e-4


@pytest.mark.parametrize("top_k", [None, 3, 99])
def test_a_token_is_picked_with_its_probability(top_k):
    chances = np.array([0.1, 0.4, 0.0, 0.3, 0.2])
    uniforms = torch.rand((1, 20_000), generator=torch.Generator().manual_seed(0))
    uniforms[0, :2] = torch.tensor([0, 1 - 2**-24])
    picks = pick_tokens(torch.tensor(chances).log()[None], uniforms, Sampling(top_k=top_k))
    counts, possible = np.bincount(picks[0], minlength=5), chances > (0.1 if top_k == 3 else 0)
    assert not counts[~possible].any()
    expected = 20_000 * chances[possible] / chances[possible].sum()
    assert chisquare(counts[possible], expected).pvalue > 0.01


def test_the_embedding_is_the_mean_state_of_the_encoder(generator, network, pictures):
    with torch.no_grad():
        expected = network.model.encoder(pixel_values(pictures)).last_hidden_state.mean(1)
    embeddings = [result.embedding for result in generator.generate(pictures, Sampling(1, 1))]
    np.testing.assert_allclose(embeddings, expected, atol=1e-4)
