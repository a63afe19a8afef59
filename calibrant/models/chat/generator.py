"""Replies to messages, in batches of bounded memory."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers

from calibrant.errors import InputError
from calibrant.models.batching import BatchLimit
from calibrant.models.chat.cpu import fit_to_cpu
from calibrant.models.chat.decoding import Decoding
from calibrant.models.chat.pages import PAGE
from calibrant.models.chat.prompting import Encoded, Message, Prompter, by_token, collate
from calibrant.models.loading import load_model, quietly
from calibrant.models.runtime import limit_kernel_caches, pick_device, pick_dtype
from calibrant.models.sampling.settings import Sampling
from calibrant.models.sampling.tokens import random_stream
from calibrant.progress import log


@dataclass(frozen=True)
class Budget:
    """The most that one batch holds."""

    samples: int
    cache_bytes: int  # of keys and values, should every sample reach the length limit
    prompt_tokens: int
    image_values: int


BUDGETS = {
    "cpu": Budget(320, 2 * 2**30, 4096, 2**24),
    "cuda": Budget(1280, 16 * 2**30, 32768, 2**27),
}
# Whatever a model's generation_config.json says, `generate` hands each prompt over as it is.
_PLAIN = {
    "do_sample": False,
    "num_beams": 1,
    "num_return_sequences": 1,
    "use_cache": True,
    "cache_implementation": None,
    "min_length": 0,
    "encoder_repetition_penalty": None,
    "encoder_no_repeat_ngram_size": None,
    "forced_eos_token_id": None,  # It would pass a sample that was cut off for a finished one.
}


@dataclass(frozen=True)
class Reply:
    text: str
    tokens: list[int]  # with the end token, if it was reached
    log_likelihood: float  # of `tokens` under the model itself: temperature 1, no top-k
    finished: bool


@dataclass(frozen=True)
class _Request:
    """Some or all of one message's samples."""

    index: int
    encoded: Encoded
    uniforms: np.ndarray  # (samples, max_tokens)

    @property
    def width(self) -> int:
        """The padded length. Were it the batch's longest, a batch would change the rounding."""
        length = self.encoded["input_ids"].shape[1]
        step = max(16, 2 ** (length.bit_length() - 4))
        return -(-length // step) * step

    @property
    def layout(self) -> Hashable:
        """Requests can share a batch if this is equal. Without padding, other kernels run."""
        padded = self.width > self.encoded["input_ids"].shape[1]
        return self.width, padded, self.uniforms.shape, *self.image_shapes

    @property
    def image_shapes(self) -> list[torch.Size]:
        texts = by_token(self.encoded)
        return [values.shape for name, values in self.encoded.items() if name not in texts]


class ChatGenerator:
    def __init__(
        self,
        prompter: Prompter,
        device: str = "auto",
        precision: str = "auto",
        greedy_first: bool = True,
        stop: Sequence[str] = (),
    ) -> None:
        limit_kernel_caches()
        self.prompter, self._greedy_first, self._stop = prompter, greedy_first, stop
        self.device = pick_device(device)
        self.dtype = pick_dtype(self.device, precision)
        self.model = load_model(
            _auto_class(prompter), prompter.folder, exact=True, dtype=self.dtype
        )
        self.model.to(self.device)
        vars(self.model.generation_config).update(_PLAIN)
        if self.device.type == "cpu":
            fit_to_cpu(self.model)
        ends = [self.model.generation_config.eos_token_id, prompter.tokenizer.eos_token_id]
        self.end_tokens = [int(token) for token in np.hstack(ends) if token is not None]
        config = prompter.config.get_text_config(decoder=True)
        self.context = (
            getattr(config, "max_position_embeddings", None) or prompter.tokenizer.model_max_length
        )
        self.budget = BUDGETS["cpu" if self.device.type == "cpu" else "cuda"]
        self._token_bytes = _cached_values(config) * self.dtype.itemsize
        self._limit = BatchLimit(self.budget.samples)

    def rehearse(self, parts: list[str]) -> None:
        """Answer a made-up message, so that a model that loads and can't run is refused now."""
        pixels = np.zeros((224, 224), np.uint8) if self.prompter.sees else None
        message = Message(parts, pixels)
        try:
            with quietly():
                length = self.prompter.encode(message)["input_ids"].shape[1]
            if length >= self.context:
                raise InputError(
                    f"The prompt alone has {length} tokens, and the model reads {self.context}."
                )
            self.generate([message], Sampling(n_samples=3, max_tokens=2, temperature=100))
        except (InputError, MemoryError):
            raise
        except Exception as error:  # Of any kind, and about no patient.
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise InputError(f"{self.prompter.folder} can't answer this prompt: {cause}") from None

    def generate(self, messages: Sequence[Message], sampling: Sampling) -> list[list[Reply]]:
        """Each message's samples. They are empty and unfinished if the model can't read it."""
        replies: list[list[Reply]] = [[] for _ in messages]
        with quietly():
            for batch in self._batches(self._requests(messages, sampling)):
                for results in self._limit.run(partial(self._answer, sampling=sampling), batch):
                    for index, reply in results:
                        replies[index].append(reply)
        if unread := replies.count([]):
            log.warning(
                "%d prompts are empty or fill the model's %d tokens: their drafts can't pass.",
                unread,
                self.context,
            )
        return [some or [Reply("", [], 0.0, False)] * sampling.n_samples for some in replies]

    def _requests(self, messages: Sequence[Message], sampling: Sampling) -> Iterator[_Request]:
        for index, message in enumerate(messages):
            encoded = self.prompter.encode(message)
            length = encoded["input_ids"].shape[1]
            if not 0 < length < self.context:
                continue
            most = min(sampling.max_tokens, self.context - length)
            uniforms = random_stream(message.key, replace(sampling, max_tokens=most))
            if self._greedy_first:
                uniforms[0] = 0  # which selects the likeliest token
            whole = _Request(index, encoded, uniforms)
            step = self._most_samples(whole)
            for start in range(0, sampling.n_samples, step):
                yield replace(whole, uniforms=uniforms[start : start + step])

    def _batches(self, requests: Iterable[_Request]) -> Iterator[list[_Request]]:
        """Each as soon as it is full, so that few processed images wait in memory."""
        waiting: dict[Hashable, list[_Request]] = {}
        for request in requests:
            batch = waiting.setdefault(request.layout, [])
            batch.append(request)
            if len(batch) >= self._most_requests(request):
                yield waiting.pop(request.layout)
        yield from waiting.values()

    def _most_samples(self, request: _Request) -> int:
        needed = (
            math.ceil((request.width + request.uniforms.shape[1]) / PAGE) * PAGE * self._token_bytes
        )
        return max(1, min(self.budget.cache_bytes // needed, self.budget.samples))

    def _most_requests(self, request: _Request) -> int:
        return min(
            self._most_samples(request) // len(request.uniforms),
            self.budget.prompt_tokens // request.width,
            self.budget.image_values // max(1, sum(map(math.prod, request.image_shapes))),
        )

    @torch.inference_mode()
    def _answer(self, batch: Sequence[_Request], sampling: Sampling) -> list[tuple[int, Reply]]:
        encoded = collate([request.encoded for request in batch], batch[0].width)
        uniforms = np.stack([request.uniforms for request in batch])
        draws = self.model.generate(
            **transformers.BatchFeature(encoded).to(self.device, self.dtype),
            max_new_tokens=uniforms.shape[2],
            custom_generate=Decoding(uniforms, sampling, self._ended),
        )
        if not np.isfinite(draws.log_likelihoods).all():
            raise InputError("The generator's weights give NaN or infinite logits.")
        tokens = [row[:n].tolist() for row, n in zip(draws.tokens, draws.lengths, strict=True)]
        scalars = draws.log_likelihoods.tolist(), draws.finished.tolist()
        replies = map(Reply, map(self._text, tokens), tokens, *scalars)
        indices = [request.index for request in batch for _ in request.uniforms]
        return list(zip(indices, replies, strict=True))

    def _ended(self, tokens: np.ndarray) -> np.ndarray:
        ended = np.isin(tokens[:, -1], self.end_tokens)
        for stop in self._stop:
            # A token holds a byte or more, and decoding may drop the first one's space.
            tails = map(self._decode, tokens[:, -len(stop.encode()) - 1 :].tolist())
            ended |= [stop in tail for tail in tails]
        return ended

    def _text(self, tokens: list[int]) -> str:
        text = self._decode(tokens[:-1] if tokens[-1] in self.end_tokens else tokens)
        found = [text.index(stop) for stop in self._stop if stop in text]
        return text[: min(found, default=None)].strip()

    def _decode(self, tokens: list[int]) -> str:
        return self.prompter.tokenizer.decode(tokens, skip_special_tokens=True)


def _auto_class(prompter: Prompter) -> Any:
    if prompter.has_vision:
        return transformers.AutoModelForImageTextToText
    if prompter.config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    return transformers.AutoModelForCausalLM


def _cached_values(config: Any) -> int:
    """The keys and values that a token leaves. Windows and recurrent layers keep fewer."""
    heads = getattr(config, "num_attention_heads", 1)
    width = getattr(config, "head_dim", None) or config.hidden_size // heads
    cached_heads = getattr(config, "num_key_value_heads", None) or heads
    return 2 * config.num_hidden_layers * cached_heads * width
