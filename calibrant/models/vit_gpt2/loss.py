"""The loss of a batch of reports, computed on their tokens and not on padding."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, dropout
from transformers import GPT2Model

from calibrant.models.vit_gpt2.network import Network, attention_scales, decode

TOKENIZED_AT_ONCE = 1024


def targets_of(network: Network, reports: Sequence[str], max_tokens: int) -> list[np.ndarray]:
    """Each report's tokens and the end token. A report that is cut gets no false end."""
    length, end = min(max_tokens, network.longest_report), network.end_tokens[0]
    targets = []
    for first in range(0, len(reports), TOKENIZED_AT_ONCE):
        some = list(reports[first : first + TOKENIZED_AT_ONCE])
        encoded = network.tokenizer(
            some, add_special_tokens=False, split_special_tokens=True, verbose=False
        )
        targets += [np.array([*ids, end][:length], np.int32) for ids in encoded["input_ids"]]
    return targets


def summed_loss(network: Network, states: Tensor, targets: Sequence[np.ndarray]) -> Tensor:
    """Minus the log-likelihood of all `targets`, given the encoder's `states` for each."""
    lengths = [len(target) for target in targets]
    positions = np.concatenate([np.arange(length) for length in lengths])
    wanted = np.concatenate(targets).astype(np.int64)
    given = np.where(positions == 0, network.start_token, np.roll(wanted, 1))
    columns = np.stack([given, wanted, positions, np.arange(len(targets)).repeat(lengths)])
    given_, wanted_, positions_, reports = torch.from_numpy(columns).to(states.device)

    decoder = network.model.decoder
    attention = _PackedAttention(
        decoder.transformer, network.project(states), reports, positions_, max(lengths)
    )
    hidden = decode(decoder.transformer, given_, positions_, attention.to_text, attention.to_image)
    return cross_entropy(decoder.lm_head(hidden).float(), wanted_, reduction="sum")


class _PackedAttention:
    """Lays the tokens out by report for attention alone.

    Padding follows a report's last token, so causal attention never sees it. Reports are short,
    and on a CPU these plain products take half the time of torch's fused attention.
    """

    def __init__(
        self, gpt2: GPT2Model, states: Tensor, reports: Tensor, positions: Tensor, longest: int
    ) -> None:
        self.gpt2, self.states, self.longest = gpt2, states, longest
        self.slots = reports * longest + positions
        self.scales = attention_scales(gpt2)
        self.future = torch.full((longest, longest), -torch.inf, device=states.device).triu(1)

    def to_text(self, layer: int, projected: Tensor) -> Tensor:
        query, key, value = self._heads(self._padded(projected), 3)
        scores = (query * self.scales[layer]) @ key.mT
        return self._mix(scores + self.future.to(scores.dtype), value)

    def to_image(self, layer: int, query: Tensor) -> Tensor:
        self.states = self.states.to(query.dtype)  # once, where autocast would for every layer
        key, value = self._heads(self.gpt2.h[layer].crossattention.c_attn(self.states), 2)
        (query,) = self._heads(self._padded(query * self.scales[layer]), 1)
        return self._mix(query @ key.mT, value)

    def _padded(self, rows: Tensor) -> Tensor:
        padded = rows.new_zeros(len(self.states) * self.longest, rows.shape[1])
        return padded.index_copy_(0, self.slots, rows).view(len(self.states), self.longest, -1)

    def _heads(self, projected: Tensor, parts: int) -> list[Tensor]:
        """Each part as (reports, heads, positions, head size)."""
        split = projected.unflatten(-1, (parts, self.gpt2.config.n_head, -1))
        return [part.transpose(1, 2) for part in split.unbind(2)]

    def _mix(self, scores: Tensor, value: Tensor) -> Tensor:
        weights = dropout(scores.softmax(-1), self.gpt2.config.attn_pdrop, self.gpt2.training)
        return (
            (weights @ value).transpose(1, 2).flatten(2).flatten(0, 1).index_select(0, self.slots)
        )
