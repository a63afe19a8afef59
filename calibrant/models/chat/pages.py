"""Keys and values in pages of positions, which the samples of a prompt share. For a CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers.cache_utils import DynamicLayer

from calibrant.models.sampling.lines import lines_in, page_lines, page_scores, weighted_sums

PAGE = 32
# These hand the cache's result straight to attention, and their scores are small enough for
# bfloat16. Other architectures may work on the keys first, and so need them as a tensor.
ARCHITECTURES = ("llama",)


class Pages:
    """All layers' keys and values. Slots are handed out in order, and never given back."""

    def __init__(self, layers: list[Any], rows: int, tokens: int) -> None:
        prompts, self.heads, self.length, self.size = layers[0].keys.shape
        full, begun, most = self.length // PAGE, _pages(self.length), _pages(self.length + tokens)
        outer = (len(layers), prompts * full + rows * (most - full), self.heads)
        self.keys = layers[0].keys.new_empty(*outer, self.size, PAGE)
        self.values = layers[0].values.new_empty(*outer, PAGE, self.size)
        self.taken = prompts * begun
        self.slots = np.arange(self.taken, dtype=np.int32).reshape(prompts, begun)
        for index, layer in enumerate(layers):
            self.keys[index, : self.taken] = _as_pages(layer.keys).mT
            self.values[index, : self.taken] = _as_pages(layer.values)

    def advance(self) -> None:
        """Prepare for each row to get a token."""
        self.offset = self.length % PAGE
        if not self.offset:
            self.slots = np.column_stack([self.slots, self._take(len(self.slots))])
        self.length += 1
        self.current = torch.from_numpy(self.slots[:, -1]).long()
        self._lines: tuple[Tensor, Tensor] | None = None

    def branch(self, parents: np.ndarray) -> None:
        """Each new row continues its parent. Of a page that is still filling, each has its own."""
        self.slots = self.slots[parents]
        forked = np.setdiff1d(np.arange(len(parents)), np.unique(parents, return_index=True)[1])
        if self.length % PAGE and len(forked):
            old, new = self.slots[forked, -1], self._take(len(forked))
            self.slots[forked, -1] = new
            for table in (self.keys, self.values):
                table[:, new] = table[:, old]

    def store(self, layer: int, key: Tensor, value: Tensor) -> None:
        self.keys[layer, :, :, :, self.offset].index_copy_(0, self.current, key[:, :, 0])
        self.values[layer, :, :, self.offset].index_copy_(0, self.current, value[:, :, 0])

    def attend(self, layer: int, query: Tensor, seen: Tensor | None) -> Tensor:
        """`query` is (rows, heads, 1, size) and scaled; `seen` is (rows, 1, 1, length)."""
        rows, heads, _, _ = query.shape
        if self._lines is None:
            blocks = lines_in(torch.from_numpy(self.slots), self.heads).mT
            blocks = blocks.repeat_interleave(heads // self.heads, 1)  # for heads that share keys
            self._lines = page_lines(blocks, self.size, PAGE, self.length)
        scores = page_scores(self.keys[layer], self._lines, query).view(rows, heads, 1, -1)
        if seen is not None:
            scores = scores + torch.where(seen, 0, -torch.inf).to(scores.dtype)
        mixed = weighted_sums(self.values[layer], self._lines[1], scores.softmax(-1))
        return mixed.view(rows, 1, heads, self.size)

    def _take(self, count: int) -> np.ndarray:
        self.taken += count
        return np.arange(self.taken - count, self.taken, dtype=np.int32)


class PagedLayer(DynamicLayer):
    """Stands in for its keys and values. The first layer moves the pages on for all."""

    def __init__(self, pages: Pages, index: int) -> None:
        super().__init__()
        self.pages, self.index, self.is_initialized = pages, index, True
        self.keys, self.values = pages.keys[index], pages.values[index]

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> Any:
        if not self.index:
            self.pages.advance()
        self.pages.store(self.index, keys, values)
        return self, self

    def reorder_cache(self, beam_idx: Tensor) -> None:
        if not self.index:
            self.pages.branch(beam_idx.numpy())

    def get_seq_length(self) -> int:
        return self.pages.length


def paginate(cache: Any, rows: int, tokens: int) -> None:
    """Move the prompts' keys and values into pages, with room for `tokens` more in `rows` rows."""
    pages = Pages(cache.layers, rows, tokens)
    cache.layers[:] = [PagedLayer(pages, index) for index in range(len(cache.layers))]


def _pages(positions: int) -> int:
    return -(-positions // PAGE)


def _as_pages(held: Tensor) -> Tensor:
    """From (rows, heads, positions, size) to (rows * pages, heads, PAGE, size)."""
    whole = pad(held, (0, 0, 0, -held.shape[2] % PAGE))
    return whole.unflatten(2, (-1, PAGE)).transpose(1, 2).flatten(0, 1)
