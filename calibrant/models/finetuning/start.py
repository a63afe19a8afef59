"""The network that fine-tuning starts from: each half pretrained, or new."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from transformers import (
    AutoConfig,
    AutoModel,
    GenerationConfig,
    GPT2LMHeadModel,
    PreTrainedModel,
    PreTrainedTokenizerBase,
    VisionEncoderDecoderModel,
)

from calibrant.errors import InputError
from calibrant.models.finetuning.recipe import NewDecoder, NewEncoder, Recipe, Studies
from calibrant.models.finetuning.scratch import (
    learn_tokenizer,
    new_decoder,
    new_encoder,
    standardise_states,
)
from calibrant.models.hub import locate
from calibrant.models.vit_gpt2.network import (
    Network,
    load_tokenizer,
    reading,
    refuse_missing_weights,
)
from calibrant.models.vit_gpt2.preprocessing import Preprocessing

IMAGES_FOR_STATISTICS = 512
IMAGES_FOR_STATES = 32
SMALLEST_DINOV2_SIDE = 224  # the size of most of its training


def starting_network(recipe: Recipe, studies: Studies, rows: Sequence[int]) -> Network:
    """Only the studies in `rows` shape the new parts."""
    torch.manual_seed(recipe.seed)
    side = len(studies.images[0])

    def pixel_values(count: int) -> Tensor:
        some = np.unique(np.quantile(rows, np.linspace(0, 1, count), method="lower"))
        fitted = [preprocessing.fit(studies.images[row]) for row in some.tolist()]
        return preprocessing.normalise(fitted, torch.device("cpu"))

    if isinstance(recipe.encoder, NewEncoder):
        preprocessing = Preprocessing({}, side).centre_cropping(side)
        encoder = new_encoder(recipe.encoder, pixel_values(IMAGES_FOR_STATISTICS))
    else:
        encoder, preprocessing = pretrained_encoder(locate(recipe.encoder), side)
    if isinstance(recipe.decoder, NewDecoder):
        if isinstance(recipe.encoder, str):
            standardise_states(encoder, pixel_values(IMAGES_FOR_STATES))
        reports = (studies.reports[row] for row in rows)
        tokenizer = learn_tokenizer(reports, recipe.decoder.vocabulary, recipe.decoder.phrases)
        decoder = new_decoder(recipe.decoder, tokenizer, recipe.max_tokens)
    else:
        decoder, tokenizer = pretrained_decoder(locate(recipe.decoder))

    model = VisionEncoderDecoderModel(encoder=encoder, decoder=decoder).float()
    end = tokenizer.eos_token_id
    tokenizer.pad_token = tokenizer.eos_token
    tokens = {"decoder_start_token_id": end, "eos_token_id": end, "pad_token_id": end}
    model.config.update(tokens)
    length = min(recipe.max_tokens, decoder.config.n_positions)
    model.generation_config = GenerationConfig(**tokens, bos_token_id=end, max_length=length)
    # The folder must not record where its parts lay on this machine.
    encoder.config.name_or_path = decoder.config.name_or_path = ""
    return Network(model, tokenizer, preprocessing)


def pretrained_encoder(folder: Path, stored_side: int) -> tuple[PreTrainedModel, Preprocessing]:
    with reading(folder):
        _require(folder, "finetune.encoder", "vit", "deit", "beit", "dinov2")
        encoder, loaded = AutoModel.from_pretrained(folder, output_loading_info=True)
        refuse_missing_weights(loaded, folder, unused=("pooler",))
        side = encoder.config.image_size
        if encoder.config.model_type == "dinov2":  # takes any size, and its config says 518
            side = min(side, max(stored_side, SMALLEST_DINOV2_SIDE))
        return encoder.float(), Preprocessing.load(folder, side).centre_cropping(side)


def pretrained_decoder(folder: Path) -> tuple[GPT2LMHeadModel, PreTrainedTokenizerBase]:
    with reading(folder):
        _require(folder, "finetune.decoder", "gpt2")
        decoder, loaded = GPT2LMHeadModel.from_pretrained(
            folder, add_cross_attention=True, output_loading_info=True
        )
        refuse_missing_weights(loaded, folder, unused=("crossattention", "ln_cross_attn"))
        decoder.config.is_decoder = True
        return decoder, load_tokenizer(folder)


def _require(folder: Path, key: str, *kinds: str) -> None:
    found = AutoConfig.from_pretrained(folder).model_type
    if found not in kinds:
        raise InputError(f"{key} is a {found} model. It must be {' or '.join(kinds)}.")
