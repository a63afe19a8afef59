"""Attention's two products for a single query, as weighted sums of a table's lines.

`embedding_bag` reads just the lines it is given, so rows can share lines and finished rows cost
nothing. On a CPU it is also several times faster than a small matrix product per head.
"""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag


def lines_in(blocks: Tensor, count: int) -> Tensor:
    """The numbers of the `count` lines in each of `blocks`, along a new last axis."""
    return blocks[..., None] * count + torch.arange(count, dtype=blocks.dtype, device=blocks.device)


def weighted_sums(table: Tensor, lines: Tensor, weights: Tensor) -> Tensor:
    weights = weights.reshape(lines.shape)
    return embedding_bag(lines, table.flatten(0, -2), mode="sum", per_sample_weights=weights)


def page_lines(blocks: Tensor, size: int, span: int, length: int) -> tuple[Tensor, Tensor]:
    """The lines of keys and of values in `blocks` (rows, heads, pages), up to `length` positions.

    A block is one head's part of a page: (size, span) of keys, or (span, size) of values.
    """
    keys = lines_in(blocks, size).reshape(-1, size)
    return keys, lines_in(blocks, span).flatten(0, 1).flatten(1)[:, :length].clone()


def page_scores(keys: Tensor, lines: tuple[Tensor, Tensor], query: Tensor) -> Tensor:
    """(rows * heads, length), from `page_lines` and a `query` (rows, heads, size)."""
    (bags, size), (queries, length) = lines[0].shape, lines[1].shape
    for_each_page = query.reshape(queries, 1, size).expand(-1, bags // queries, -1)
    scores = weighted_sums(keys, lines[0], for_each_page)
    return scores.view(queries, -1)[:, :length]  # The last page ends in junk.
