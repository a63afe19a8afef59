"""Any Hugging Face chat, language or image-text-to-text model, asked with a prompt."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from calibrant import prompts
from calibrant.errors import InputError
from calibrant.generators import Draw, Input, Sampler
from calibrant.io.hashes import hash_model
from calibrant.models.hub import locate
from calibrant.models.sampling.settings import Sampling


@dataclass(frozen=True)
class Chat:
    weights: str
    prompt: str
    system: str | None = None
    greedy_first: bool = True
    stop: list[str] = field(default_factory=list)  # texts that end a sample, and are left out
    processor: dict[str, Any] = field(default_factory=dict)  # options of the image processor
    template: dict[str, Any] = field(default_factory=dict)  # variables of the chat template
    gives_vectors: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not prompts.names(self.prompt):
            raise InputError("the prompt names no column and no {image}, so all studies are alike")
        if len(prompts.fill(self.prompt, self._blank)) > 2:
            raise InputError("the prompt can hold {image} only once")
        if self.processor and self.takes != "images":
            raise InputError("processor is for images, and the prompt has no {image}")
        if not all(self.stop):
            raise InputError("stop can't hold an empty text")

    @property
    def takes(self) -> Literal["images", "text"]:
        return "images" if prompts.IMAGE in prompts.names(self.prompt) else "text"

    def identity(self) -> str:
        return hash_model(locate(self.weights))

    def load(self, sampling: Sampling, device: str, precision: str) -> Sampler:
        from calibrant.models.chat.generator import ChatGenerator
        from calibrant.models.chat.prompting import Message, Prompter

        folder, sees = locate(self.weights), self.takes == "images"
        prompter = Prompter(folder, sees, self.system, self.processor, self.template)
        generator = ChatGenerator(prompter, device, precision, self.greedy_first, self.stop)
        generator.rehearse(prompts.fill(self.prompt, self._blank))

        def sample(inputs: list[Input]) -> list[Draw]:
            messages = [
                Message(prompts.fill(self.prompt, one.fields), one.pixels, one.key())
                for one in inputs
            ]
            return [
                Draw(
                    [one.text for one in replies],
                    [one.log_likelihood for one in replies],
                    [len(one.tokens) for one in replies],
                    [one.finished for one in replies],
                )
                for replies in generator.generate(messages, sampling)
            ]

        return sample

    @property
    def _blank(self) -> dict[str, str]:
        return dict.fromkeys(prompts.columns(self.prompt), "?")


KIND = Chat
