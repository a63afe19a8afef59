"""Ask a server in its own dialect, which is found with made-up studies and never with real ones."""

import json
from base64 import b64encode
from functools import cached_property
from io import BytesIO
from typing import TYPE_CHECKING, Any, Self

from PIL import Image

from calibrant import prompts
from calibrant.errors import InputError, TransientError
from calibrant.generators import Input
from calibrant.generators.endpoint import canaries
from calibrant.generators.endpoint.client import Client, Rejected, Reply
from calibrant.models.sampling.settings import Sampling

if TYPE_CHECKING:
    from calibrant.generators.endpoint import Endpoint

Messages = list[dict[str, Any]]

_LIMITS = ("max_tokens", "max_completion_tokens")  # Some servers ignore or reject the second.
_OPTIONAL = ("logprobs", "seed", "top_p", "top_k", "generation_config")
_BRIEF = Sampling(n_samples=1, max_tokens=2)


class Chat:
    def __init__(self, endpoint: "Endpoint") -> None:
        self.endpoint, self.client = endpoint, Client(endpoint)
        self._control = self.messages(canaries.study(endpoint.prompt, 0))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()

    def messages(self, study: Input) -> Messages:
        before, *after = prompts.fill(self.endpoint.prompt, study.fields)
        content: str | Messages = before
        if after:
            content = [*_text(before), _picture(study), *_text(after[0])]
        system = [{"role": "system", "content": self.endpoint.system}]
        return [*(system if self.endpoint.system else []), {"role": "user", "content": content}]

    def ask(self, messages: Messages, sampling: Sampling) -> Reply | None:
        """None if the server refuses these messages, while it answers the like for another."""
        fields = _fields(sampling, self.dialect)
        for _ in range(2):  # Only a 4xx is sure to be about the request, and no passing fault.
            try:
                return self.client.complete(messages, fields)
            except Rejected as rejection:
                status = rejection.status
            try:
                self.client.complete(self._control, fields)
            except Rejected as rejection:
                raise self._fault(rejection) from None
            if status in (400, 413, 422):
                break
        return None

    def greet(self) -> str:
        """Raise unless the plainest request is answered. Returns the name of the length limit."""
        rejections = []
        for limit in _LIMITS:
            try:
                self.client.complete(self._control, _fields(_BRIEF, [limit]))
                return limit
            except Rejected as rejection:
                rejections.append(rejection)
                if rejection.status not in (400, 422):
                    break
        raise self._fault(rejections[0])

    @cached_property
    def dialect(self) -> list[str]:
        """The fields that the server accepts."""
        accepted = [self.greet()]
        if self._try(_BRIEF, [*accepted, *_OPTIONAL]):
            return [*accepted, *_OPTIONAL]
        for name in _OPTIONAL:
            accepted += [name] if self._try(_BRIEF, [*accepted, name]) else []
        return accepted

    def samples_at_once(self, wanted: int) -> int:
        """A server may ignore `n`, cap it or reject it."""
        reply = self._try(Sampling(wanted, _BRIEF.max_tokens), self.dialect) if wanted > 1 else None
        return min(len(reply.choices), wanted) if reply else 1

    def _try(self, sampling: Sampling, names: list[str]) -> Reply | None:
        try:
            return self.client.complete(self._control, _fields(sampling, names))
        except Rejected as rejection:
            if rejection.status not in (400, 422):
                self.greet()  # An outage must not pass for a dialect.
                try:
                    return self.client.complete(self._control, _fields(sampling, names))
                except Rejected:
                    pass
            return None

    def _fault(self, rejection: Rejected) -> InputError:
        endpoint, status = self.endpoint, rejection.status
        where = f"The endpoint at {endpoint.url}"
        if status in (401, 403):
            return InputError(
                f"{where} refuses the key in {endpoint.key_variable} ({rejection})."
                if endpoint.key_variable
                else f"{where} wants a key ({rejection}). Put it in an environment variable, and "
                "name that in generate.model.key_variable."
            )
        if (served := self.client.models()) and endpoint.model not in served:
            return InputError(
                f"{where} has no model {endpoint.model}: set generate.model.model to one of the "
                "names under its /models."
            )
        if status >= 500:
            return TransientError(f"{where} fails on every request ({rejection}): see its log.")
        if status in (200, 404, 405):
            return InputError(
                f"{where} gives no chat completions of {endpoint.model} ({rejection}). Check the "
                "model's name, and the url, which usually ends in /v1."
            )
        return InputError(
            f"{where} rejects even a made-up study ({rejection}); its log says why. Check that the "
            "model can take generate.max_tokens and generate.temperature"
            + ", an image" * (endpoint.takes == "images")
            + ", a system message" * bool(endpoint.system)
            + "."
        )


def _fields(sampling: Sampling, names: list[str]) -> dict[str, Any]:
    fields: dict[str, Any] = dict.fromkeys(_LIMITS, sampling.max_tokens)
    fields |= {"logprobs": True, "seed": sampling.seed}
    if sampling.temperature:
        # `transformers serve` is greedy at any temperature, unless it or the model says do_sample.
        config = json.dumps({"do_sample": True, "top_k": sampling.top_k or 0})
        fields |= {"top_p": 1.0, "top_k": sampling.top_k, "generation_config": config}
    known = {name: fields[name] for name in names if fields.get(name) is not None}
    several = {"n": sampling.n_samples} if sampling.n_samples > 1 else {}
    return {"temperature": sampling.temperature, **known, **several}


def _text(text: str) -> Messages:
    return [{"type": "text", "text": text}] if text.strip() else []


def _picture(study: Input) -> dict[str, Any]:
    if study.pixels is None:
        raise InputError("The prompt has {image}, but a study has no image.")
    Image.fromarray(study.pixels).save(file := BytesIO(), "PNG", compress_level=1)
    url = f"data:image/png;base64,{b64encode(file.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}
