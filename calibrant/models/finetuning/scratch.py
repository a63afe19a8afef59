"""Small networks from scratch, set up so that the decoder soon learns to look at the image."""

from collections.abc import Iterable

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from torch import Tensor
from transformers import (
    GPT2Config,
    GPT2LMHeadModel,
    PreTrainedModel,
    PreTrainedTokenizerFast,
    ViTConfig,
    ViTModel,
)

from calibrant.errors import InputError
from calibrant.models.finetuning.recipe import NewDecoder, NewEncoder

END = "<|endoftext|>"


def learn_tokenizer(
    reports: Iterable[str], vocabulary: int, phrases: bool = True
) -> PreTrainedTokenizerFast:
    """Byte-level BPE. With `phrases`, its tokens may span words, though not sentences.

    In formulaic reports a stock phrase then becomes one token. Sequences get short, and most
    tokens are a choice that the image informs. In varied ones, such tokens join up into nonsense.
    """
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(r"\.\s*"), "merged_with_previous"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
        if phrases
        else [pre_tokenizers.ByteLevel(add_prefix_space=False)]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocabulary,
        min_frequency=3 if phrases else 2,
        special_tokens=[END],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(reports, trainer)
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token=END, eos_token=END, clean_up_tokenization_spaces=False
    )


def new_decoder(
    shape: NewDecoder, tokenizer: PreTrainedTokenizerFast, max_tokens: int
) -> GPT2LMHeadModel:
    config = GPT2Config(
        vocab_size=len(tokenizer),
        n_positions=max_tokens,
        n_embd=shape.width,
        n_layer=shape.layers,
        n_head=shape.heads,
        add_cross_attention=True,
        is_decoder=True,
        initializer_range=_spread(shape.width),
        embd_pdrop=shape.dropout,
        attn_pdrop=0.0,
        resid_pdrop=shape.dropout,
        bos_token_id=tokenizer.eos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    return GPT2LMHeadModel(config)


@torch.no_grad()
def new_encoder(shape: NewEncoder, pixel_values: Tensor) -> ViTModel:
    """A ViT that starts out seeing how an image departs from the mean of `pixel_values`.

    Radiographs are nearly alike. With the usual start, a finding is lost in what all images
    share, and the decoder learns to ignore the encoder.
    """
    side = pixel_values.shape[-1]
    if side % shape.patch_size:
        raise InputError(
            f"finetune.encoder.patch_size ({shape.patch_size}) must divide the image size, {side}."
        )
    config = ViTConfig(
        hidden_size=shape.width,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        intermediate_size=2 * shape.width,
        image_size=side,
        patch_size=shape.patch_size,
        initializer_range=_spread(shape.width),
    )
    encoder = ViTModel(config)
    embeddings = encoder.embeddings
    patches = embeddings.patch_embeddings(pixel_values)  # (images, patches, width)
    mean = patches.mean(0)
    gain = 1 / (patches - mean).std().clamp(min=1e-2)
    embeddings.patch_embeddings.projection.weight *= gain
    embeddings.position_embeddings.normal_()
    embeddings.position_embeddings[0, 1:] -= gain * mean
    return encoder


@torch.no_grad()
def standardise_states(encoder: PreTrainedModel, pixel_values: Tensor) -> None:
    """Rescale a pretrained encoder's last layer to a mean of 0 and a spread of 1 on these images.

    What all radiographs share would otherwise swamp both the findings and a new decoder's text.
    """
    norm = encoder.layernorm
    if isinstance(norm, torch.nn.LayerNorm):  # BEiT has none
        batches = (encoder(pixel_values=some).last_hidden_state for some in pixel_values.split(4))
        spread, mean = torch.std_mean(torch.cat(list(batches)).flatten(0, 1), dim=0)
        norm.weight.div_(spread.clamp(min=1e-3))
        norm.bias.sub_(mean).div_(spread.clamp(min=1e-3))


def _spread(width: int) -> float:
    """GPT-2's 0.02 suits a width of 768. Narrow layers need more to pass a signal on."""
    return 0.02 * (768 / width) ** 0.5
