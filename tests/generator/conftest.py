import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import GPT2Config, GPT2LMHeadModel, VisionEncoderDecoderModel, ViTConfig, ViTModel

from calibrant.models.vit_gpt2.generator import ReportGenerator
from calibrant.models.vit_gpt2.network import Network
from calibrant.models.vit_gpt2.preprocessing import Preprocessing
from calibrant.models.vit_gpt2.settings import Finetuning, NewDecoder, NewEncoder, Studies
from calibrant.models.vit_gpt2.start import learn_tokenizer


@pytest.fixture(scope="session")
def make_network():
    """A tiny random ViT-GPT2 whose reports depend on the image and end after some 20 tokens."""

    def make(encoder_width=32, **decoder_settings):
        torch.manual_seed(0)
        tokenizer = learn_tokenizer(["The lungs are clear. No effusion."] * 3, 280)
        end = tokenizer.eos_token_id
        shape = {"num_hidden_layers": 2, "num_attention_heads": 4, "initializer_range": 0.3}
        encoder = ViTConfig(
            hidden_size=encoder_width, intermediate_size=64, image_size=16, patch_size=8, **shape
        )
        decoder = GPT2Config(
            n_embd=32,
            vocab_size=len(tokenizer),
            n_positions=80,
            add_cross_attention=True,
            attn_implementation="eager",  # in transformers 4, the other ignores scaling options
            bos_token_id=end,
            eos_token_id=end,
            **shape | decoder_settings,
        )
        model = VisionEncoderDecoderModel(
            encoder=ViTModel(encoder), decoder=GPT2LMHeadModel(decoder)
        )
        for config in (model.config, model.generation_config):
            config.decoder_start_token_id = config.eos_token_id = config.pad_token_id = end
        gpt2 = model.decoder.transformer
        with torch.no_grad():
            for name, weight in model.named_parameters():
                if name.endswith("bias"):
                    weight.normal_(std=0.1)
            gpt2.ln_f.bias += 0.7 * gpt2.wte.weight[end]
        return Network(model.eval(), tokenizer, Preprocessing({}, 16))

    return make


@pytest.fixture(scope="session")
def network(make_network):
    """Shared between tests: copy it before changing it."""
    return make_network()


@pytest.fixture
def generator(network):
    return ReportGenerator(copy.deepcopy(network), "cpu", "float32")


@pytest.fixture(scope="session")
def pictures():
    pixels = np.random.default_rng(0).integers(256, size=(9, 16, 16, 3), dtype=np.uint8)
    return [Image.fromarray(one) for one in pixels]


@pytest.fixture(scope="session")
def spots():
    """Generated studies, two a patient: the report says which side has a faint spot, if any."""
    rng = np.random.default_rng(0)
    images = rng.integers(100, 110, size=(96, 16, 16), dtype=np.uint8)
    sides = rng.integers(3, size=96)
    images[sides == 1, 2:6, 2:6] += 15
    images[sides == 2, 10:14, 10:14] += 15
    wording = ["Clear lungs.", "Heart is normal. Right nodule.", "Heart is normal. Left nodule."]
    return Studies(images, [wording[side] for side in sides], [f"p{i // 2}" for i in range(96)])


@pytest.fixture(scope="session")
def recipe():
    return Finetuning(
        NewEncoder(width=32, layers=1, heads=2, patch_size=8),
        NewDecoder(width=32, layers=1, heads=2, vocabulary=320),
        epochs=3,
        batch_size=16,
        learning_rate=5e-3,
        max_tokens=32,
        validation_share=0.2,
    )


@pytest.fixture(scope="session")
def pretrained(network, recipe, tmp_path_factory):
    """The recipe with folders for both halves, which lack cross-attention and have dropout."""
    encoder, decoder = (tmp_path_factory.mktemp(name) for name in ("encoder", "decoder"))
    network.model.encoder.save_pretrained(encoder)
    config = copy.deepcopy(network.model.decoder.config)
    config.update({"add_cross_attention": False, "initializer_range": 0.1})
    torch.manual_seed(0)
    GPT2LMHeadModel(config).save_pretrained(decoder)
    network.tokenizer.save_pretrained(decoder)
    return replace(recipe, encoder=str(encoder), decoder=str(decoder))
