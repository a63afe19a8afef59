"""The same computation, in the shapes that a CPU does best."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface

from calibrant.models.chat.pages import ARCHITECTURES, PagedLayer
from calibrant.models.dense import freeze_linears

NAME = "calibrant_sdpa"
MANY_PATCHES = 256
QUERIES_AT_ONCE = 1024  # few enough that one head's scores stay in a CPU's cache
_MLP = {"fc1", "activation_fn", "fc2"}  # as in CLIP and SigLIP
_FUSED = AttentionInterface()["sdpa"]


def fit_to_cpu(model: Any) -> None:
    """Converts the model in place. It can't be trained or saved afterwards."""
    parts = [model.config, *(getattr(model.config, name) for name in model.config.sub_configs)]
    if all(part._attn_implementation == "sdpa" for part in parts if part is not None):
        AttentionInterface.register(NAME, attend)
        AttentionMaskInterface.register(NAME, AttentionMaskInterface()["sdpa"])
        model.set_attn_implementation(NAME)
    freeze_linears(model)
    for module in model.modules():
        if dict(module.named_children()).keys() == _MLP:
            module.forward = partial(_in_pieces, module.forward)


def takes_pages(model: Any) -> bool:
    config = model.config.get_text_config(decoder=True)
    return config._attn_implementation == NAME and config.model_type in ARCHITECTURES


def _in_pieces(forward: Callable[[Tensor], Tensor], states: Tensor) -> Tensor:
    """A batch's wide activations would be fresh memory at each layer; an image's are reused."""
    rows = max(1, QUERIES_AT_ONCE // states.shape[1:-1].numel())
    return torch.cat([forward(piece) for piece in states.split(rows)])


def attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any
) -> tuple[Tensor, None]:
    """Shapes are (rows, heads, tokens, width) going in, and (rows, tokens, heads, width) out."""
    if isinstance(key, PagedLayer):
        return key.pages.attend(key.index, query * options["scaling"], attention_mask), None
    if attention_mask is None and options.get("position_bias") is None:
        causal = options.get("is_causal")
        causal = getattr(module, "is_causal", True) if causal is None else causal
        if query.shape[2] == 1:
            # Given a mask, transformers lets the heads that share keys read them in one pass.
            attention_mask = query.new_zeros(1, 1, 1, key.shape[2])
        elif not causal and query.dtype == torch.bfloat16 and _is_image(query, key):
            scale = options.get("scaling") or query.shape[3] ** -0.5
            return _head_by_head(query * scale, key, value), None
    return _FUSED(module, query, key, value, attention_mask, **options)


def _is_image(query: Tensor, key: Tensor) -> bool:
    return query.shape == key.shape and query.shape[2] >= MANY_PATCHES


def _head_by_head(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Plain products use the CPU's bfloat16 instructions, which the fused kernel does not."""
    rows, heads, tokens, _ = query.shape
    mixed = query.new_empty(rows, tokens, heads, value.shape[3])
    for row in range(rows):
        for head in range(heads):
            keys, values = key[row, head].contiguous().T, value[row, head].contiguous()
            for start in range(0, tokens, QUERIES_AT_ONCE):
                some = slice(start, start + QUERIES_AT_ONCE)
                scores = query[row, head, some].contiguous() @ keys
                mixed[row, some, head] = scores.softmax(-1) @ values
    return mixed
