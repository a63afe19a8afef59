"""Inference with BERT and DeBERTa, for models that read only the first token's last state."""

from typing import Any

import torch
from torch import Tensor

from calibrant.models.text.batches import LENGTH_STEP, Batch
from calibrant.models.text.layers import Layer, convert_layers


class TextEncoder:
    """Gives what transformers gives in `last_hidden_state[:, 0]`, with less work."""

    def __init__(self, model: Any, max_tokens: int, dtype: torch.dtype) -> None:
        self._embeddings = model.eval().embeddings
        self._dtype = dtype
        with torch.no_grad():
            self._layers = convert_layers(model, max_tokens, dtype)

    def __call__(self, batch: Batch) -> Tensor:
        """Return float32 states, (texts, hidden)."""
        states = self._embeddings(input_ids=batch.ids, token_type_ids=batch.types).to(self._dtype)
        for layer in self._layers:
            attended = _attend(layer, states, batch.mask)
            if layer is self._layers[-1]:
                states, attended = states[:, 0], attended[:, 0]
            states = layer.mix_norm(layer.mix(attended).add_(states))
            states = layer.contract_norm(layer.contract(layer.expand(states)).add_(states))
        return states.float()


def _attend(layer: Layer, states: Tensor, mask: Tensor) -> Tensor:
    """Attention as plain products: at a report's length, torch's fused CPU kernel is slower."""
    texts, tokens = mask.shape
    projected = layer.query_key_value(states).unflatten(2, (3, layer.heads, -1))
    # Each is (heads * texts, tokens, head size).
    queries, keys, values = projected.permute(2, 3, 0, 1, 4).contiguous().flatten(1, 2)
    if layer.offset_keys is None or layer.offset_queries is None:
        scores = queries.new_zeros(len(queries), tokens, tokens)
    else:
        scores = _offset_scores(keys, layer.offset_queries).mT.contiguous()
        scores += _offset_scores(queries, layer.offset_keys)
    scores.baddbmm_(queries, keys.mT, alpha=layer.scale)
    tail = slice(-LENGTH_STEP, None)  # padding lies nowhere else
    scores.unflatten(0, (-1, texts))[..., tail].masked_fill_(~mask[:, None, tail], -torch.inf)
    attended = torch.bmm(scores.softmax(-1), values)
    return attended.unflatten(0, (-1, texts)).permute(1, 2, 0, 3).flatten(2)


def _offset_scores(vectors: Tensor, table: Tensor) -> Tensor:
    """Score each token against its offset to every other: (heads * texts, tokens, tokens).

    Row i needs the product's columns from tokens - 1 - i onwards. Reading it with a row stride
    that is one short shifts each row into place, with no gather.
    """
    rows, tokens, size = vectors.shape
    middle, width = table.shape[2] // 2, 2 * tokens
    near = table[:, :, middle - tokens : middle + tokens]
    scores = torch.bmm(vectors.view(len(table), -1, size), near)
    return scores.as_strided((rows, tokens, tokens), (tokens * width, width - 1, 1), tokens - 1)
