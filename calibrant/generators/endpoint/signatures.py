"""Tell whether the model behind an address has changed, by its greedy answers to canaries.

Batching changes a server's rounding, and so now and then a token. An answer therefore counts only
if it was given twice running, and is lost only if several more tries all miss it.
"""

from collections.abc import Iterable
from statistics import fmean
from typing import TYPE_CHECKING, Any

from calibrant.generators.endpoint import canaries
from calibrant.io.hashes import content_key
from calibrant.models.sampling.settings import Sampling
from calibrant.progress import log
from calibrant.shards.threads import map_in_threads

if TYPE_CHECKING:
    from calibrant.generators.endpoint.chat import Chat
    from calibrant.generators.endpoint.client import Reply

Signature = dict[str, Any]
Answer = dict[str, Any]  # `text`, and its tokens' `logprobs` if the server gives them

COUNT = len(canaries.CELLS) + len(canaries.QUESTIONS)
TRIES = 5
FEWEST_LOST, MOST_LOST_SHARE = 4, 1 / 3
MOST_SHIFT = 0.05  # nats a token
_GREEDY = Sampling(n_samples=1, max_tokens=12, temperature=0)


def take(chat: "Chat") -> Signature:
    first, second = _ask(chat, range(COUNT)), _ask(chat, range(COUNT))
    pairs = [(_answer(first[at]), _answer(second[at])) for at in range(COUNT)]
    steady = [one if one["text"] and one["text"] == two["text"] else None for one, two in pairs]
    if sum(map(bool, steady)) < FEWEST_LOST:
        log.warning(
            "The endpoint doesn't repeat its answers at temperature 0, so a change of its model "
            "is noticed only if it reports one."
        )
    return {
        **_reported(chat, [*first.values(), *second.values()]),
        "answers": steady,
        "noise": _shift(pairs),
    }


def changed(chat: "Chat", signature: Signature) -> str:
    """Why this is no longer the signature's model, or "" if it is."""
    replies = _ask(chat, range(COUNT))
    if reason := _reported_change(signature, _reported(chat, replies.values())):
        return reason
    then = {at: answer for at, answer in enumerate(signature["answers"]) if answer}
    now = {at: _answer(replies[at]) for at in then}
    for tries in range(1, TRIES + 1):
        lost = [at for at in then if now[at]["text"] != then[at]["text"]]
        if len(lost) < FEWEST_LOST or len(lost) <= MOST_LOST_SHARE * len(then):
            break
        if tries == TRIES:
            return f"it answers {len(lost)} of {len(then)} test prompts differently"
        now |= {at: _answer(reply) for at, reply in _ask(chat, lost).items()}
    shift = _shift((then[at], now[at]) for at in then)
    if shift > max(MOST_SHIFT, 3 * signature["noise"]):
        return f"its log-likelihoods on test prompts have moved by {shift:.2f} a token"
    return ""


def _ask(chat: "Chat", numbers: Iterable[int]) -> dict[int, "Reply | None"]:
    endpoint, numbers = chat.endpoint, list(numbers)
    every = [
        chat.messages(canaries.study(endpoint.prompt, at)) for at in range(len(canaries.CELLS))
    ]
    every += [[{"role": "user", "content": question}] for question in canaries.QUESTIONS]
    _ = chat.dialect  # found once, and not by each thread
    replies = map_in_threads(lambda at: chat.ask(every[at], _GREEDY), numbers, endpoint.concurrency)
    return dict(zip(numbers, replies, strict=True))


def _answer(reply: "Reply | None") -> Answer:
    if reply is None:
        return {"text": "", "logprobs": []}
    message = reply.choices[0].message
    thought = message.reasoning or message.reasoning_content or ""  # It may not get any further.
    return {
        "text": f"{thought}{message.content or ''}",
        "logprobs": [round(value, 4) for value in reply.choices[0].token_logprobs],
    }


def _shift(pairs: Iterable[tuple[Answer, Answer]]) -> float:
    """How far a token's log-probability moves, on average, between equal answers."""
    moves = [
        abs(old - new)
        for one, other in pairs
        if one["text"] == other["text"] and len(one["logprobs"]) == len(other["logprobs"])
        for old, new in zip(one["logprobs"], other["logprobs"], strict=True)
    ]
    return fmean(moves or [0])


def _reported(chat: "Chat", replies: Iterable["Reply | None"]) -> Signature:
    """What the server says of itself."""
    given = [reply for reply in replies if reply]
    weights = chat.client.models().get(chat.endpoint.model)
    return {
        "names": sorted({reply.model or "" for reply in given}),
        "fingerprints": sorted({reply.system_fingerprint or "" for reply in given}),
        "weights": weights and content_key(weights).hex(),  # a path on the server
        "dialect": chat.dialect,
        "likelihoods": any(reply.choices[0].token_logprobs for reply in given),
    }


def _reported_change(then: Signature, now: Signature) -> str:
    if not set(now["names"]) <= set(then["names"]):
        return "its replies name another model"
    if then["weights"] and now["weights"] and then["weights"] != now["weights"]:
        return "it lists other weights under the model's name"
    # Where they varied from the start, they tell machines apart and not models.
    if len(then["fingerprints"]) == 1 and then["fingerprints"][0] not in now["fingerprints"]:
        return "its system fingerprint is another"
    if then["likelihoods"] != now["likelihoods"]:
        return f"it {'now' if now['likelihoods'] else 'no longer'} gives likelihoods"
    if fields := set(then["dialect"]) ^ set(now["dialect"]):
        return f"it has changed whether it accepts {', '.join(sorted(fields))}"
    return ""
