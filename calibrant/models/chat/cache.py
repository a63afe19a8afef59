"""Keys and values that stay where they are while rows grow, fork and end."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.cache_utils import DynamicLayer


class ReservedLayer(DynamicLayer):
    """A `DynamicLayer` with room set aside. That one copies all it holds at every token."""

    def __init__(self, layer: DynamicLayer, rows: int, tokens: int) -> None:
        super().__init__()
        self.__dict__.update(layer.__dict__)
        held: list[Any] = [layer.keys, layer.values]  # (rows, heads, tokens, width)
        self._room = [
            one.new_empty(rows, one.shape[1], one.shape[2] + tokens, one.shape[3]) for one in held
        ]
        self._rows, self._length = len(held[0]), 0
        self.update(*held)

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        start, self._length = self._length, self._length + keys.shape[2]
        for room, new in zip(self._room, (keys, values), strict=True):
            room[: self._rows, :, start : self._length] = new
        return self._show()

    def reorder_cache(self, beam_idx: Tensor) -> None:
        self._rows = len(beam_idx)
        moved = (beam_idx != torch.arange(self._rows, device=beam_idx.device)).nonzero()[:, 0]
        for room in self._room:
            filled = room[:, :, : self._length]
            filled.index_copy_(0, moved, filled.index_select(0, beam_idx[moved]))
        self._show()

    def _show(self) -> tuple[Tensor, Tensor]:
        keys, values = (room[: self._rows, :, : self._length] for room in self._room)
        self.keys, self.values = keys, values
        return keys, values


def reserve(cache: Any, rows: int, tokens: int) -> None:
    """Make room for `tokens` more. Other kinds of layer, such as recurrent ones, are left be."""
    for index, layer in enumerate(getattr(cache, "layers", [])):
        if type(layer) is DynamicLayer and layer.get_seq_length():
            cache.layers[index] = ReservedLayer(layer, rows, tokens)


def seats(parents: np.ndarray) -> np.ndarray:
    """A place for each new row, such that as many as possible keep their parent's."""
    stays = np.zeros(len(parents), bool)
    stays[np.unique(parents, return_index=True)[1]] = True
    stays &= parents < len(parents)
    places = parents.copy()
    places[~stays] = np.setdiff1d(np.arange(len(parents)), parents[stays])
    return places
