"""The network that fine-tuning starts from: each half pretrained, or new.

New halves are set up so that the decoder soon learns to look at the image.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from torch import Tensor
from transformers import (
    AutoModel,
    GenerationConfig,
    GPT2Config,
    GPT2LMHeadModel,
    PreTrainedModel,
    PreTrainedTokenizerBase,
    PreTrainedTokenizerFast,
    VisionEncoderDecoderModel,
    ViTConfig,
    ViTModel,
)

from calibrant.errors import InputError
from calibrant.models.hub import locate
from calibrant.models.loading import load_model, load_tokenizer, read_config, reading
from calibrant.models.vit_gpt2.network import Network
from calibrant.models.vit_gpt2.preprocessing import Preprocessing
from calibrant.models.vit_gpt2.settings import Finetuning, NewDecoder, NewEncoder, Studies

END = "<|endoftext|>"
IMAGES_FOR_STATISTICS = 512
IMAGES_FOR_STATES = 32
SMALLEST_DINOV2_SIDE = 224  # the size of most of its training


def starting_network(settings: Finetuning, studies: Studies, rows: Sequence[int]) -> Network:
    """Only the studies in `rows` shape the new parts."""
    torch.manual_seed(settings.seed)
    side = len(studies.images[0])

    def pixel_values(count: int) -> Tensor:
        some = np.unique(np.quantile(rows, np.linspace(0, 1, count), method="lower"))
        fitted = [preprocessing.fit(studies.images[row]) for row in some.tolist()]
        return preprocessing.normalise(fitted, torch.device("cpu"))

    if isinstance(settings.encoder, NewEncoder):
        preprocessing = Preprocessing({}, side).centre_cropping(side)
        encoder = new_encoder(settings.encoder, pixel_values(IMAGES_FOR_STATISTICS))
    else:
        encoder, preprocessing = pretrained_encoder(locate(settings.encoder), side)
    if isinstance(settings.decoder, NewDecoder):
        if isinstance(settings.encoder, str):
            standardise_states(encoder, pixel_values(IMAGES_FOR_STATES))
        reports = (studies.reports[row] for row in rows)
        tokenizer = learn_tokenizer(reports, settings.decoder.vocabulary, settings.decoder.phrases)
        decoder = new_decoder(settings.decoder, tokenizer, settings.max_tokens)
    else:
        decoder, tokenizer = pretrained_decoder(locate(settings.decoder))

    model = VisionEncoderDecoderModel(encoder=encoder, decoder=decoder).float()
    end = tokenizer.eos_token_id
    tokenizer.pad_token = tokenizer.eos_token
    tokens = {"decoder_start_token_id": end, "eos_token_id": end, "pad_token_id": end}
    model.config.update(tokens)
    length = min(settings.max_tokens, decoder.config.n_positions)
    model.generation_config = GenerationConfig(**tokens, bos_token_id=end, max_length=length)
    # The folder must not record where its parts lay on this machine.
    encoder.config.name_or_path = decoder.config.name_or_path = ""
    return Network(model, tokenizer, preprocessing)


def pretrained_encoder(
    folder: Path, stored_side: int, key: str = "finetune.encoder"
) -> tuple[PreTrainedModel, Preprocessing]:
    _require(folder, key, "vit", "deit", "beit", "dinov2")
    encoder = load_model(AutoModel, folder, new=("pooler",))
    side = encoder.config.image_size
    if encoder.config.model_type == "dinov2":  # takes any size, and its config says 518
        side = min(side, max(stored_side, SMALLEST_DINOV2_SIDE))
    with reading(folder):
        return encoder, Preprocessing.load(folder, side).centre_cropping(side)


def pretrained_decoder(folder: Path) -> tuple[GPT2LMHeadModel, PreTrainedTokenizerBase]:
    _require(folder, "finetune.decoder", "gpt2")
    new = ("crossattention", "ln_cross_attn")
    decoder = load_model(GPT2LMHeadModel, folder, new, add_cross_attention=True)
    decoder.config.is_decoder = True
    return decoder, load_tokenizer(folder)


def _require(folder: Path, key: str, *kinds: str) -> None:
    if (found := read_config(folder).get("model_type")) not in kinds:
        raise InputError(f"{key} is a {found} model. It must be {' or '.join(kinds)}.")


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
