"""Inference with BERT and DeBERTa, for models that read only the first token's last state."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from calibrant.models.dense import FrozenLinear
from calibrant.models.text.batches import LENGTH_STEP, TokenBatch

Norm = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Layer:
    heads: int
    scale: float  # of the attention scores
    query_key_value: FrozenLinear
    mix: FrozenLinear
    mix_norm: Norm
    expand: FrozenLinear  # includes the activation
    contract: FrozenLinear
    contract_norm: Norm
    # DeBERTa's keys and queries for each offset i - j from query to key, already scaled. Both
    # are (heads, head size, 2 * max_tokens); keys start at offset max_tokens - 1 and fall,
    # queries start at 1 - max_tokens and rise.
    offset_keys: Tensor | None
    offset_queries: Tensor | None


def is_supported(config: Any) -> bool:
    """Whether `convert_layers` knows every feature that this configuration turns on."""
    if getattr(config, "hidden_act", None) != "gelu":
        return False
    if config.model_type == "bert":
        positions = getattr(config, "position_embedding_type", "absolute")
        return positions == "absolute" and not config.is_decoder
    return (
        config.model_type in ("deberta", "deberta-v2")
        and config.relative_attention
        and set(config.pos_att_type or ()) == {"c2p", "p2c"}
        and not getattr(config, "conv_kernel_size", 0)
        and not getattr(config, "talking_head", False)
    )


def convert_layers(model: Any, max_tokens: int, dtype: torch.dtype) -> list[Layer]:
    """Convert the layers of a float32 `BertModel`, `DebertaModel` or `DebertaV2Model`."""
    kind, heads = model.config.model_type, model.config.num_attention_heads
    layers = []
    for block in model.encoder.layer:
        attention, after = block.attention.self, block.attention.output
        weight, bias = _query_key_value(attention, kind, heads)
        # DeBERTa sums three scores, and scales them so that the sum keeps a unit variance.
        scale = 1 / math.sqrt(len(bias) // (3 * heads) * (1 if kind == "bert" else 3))
        keys = queries = None
        if kind != "bert":
            keys, queries = (
                (table * scale).unflatten(1, (heads, -1)).permute(1, 2, 0).contiguous().to(dtype)
                for table in _offset_tables(model.encoder, attention, kind, max_tokens)
            )
        layers.append(
            Layer(
                heads=heads,
                scale=scale,
                query_key_value=FrozenLinear(weight, bias, dtype),
                mix=FrozenLinear.of(after.dense, dtype),
                mix_norm=_norm(after.LayerNorm, model.config.layer_norm_eps, dtype),
                expand=FrozenLinear.of(block.intermediate.dense, dtype, gelu="none"),
                contract=FrozenLinear.of(block.output.dense, dtype),
                contract_norm=_norm(block.output.LayerNorm, model.config.layer_norm_eps, dtype),
                offset_keys=keys,
                offset_queries=queries,
            )
        )
    return layers


def _query_key_value(attention: Any, kind: str, heads: int) -> tuple[Tensor, Tensor]:
    """One projection whose outputs are all the queries, then the keys, then the values."""
    if kind == "deberta":  # stored head by head, with no bias for the keys
        weight = attention.in_proj.weight.unflatten(0, (heads, 3, -1)).transpose(0, 1)
        biases = [attention.q_bias, torch.zeros_like(attention.q_bias), attention.v_bias]
        return weight.flatten(0, 2), torch.cat(biases)
    suffix = "" if kind == "bert" else "_proj"
    parts = [getattr(attention, name + suffix) for name in ("query", "key", "value")]
    return torch.cat([part.weight for part in parts]), torch.cat([part.bias for part in parts])


def _offset_tables(
    encoder: Any, attention: Any, kind: str, max_tokens: int
) -> tuple[Tensor, Tensor]:
    """Project the relative positions once, where transformers does so for every batch."""
    if kind == "deberta":
        to_key, to_query = attention.pos_proj, attention.pos_q_proj
    elif attention.share_att_key:
        to_key, to_query = attention.key_proj, attention.query_proj
    else:
        to_key, to_query = attention.pos_key_proj, attention.pos_query_proj
    embeddings = encoder.get_rel_embedding()
    buckets = encoder.get_rel_pos(embeddings.new_empty(1, max_tokens + 1, 1))[0]  # [i, j]
    rising = torch.cat([buckets[0].flip(0), buckets[1:, 0]])  # from -max_tokens to max_tokens
    rows = (rising + len(embeddings) // 2).clamp(0, len(embeddings) - 1)
    return to_key(embeddings)[rows.flip(0)[1:]], to_query(embeddings)[rows[1:]]


def _norm(norm: nn.LayerNorm, epsilon: float, dtype: torch.dtype) -> Norm:
    weight, bias = norm.weight.detach().to(dtype), norm.bias.detach().to(dtype)
    return lambda states: functional.layer_norm(states, weight.shape, weight, bias, epsilon)


class TextEncoder:
    """Gives what transformers gives in `last_hidden_state[:, 0]`, with less work."""

    def __init__(self, model: Any, max_tokens: int, dtype: torch.dtype) -> None:
        self._embeddings = model.eval().embeddings
        self._dtype = dtype
        with torch.no_grad():
            self._layers = convert_layers(model, max_tokens, dtype)

    def __call__(self, batch: TokenBatch) -> Tensor:
        """Return float32 states, (texts, hidden)."""
        states = self._embeddings(input_ids=batch.ids, token_type_ids=batch.types).to(self._dtype)
        for layer in self._layers:
            only_first = layer is self._layers[-1]
            attended = _attend(layer, states, batch.mask, only_first)
            if only_first:
                states, attended = states[:, 0], attended[:, 0]
            states = layer.mix_norm(layer.mix(attended).add_(states))
            states = layer.contract_norm(layer.contract(layer.expand(states)).add_(states))
        return states.float()


def _attend(layer: Layer, states: Tensor, mask: Tensor, only_first: bool) -> Tensor:
    """Attention as plain products: at a report's length, torch's fused CPU kernel is slower."""
    texts, tokens = mask.shape
    projected = layer.query_key_value(states).unflatten(2, (3, layer.heads, -1))
    # Each is (heads * texts, tokens, head size).
    queries, keys, values = projected.permute(2, 3, 0, 1, 4).contiguous().flatten(1, 2)
    if only_first:
        queries = queries[:, :1].contiguous()
    if layer.offset_keys is None or layer.offset_queries is None:
        scores = queries.new_zeros(*queries.shape[:2], tokens)
    else:
        # Adding or transposing shifted rows is several times slower than copying them first.
        by_key = _offset_scores(keys, layer.offset_queries, queries.shape[1]).contiguous()
        scores = _offset_scores(queries, layer.offset_keys, tokens).contiguous()
        scores += by_key.mT.contiguous()
    scores.baddbmm_(queries, keys.mT, alpha=layer.scale)
    tail = slice(-LENGTH_STEP, None)  # padding lies nowhere else
    scores.unflatten(0, (-1, texts))[..., tail].masked_fill_(~mask[:, None, tail], -torch.inf)
    # On rows this short, torch's softmax in bfloat16 is slower than converting there and back.
    attended = torch.bmm(scores.softmax(-1, dtype=torch.float32).to(values.dtype), values)
    return attended.unflatten(0, (-1, texts)).permute(1, 2, 0, 3).flatten(2)


def _offset_scores(vectors: Tensor, table: Tensor, others: int) -> Tensor:
    """Score each token against its offset to the first `others`: (heads * texts, tokens, others).

    Row i needs the product's columns from tokens - 1 - i onwards. Reading it with a row stride
    that is one short shifts each row into place, with no gather.
    """
    rows, tokens, size = vectors.shape
    middle, width = table.shape[2] // 2, tokens + others
    near = table[:, :, middle - tokens : middle + others]
    scores = torch.bmm(vectors.view(len(table), -1, size), near)
    return scores.as_strided((rows, tokens, others), (tokens * width, width - 1, 1), tokens - 1)
