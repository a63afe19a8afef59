"""A ViT-GPT2 with all that goes with it, and its Hugging Face folder."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import (
    AutoConfig,
    GPT2Model,
    PreTrainedTokenizerBase,
    VisionEncoderDecoderModel,
)

from calibrant.errors import InputError
from calibrant.models.loading import load_model, load_tokenizer, quietly, reading
from calibrant.models.vit_gpt2.preprocessing import Preprocessing
from calibrant.progress import log

# (layer, that layer's projections of each token) -> (tokens, width)
Attention = Callable[[int, Tensor], Tensor]

TANH_GELU = ("gelu_new", "gelu_fast", "gelu_pytorch_tanh")


@dataclass
class Network:
    model: VisionEncoderDecoderModel
    tokenizer: PreTrainedTokenizerBase
    preprocessing: Preprocessing

    @classmethod
    def load(cls, folder: Path) -> "Network":
        with reading(folder):
            config = AutoConfig.from_pretrained(folder)
            decoder = getattr(config, "decoder", None)
            if config.model_type != "vision-encoder-decoder" or not _is_gpt2(decoder):
                raise InputError(
                    f"{folder} holds no ViT-GPT2: it must be a VisionEncoderDecoderModel with a "
                    "GPT-2 decoder. For another model, give its reports as generate.samples."
                )
            preprocessing = Preprocessing.load(folder, config.encoder.image_size)
        model = load_model(VisionEncoderDecoderModel, folder, new=("pooler",))
        return cls(model.eval(), load_tokenizer(folder), preprocessing)

    def save(self, folder: Path) -> None:
        with quietly():
            self.model.save_pretrained(folder)
        for weights in folder.glob("*.safetensors"):  # written for their owner's eyes only
            shutil.copymode(folder / "config.json", weights)
        self.tokenizer.save_pretrained(folder)
        # Under this name, transformers 4 can load a learned tokenizer too.
        settings = folder / "tokenizer_config.json"
        renamed = settings.read_bytes().replace(
            b'"TokenizersBackend"', b'"PreTrainedTokenizerFast"'
        )
        settings.write_bytes(renamed)
        self.preprocessing.save(folder)

    def move_to(self, device: torch.device) -> None:
        self.model.to(device).eval()
        if device.type == "cpu":  # where fused attention takes up to three times as long
            encoder = self.model.encoder
            for module in encoder.modules():  # Joining it to a decoder left them an old copy.
                if hasattr(module, "config"):
                    module.config = encoder.config
            encoder.set_attn_implementation("eager")

    def note_enlargement(self, stored_side: int) -> None:
        side = min(self.preprocessing.fit(np.zeros((stored_side,) * 2, np.uint8)).shape[:2])
        if side > stored_side:
            log.warning(
                f"The encoder takes images of {side} pixels, and the cohort's are stored at "
                f"{stored_side}. For all their detail, set ingest.image_size to {side}."
            )

    @property
    def start_token(self) -> int:
        return self._token("decoder_start_token_id", "bos_token_id")

    @property
    def end_tokens(self) -> list[int]:
        tokens = self._token("eos_token_id")
        return tokens if isinstance(tokens, list) else [tokens]

    @property
    def longest_report(self) -> int:
        return self.model.decoder.config.n_positions

    def encode(self, fitted: Sequence[np.ndarray]) -> Tensor:
        """The encoder's states, (pictures, patches, width), for results of `Preprocessing.fit`."""
        pixel_values = self.preprocessing.normalise(fitted, self.device)
        return self.model.encoder(pixel_values=pixel_values).last_hidden_state

    def project(self, states: Tensor) -> Tensor:
        """The encoder's states at the decoder's width."""
        projection = getattr(self.model, "enc_to_dec_proj", None)
        return states if projection is None else projection(states)

    @property
    def device(self) -> torch.device:
        return self.model.decoder.transformer.wte.weight.device

    def _token(self, *names: str) -> Any:
        model = self.model
        for name in names:
            for source in (model.generation_config, model.config, model.decoder.config):
                if (token := getattr(source, name, None)) is not None:
                    return token
        raise InputError(f"The generator's config.json gives no {names[0]}.")


def _is_gpt2(config: Any) -> bool:
    return getattr(config, "model_type", None) == "gpt2" and config.add_cross_attention


def decode(
    gpt2: GPT2Model, tokens: Tensor, positions: Tensor, to_text: Attention, to_image: Attention
) -> Tensor:
    """The last hidden states, (tokens, width). Only attention knows which tokens belong together.

    `to_text` gets queries, keys and values side by side; `to_image` gets queries.
    """
    hidden = gpt2.drop(gpt2.wte(tokens) + gpt2.wpe(positions))
    for layer, block in enumerate(gpt2.h):
        text, image = block.attn, block.crossattention
        mixed = to_text(layer, text.c_attn(block.ln_1(hidden)))
        hidden = hidden + text.resid_dropout(text.c_proj(mixed))
        mixed = to_image(layer, image.q_attn(block.ln_cross_attn(hidden)))
        hidden = hidden + image.resid_dropout(image.c_proj(mixed))
        hidden = hidden + block.mlp(block.ln_2(hidden))
    return gpt2.ln_f(hidden)


def attention_scales(gpt2: GPT2Model) -> list[float]:
    """What each layer multiplies its attention scores by."""
    config = gpt2.config
    scale = (config.n_embd // config.n_head) ** -0.5 if config.scale_attn_weights else 1.0
    by_depth = config.scale_attn_by_inverse_layer_idx
    return [scale / (layer + 1) if by_depth else scale for layer in range(config.n_layer)]


def use_native_gelu(gpt2: GPT2Model) -> None:
    """transformers spells out GPT-2's activation in eight operations; torch has it as one."""
    if gpt2.config.activation_function in TANH_GELU:
        for block in gpt2.h:
            block.mlp.act = nn.GELU("tanh")
