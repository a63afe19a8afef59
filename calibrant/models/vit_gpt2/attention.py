"""Attention for one new token per row, against stored keys and values.

A row is one sample of one study: row = study * samples + sample.
"""

import math
import threading

import numpy as np
import torch
from torch import Tensor
from transformers import GPT2Model

from calibrant.models.sampling.lines import lines_in, page_lines, page_scores, weighted_sums
from calibrant.models.vit_gpt2.network import attention_scales

STUDIES_AT_ONCE = 8  # few enough that their projections stay in a CPU's cache
CACHE_LINE = 64  # bytes


class Memory(threading.local):
    """Each thread has its own, so that several can sample from one generator."""

    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        self.dtype, self.device = dtype, device
        self._kept: dict[str, np.ndarray] = {}

    def table(self, name: str, *shape: int) -> Tensor:
        """An uninitialised tensor, which may overwrite the last one of this name."""
        if self.device.type != "cpu":  # where torch's allocator keeps freed memory itself
            return torch.empty(shape, dtype=self.dtype, device=self.device)
        size = math.prod(shape) * self.dtype.itemsize
        if len(self._kept.get(name, ())) < size + CACHE_LINE:
            # Unlike torch, NumPy asks Linux for huge pages.
            self._kept[name] = np.empty(size + CACHE_LINE, np.uint8)
        start = -self._kept[name].ctypes.data % CACHE_LINE
        return torch.from_numpy(self._kept[name][start : start + size]).view(self.dtype).view(shape)


class TextAttention:
    """Each row attends to its own earlier tokens, which are stored in pages of positions."""

    def __init__(self, gpt2: GPT2Model, rows: int, length: int, memory: Memory) -> None:
        config, self.device = gpt2.config, gpt2.wte.weight.device
        self.scales = attention_scales(gpt2)
        self.heads, self.size = config.n_head, config.n_embd // config.n_head
        self.span = CACHE_LINE // memory.dtype.itemsize  # the positions in a page
        pages = math.ceil(length / self.span)
        # Slots are handed out in order, so the memory that no report grows into is never touched.
        self.slots, self.taken = np.zeros((rows, pages), dtype=np.int32), 0
        outer = (config.n_layer, rows * pages, self.heads)
        self.keys = memory.table("text keys", *outer, self.size, self.span)
        self.values = memory.table("text values", *outer, self.span, self.size)

    def advance(self, live: np.ndarray, unfinished: np.ndarray, position: int) -> None:
        """Prepare for the rows `live` to get a token. Other `unfinished` rows may fork later."""
        self.page, self.offset = divmod(position, self.span)
        if self.offset == 0:
            self.slots[unfinished, self.page] = self.taken + np.arange(len(unfinished))
            self.taken += len(unfinished)
        slots = torch.from_numpy(self.slots[live, : self.page + 1]).to(self.device)
        self.current = slots[:, -1].long()
        blocks = lines_in(slots, self.heads).mT  # (rows, heads, pages)
        self.lines = page_lines(blocks, self.size, self.span, position + 1)

    def fork(self, source: int, target: int) -> None:
        """Give the row `target` the past of the row `source`. They share the full pages."""
        self.slots[target, : self.page] = self.slots[source, : self.page]
        old, new = self.slots[[source, target], self.page].tolist()
        self.keys[:, new] = self.keys[:, old]
        self.values[:, new, :, : self.offset + 1] = self.values[:, old, :, : self.offset + 1]

    def __call__(self, layer: int, projected: Tensor) -> Tensor:
        query, key, value = projected.view(-1, 3, self.heads, self.size).unbind(1)
        keys, values = self.keys[layer], self.values[layer]
        keys[:, :, :, self.offset].index_copy_(0, self.current, key)
        values[:, :, self.offset].index_copy_(0, self.current, value)

        weights = page_scores(keys, self.lines, query * self.scales[layer]).softmax(-1)
        return weighted_sums(values, self.lines[1], weights).view(len(projected), -1)


class ImageAttention:
    """The rows of a study attend to its image through one set of keys and values.

    With `grouped`, a study's rows make one matrix product, finished or not, as suits a GPU.
    """

    def __init__(
        self, gpt2: GPT2Model, states: Tensor, samples: int, memory: Memory, grouped: bool
    ) -> None:
        config = gpt2.config
        self.samples, self.grouped = samples, grouped
        self.heads, self.size = config.n_head, config.n_embd // config.n_head
        self.studies, self.patches, _ = states.shape
        outer = (config.n_layer, self.studies, self.heads)
        self.keys = memory.table("image keys", *outer, self.size, self.patches)
        self.values = memory.table("image values", *outer, self.patches, self.size)
        for layer, (block, scale) in enumerate(zip(gpt2.h, attention_scales(gpt2), strict=True)):
            for first in range(0, self.studies, STUDIES_AT_ONCE):
                some = slice(first, first + STUDIES_AT_ONCE)
                both = block.crossattention.c_attn(states[some])
                keys, values = both.view(-1, self.patches, 2, self.heads, self.size).unbind(2)
                self.keys[layer, some] = (keys * scale).permute(0, 2, 3, 1)
                self.values[layer, some] = values.transpose(1, 2)

    def advance(self, live: np.ndarray) -> None:
        """Prepare for the rows `live` to get a token."""
        self.live = torch.from_numpy(live).to(self.keys.device)
        if not self.grouped:
            blocks = lines_in(self.live.int() // self.samples, self.heads).flatten()
            self.key_lines = lines_in(blocks, self.size)
            self.value_lines = lines_in(blocks, self.patches)

    def __call__(self, layer: int, query: Tensor) -> Tensor:
        keys, values = self.keys[layer], self.values[layer]
        if not self.grouped:
            weights = weighted_sums(keys, self.key_lines, query).softmax(-1)
            return weighted_sums(values, self.value_lines, weights).view(query.shape)
        every = query.new_zeros(self.studies * self.samples, query.shape[1])
        every = every.index_copy_(0, self.live, query).view(self.studies, -1, self.heads, self.size)
        mixed = (every.transpose(1, 2) @ keys).softmax(-1) @ values
        return mixed.transpose(1, 2).reshape(-1, query.shape[1]).index_select(0, self.live)
