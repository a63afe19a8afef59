"""The official client, held to one address and one key.

A server's words may quote the prompt or the key, so no error or log line here holds any.
"""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import openai
from pydantic import BaseModel, Field, ValidationError

from calibrant.errors import InputError, TransientError
from calibrant.proxy import is_loopback

if TYPE_CHECKING:
    from calibrant.generators.endpoint import Endpoint

# The client adds others from OPENAI_ variables, which are meant for another server.
_HEADERS = {"host", "accept", "accept-encoding", "content-type", "content-length", "user-agent"}
_HEADERS |= {"x-stainless-raw-response"}  # which the client itself reads back
_CONNECT_SECONDS = 10


class Token(BaseModel):
    logprob: float | None = None


class Logprobs(BaseModel):
    content: list[Token] | None = None


class Message(BaseModel):
    content: str | None = None
    refusal: str | None = None
    reasoning: Any = None  # Servers have two names for it.
    reasoning_content: Any = None


class Choice(BaseModel):
    message: Message = Message()
    finish_reason: str | None = None
    logprobs: Logprobs | None = None

    @property
    def token_logprobs(self) -> list[float]:
        """Empty unless every token has one."""
        tokens = (self.logprobs and self.logprobs.content) or []
        known = [token.logprob for token in tokens if token.logprob is not None]
        # OpenAI's floor, in place of -inf.
        return [max(-9999.0, value) for value in known] if len(known) == len(tokens) else []


class Usage(BaseModel):
    completion_tokens: int | None = None


class Reply(BaseModel):
    """What is read of a chat completion. The client's own types check nothing."""

    choices: list[Choice] = Field(min_length=1)
    model: str | None = None
    system_fingerprint: str | None = None
    usage: Usage | None = None


class _Listed(BaseModel):
    id: str
    root: str | None = None


class _Listing(BaseModel):
    data: list[_Listed]


class Rejected(Exception):
    """The server answered, but not with a completion. The request may be to blame, or not."""

    def __init__(self, status: int, field: str = "") -> None:
        super().__init__(f"HTTP {status}" + f", about `{field}`" * bool(field))
        self.status = status


class Client:
    def __init__(self, endpoint: "Endpoint") -> None:
        self._endpoint, key = endpoint, _read_key(endpoint.key_variable)

        def restrict(request: Any) -> None:
            for name in set(request.headers) - _HEADERS:
                del request.headers[name]
            if key:
                request.headers["authorization"] = f"Bearer {key}"

        logging.getLogger("openai").setLevel(logging.WARNING)  # whatever OPENAI_LOG says
        address = urlsplit(endpoint.url)
        self._client = openai.OpenAI(
            base_url=endpoint.url,
            api_key="unused",  # or it would look for OPENAI_API_KEY
            max_retries=endpoint.retries,
            timeout=openai.Timeout(endpoint.timeout, connect=_CONNECT_SECONDS),
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False,
                # A proxy could read plain HTTP. It only tunnels HTTPS.
                trust_env=address.scheme == "https" and not is_loopback(str(address.hostname)),
                event_hooks={"request": [restrict]},
            ),
        )

    def close(self) -> None:
        self._client.close()

    def complete(self, messages: list[Any], fields: dict[str, Any]) -> Reply:
        with self._explained(fields):
            answer = self._client.chat.completions.with_raw_response.create(
                model=self._endpoint.model, messages=messages, extra_body=fields
            )
            return Reply.model_validate_json(answer.content)

    def models(self) -> dict[str, str | None]:
        """By name, the weights that the server says it loaded. Empty if it lists none."""
        try:
            with self._explained({}, listing=True):
                answer = self._client.models.with_raw_response.list()
                listing = _Listing.model_validate_json(answer.content)
        except Rejected:
            return {}
        return {model.id: model.root for model in listing.data}

    @contextmanager
    def _explained(self, fields: dict[str, Any], listing: bool = False) -> Iterator[None]:
        where = f"The endpoint at {self._endpoint.url}"
        try:
            yield
        except ValidationError:
            raise Rejected(200) from None
        except openai.APITimeoutError:
            raise TransientError(
                f"{where} did not answer in time. If it is only slow, lower "
                "generate.model.concurrency or raise generate.model.timeout."
            ) from None
        except openai.APIConnectionError:
            raise TransientError(
                f"{where} can't be reached: check that the server is up, and any certificate "
                "trusted."
            ) from None
        except openai.APIStatusError as error:
            status = error.status_code
            if status == 429:
                raise TransientError(
                    f"{where} keeps limiting requests (HTTP 429): lower "
                    "generate.model.concurrency, or check the account's quota."
                ) from None
            if status in (408, 409) or status > 501:
                raise TransientError(f"{where} is out of service (HTTP {status}).") from None
            if status < 400 and not listing:
                raise InputError(
                    f"{where} redirects (HTTP {status}), and prompts go nowhere but to "
                    "generate.model.url: set it to the final address."
                ) from None
            raise Rejected(status, next((f for f in fields if f == error.param), "")) from None


def _read_key(variable: str | None) -> str:
    if variable is None:
        return ""
    if not (key := os.environ.get(variable, "").strip()):
        raise InputError(f"generate.model.key_variable is {variable}, which is not set here.")
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"The key in {variable} has characters that no key can have.")
    return key
