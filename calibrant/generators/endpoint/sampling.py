"""A study's samples as requests. Each request is an item of the resume store."""

import json
import math
import secrets
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from calibrant.errors import InputError
from calibrant.generators import Draw, Input
from calibrant.generators.endpoint import signatures
from calibrant.io.artifacts import read_json, write_json
from calibrant.io.hashes import content_key
from calibrant.models.sampling.settings import Sampling
from calibrant.progress import log
from calibrant.shards.job import Shard
from calibrant.shards.run import Stream, compute_as_answered
from calibrant.shards.threads import as_finished, map_in_threads

if TYPE_CHECKING:
    from calibrant.generators.endpoint.chat import Chat
    from calibrant.generators.endpoint.client import Choice, Reply

Sample = tuple[str, float, int, bool]  # as the fields of a Draw
Samples = list[Sample] | None  # None if the server refused
Request = tuple[Input, Sampling]

# Replies cost money, so they outlive edits to the code. Raise this when a request or its reading
# changes.
REPLY_VERSION = "1"
SECONDS_BETWEEN_CHECKS = 120
_ENDED = ("stop", "eos", "eos_token", "stop_sequence", "end_turn")


def sample(chat: "Chat", sampling: Sampling, inputs: list[Input]) -> list[Draw]:
    plan = _Plan.of(chat, sampling)
    requests = list(plan.requests(inputs))
    replies = map_in_threads(lambda one: _answer(chat, one), requests, chat.endpoint.concurrency)
    return list(plan.draws(replies))


def resume(
    chat: "Chat",
    sampling: Sampling,
    inputs: Callable[[], Iterable[Input]],
    store: Path,
    record: Path,
) -> Iterator[Draw]:
    """Sample what `store` lacks, all from one model, whose signature is written to `record`."""
    pin, plan = _Pin(chat, store), _Plan.of(chat, sampling)
    replies = compute_as_answered(
        f"{REPLY_VERSION} {pin.batch}",
        lambda requests: _answer_all(chat, pin, requests),
        Stream(plan.requests(inputs())),
        map(_key, plan.requests(inputs())),
        store,
    )
    studies = answered = varied = 0
    for draw in plan.draws(map(json.loads, replies)):
        studies, answered = studies + 1, answered + any(draw.texts)
        varied += len(set(draw.texts)) > 1
        yield draw
    if studies and not answered:
        pin.forget()  # If a fault is to blame, these replies must not outlast its mending.
    if answered < studies:
        log.warning(
            "The endpoint refused or left empty %d studies, which can't pass.", studies - answered
        )
    if answered >= 20 and sampling.n_samples > 1 and not varied:
        log.warning("Every study's samples are all alike: does the server heed the temperature?")
    write_json(pin.signature, record)


@dataclass(frozen=True)
class _Plan:
    """The requests that each study takes."""

    sampling: Sampling
    parts: list[Sampling]

    @classmethod
    def of(cls, chat: "Chat", sampling: Sampling) -> "_Plan":
        greedy = [replace(sampling, n_samples=1, temperature=0)] * chat.endpoint.greedy_first
        left = sampling.n_samples - len(greedy)
        size = chat.samples_at_once(left) if sampling.temperature else 1
        rest = [replace(sampling, n_samples=min(size, left - at)) for at in range(0, left, size)]
        return cls(sampling, greedy + rest)

    def requests(self, inputs: Iterable[Input]) -> Iterator[Request]:
        for study in inputs:
            key = study.key()
            for number, part in enumerate(self.parts):
                yield study, replace(part, seed=_seed(key, f"{part.seed} {number}"))

    def draws(self, replies: Iterable[Samples]) -> Iterator[Draw]:
        """A study of which any sample is refused has none, so that no other can be its draft."""
        waiting, refused = iter(replies), [("", math.nan, 0, False)] * self.sampling.n_samples
        while parts := list(islice(waiting, len(self.parts))):
            samples = refused if None in parts else chain.from_iterable(filter(None, parts))
            texts, likelihoods, lengths, finished = zip(*samples, strict=True)
            yield Draw(list(texts), list(likelihoods), list(lengths), list(finished))


class _Pin:
    """The model whose replies the store holds. Signatures are too noisy to be keys themselves."""

    def __init__(self, chat: "Chat", store: Path) -> None:
        self._chat, self._path = chat, store / f"model-{chat.endpoint.identity()}.json"
        known: dict[str, Any] = read_json(self._path) if self._path.exists() else {}
        if known and (reason := signatures.changed(chat, known["signature"])):
            log.warning("The endpoint's model has changed: %s. All is sampled anew.", reason)
            known = {}
        if not known:
            # Random, so that a model that comes back can't inherit the replies of its stand-in.
            known = {"batch": secrets.token_hex(16), "signature": signatures.take(chat)}
            write_json(known, self._path)
        self.batch, self.signature = known["batch"], known["signature"]

    def require_same_model(self) -> None:
        if reason := signatures.changed(self._chat, self.signature):
            self.forget()
            raise InputError(
                f"The endpoint's model changed during the run: {reason}. Nothing was recorded: "
                "run again, to sample every study from the model that it serves now."
            )

    def forget(self) -> None:
        self._path.unlink(missing_ok=True)


def _answer_all(
    chat: "Chat", pin: _Pin, requests: Iterator[tuple[int, Request]]
) -> Generator[Shard, None, None]:
    """In spells, with a look at the model after each."""

    def work(request: Request) -> bytes:
        return json.dumps(_answer(chat, request)).encode()

    def spell(first: tuple[int, Request]) -> Iterator[tuple[int, Request]]:
        end = time.monotonic() + SECONDS_BETWEEN_CHECKS
        yield first
        while time.monotonic() < end and (request := next(requests, None)):
            yield request

    for first in requests:
        yield from as_finished(work, spell(first), chat.endpoint.concurrency)
        pin.require_same_model()


def _answer(chat: "Chat", request: Request) -> Samples:
    study, sampling = request
    messages, samples = chat.messages(study), list[Sample]()
    while left := sampling.n_samples - len(samples):  # once, unless the server gives too few
        seed = _seed(b"", f"{sampling.seed} {left}")
        reply = chat.ask(messages, replace(sampling, n_samples=left, seed=seed))
        if reply is None or any(map(_is_refusal, reply.choices)):
            return None
        samples += [_read(choice, reply, sampling) for choice in reply.choices[:left]]
    return samples


def _is_refusal(choice: "Choice") -> bool:
    return bool(choice.message.refusal) or choice.finish_reason == "content_filter"


def _read(choice: "Choice", reply: "Reply", sampling: Sampling) -> Sample:
    text, logprobs = (choice.message.content or "").strip(), choice.token_logprobs
    counted = reply.usage.completion_tokens if reply.usage and len(reply.choices) == 1 else 0
    length = len(logprobs) or counted or len(text.split())
    reason = choice.finish_reason
    finished = reason in _ENDED if reason else length < sampling.max_tokens
    return text, sum(logprobs) if logprobs else math.nan, length, finished


def _key(request: Request) -> bytes:
    study, sampling = request
    return content_key(study.key(), json.dumps(asdict(sampling), sort_keys=True))


def _seed(study: bytes, place: str) -> int:
    """One for each request, or a server that honours seeds would repeat itself."""
    return int.from_bytes(content_key(study, place)[:4]) >> 2
