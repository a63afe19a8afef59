"""A model behind an OpenAI-compatible address, such as vLLM's."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal
from urllib.parse import urlsplit

from calibrant import prompts
from calibrant.errors import InputError
from calibrant.generators import Draw, Input, Sampler
from calibrant.generators.endpoint import sampling as requests
from calibrant.generators.endpoint import signatures
from calibrant.io.hashes import content_key
from calibrant.models.sampling.settings import Sampling

if TYPE_CHECKING:
    from calibrant.generators.endpoint.chat import Chat

MOST_CONCURRENCY = 512


@dataclass(frozen=True)
class Endpoint:
    url: str
    model: str
    prompt: str
    system: str | None = None
    greedy_first: bool = True
    revision: str | int = ""  # the user's own label: another one samples anew
    key_variable: str | None = None
    concurrency: int = 16
    timeout: float = 600.0  # seconds, for one try
    retries: int = 8
    weights: ClassVar[None] = None
    gives_vectors: ClassVar[bool] = False

    def __post_init__(self) -> None:
        # No message quotes a value: it may be a key in the wrong place.
        _require_plain_address(self.url)
        if self.key_variable is not None and not re.fullmatch("[A-Z][A-Z0-9_]*", self.key_variable):
            raise InputError(
                "key_variable is the name of an environment variable, in capitals, and never the "
                "key itself"
            )
        if not self.model.strip():
            raise InputError("model must be the name that the server gives the model")
        if not (names := prompts.names(self.prompt)):
            raise InputError("the prompt must hold {image} or a column, such as {question}")
        if len(prompts.fill(self.prompt, dict.fromkeys(names, ""))) > 2:
            raise InputError("the prompt can hold {image} only once")
        if not 1 <= self.concurrency <= MOST_CONCURRENCY:
            raise InputError(f"concurrency must be from 1 to {MOST_CONCURRENCY}")
        if not (0 < self.timeout <= 86_400 and self.retries >= 0):
            raise InputError("timeout must be above 0 and at most a day, and retries 0 or more")

    @property
    def takes(self) -> Literal["images", "text"]:
        return "images" if prompts.IMAGE in prompts.names(self.prompt) else "text"

    def identity(self) -> str:
        """What is asked, and of whom. Only a signature can tell who answers."""
        asked = self.url.rstrip("/"), self.model, self.prompt, self.system or ""
        return content_key(*asked, str(self.revision)).hex()

    def load(self, sampling: Sampling, device: str, precision: str) -> Sampler:
        def sample(inputs: list[Input]) -> list[Draw]:
            with self._chat() as chat:
                return requests.sample(chat, sampling, inputs)

        return sample

    def resume(
        self, sampling: Sampling, inputs: Callable[[], Iterable[Input]], store: Path, record: Path
    ) -> Iterator[Draw]:
        with self._chat() as chat:
            yield from requests.resume(chat, sampling, inputs, store, record)

    def signature(self) -> dict[str, Any]:
        with self._chat() as chat:
            return signatures.take(chat)

    def changed(self, signature: dict[str, Any]) -> str:
        with self._chat() as chat:
            return signatures.changed(chat, signature)

    def require_answer(self, patiently: bool) -> None:
        hasty = replace(self, retries=min(self.retries, 1), timeout=min(self.timeout, 60))
        with (self if patiently else hasty)._chat() as chat:
            chat.greet()

    def _chat(self) -> "Chat":
        from calibrant.generators.endpoint.chat import Chat  # The client takes a second to import.

        return Chat(self)


KIND = Endpoint


def _require_plain_address(url: str) -> None:
    try:
        parts = urlsplit(url)
        whole = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        whole = False
    if not whole or not url.isprintable() or " " in url:
        raise InputError("url must be a whole address, such as http://127.0.0.1:8000/v1")
    if "@" in parts.netloc or "?" in url or "#" in url:
        raise InputError(
            "url is stored, so it can't hold a password or a query. Put the key in an environment "
            "variable, and name that in key_variable"
        )
