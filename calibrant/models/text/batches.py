"""Texts in batches of one length, so that almost no work goes into padding."""

import copy
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from calibrant.allocator import keep_freed_memory
from calibrant.errors import InputError
from calibrant.models.batching import BatchLimit

MAX_TOKENS = 512
# A text is padded to the next multiple, whatever else is in its batch.
LENGTH_STEP = 4
# On a CPU, larger batches fall out of the cache and gain nothing.
TOKENS_PER_BATCH = {"cpu": 1024, "cuda": 32768}


@dataclass(frozen=True)
class TokenBatch:
    """Each is (texts, tokens); `mask` is False on padding."""

    ids: Tensor
    types: Tensor
    mask: Tensor


def normalise(text: str) -> str:
    """Collapse white space, and drop words so far along that no model would read them."""
    return " ".join(text.split(maxsplit=MAX_TOKENS)[:MAX_TOKENS])


def token_limit(config: Any, tokenizer: Any) -> int:
    """The most tokens that a model is given; the last of them is always its separator."""
    positions = getattr(config, "max_position_embeddings", MAX_TOKENS)
    return min(MAX_TOKENS, tokenizer.model_max_length, positions) // LENGTH_STEP * LENGTH_STEP


def cutting_tokenizer(tokenizer: Any, max_tokens: int) -> Any:
    """A copy of the `tokenizers.Tokenizer` inside a Hugging Face one, set to cut and not to pad."""
    own = copy.deepcopy(tokenizer.backend_tokenizer)
    own.no_padding()
    own.enable_truncation(max_tokens)
    return own


def pad(encodings: Sequence[Any], pad_id: int, device: torch.device) -> TokenBatch:
    """Stack the `tokenizers.Encoding` of each text."""
    lengths = np.array([len(encoding) for encoding in encodings])
    mask = np.arange(padded_length(int(lengths.max()))) < lengths[:, None]
    ids, types = np.full(mask.shape, pad_id), np.zeros(mask.shape, np.int64)
    ids[mask] = np.concatenate([encoding.ids for encoding in encodings])
    types[mask] = np.concatenate([encoding.type_ids for encoding in encodings])
    return TokenBatch(*(torch.from_numpy(array).to(device) for array in (ids, types, mask)))


def padded_length(tokens: int) -> int:
    return -(-tokens // LENGTH_STEP) * LENGTH_STEP


class TextRunner:
    """Tokenizes texts or pairs of texts, and runs a network on them."""

    def __init__(
        self,
        network: Callable[[TokenBatch], Tensor],
        tokenizer: Any,
        max_tokens: int,
        device: torch.device,
    ) -> None:
        self._network, self._device, self._pad_id = network, device, tokenizer.pad_token_id
        self._tokenizer = cutting_tokenizer(tokenizer, max_tokens)
        self._limit = BatchLimit(TOKENS_PER_BATCH[device.type])
        keep_freed_memory()

    @torch.inference_mode()
    def __call__(self, inputs: Sequence[str | tuple[str, str]]) -> tuple[np.ndarray, np.ndarray]:
        """Return the network's float32 row for each input, and whether the input was cut."""
        encodings = self._tokenizer.encode_batch(inputs)
        by_length = defaultdict(list)
        for row, encoding in enumerate(encodings):
            by_length[padded_length(len(encoding))].append(row)
        order: list[int] = []
        outputs: list[Tensor] = []
        for length, rows in sorted(by_length.items(), reverse=True):
            order += rows
            outputs += self._limit.run(partial(self._step, encodings), rows, cost=length)
        logits = torch.cat(outputs).float().cpu().numpy()[np.argsort(order)]
        # As labels, NaN would read as "nothing mentioned", and make every draft look aligned.
        if np.isnan(logits).any():
            raise InputError("The model gives NaN: its weights are damaged, or training diverged.")
        return logits, np.array([bool(encoding.overflowing) for encoding in encodings])

    def _step(self, encodings: Sequence[Any], rows: Sequence[int]) -> Tensor:
        return self._network(pad([encodings[row] for row in rows], self._pad_id, self._device))
