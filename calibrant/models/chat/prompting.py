"""From a message to a model's inputs, by the model's own chat template and processor."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor

from calibrant.errors import InputError
from calibrant.models.loading import load_tokenizer, read_config, reading

Encoded = dict[str, Tensor]  # a batch of one

# Stored images are small, and these would enlarge them and cut them into many tiles.
NO_TILES = {"do_image_splitting": False, "crop_to_patches": False}
VARIABLES = {"enable_thinking": False}  # A draft is the answer alone.
# Some templates write the date, and a released model's drafts would then change overnight.
TODAY = date(2025, 1, 1)
_CLOCK = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_MARK = "\ue000"  # from Unicode's private area


@dataclass(frozen=True)
class Message:
    parts: list[str]  # the text before the image and after it; or all of it, without one
    pixels: np.ndarray | None = None
    key: bytes = b""  # what its random numbers are made from, with the seed


class Prompter:
    def __init__(
        self,
        folder: Path,
        sees: bool,
        system: str | None = None,
        processor: Mapping[str, Any] | None = None,
        template: Mapping[str, Any] | None = None,
    ) -> None:
        self.folder, self.sees, self._system = folder, sees, system
        self.config = _config(folder)
        self.has_vision = type(self.config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        if sees and not self.has_vision:
            raise InputError(f"The prompt has {{image}}, but {folder} is a model for text alone.")
        self.tokenizer = self._templater = load_tokenizer(folder)
        if sees or (self.has_vision and not self.tokenizer.chat_template):
            with reading(folder):
                self._templater = transformers.AutoProcessor.from_pretrained(
                    folder, trust_remote_code=False
                )
            self.tokenizer = getattr(self._templater, "tokenizer", self._templater)
        if not self._templater.chat_template and (sees or system or template):
            needs = "{image}" if sees else "system" if system else "template"
            raise InputError(f"{folder} has no chat template, which {needs} needs.")
        self.options = self._image_options(processor or {}) if sees else {}
        self._template = self._template_options(template or {})
        self._literals = _Literals(self.tokenizer)

    def encode(self, message: Message) -> Encoded:
        parts = [self._literals.hide(part) for part in message.parts]
        text, adds = parts[0], True
        if self._template:
            text = self._templater.apply_chat_template(
                self._chat(parts), tokenize=False, add_generation_prompt=True, **self._template
            )
            # As in transformers, a processor adds the first token if the template has not.
            first = self.tokenizer.bos_token
            adds = self._templater is not self.tokenizer and not (first and text.startswith(first))
        options = {"add_special_tokens": adds, "return_tensors": "pt"}
        if self.sees:
            image = Image.fromarray(np.asarray(message.pixels)).convert("RGB")
            encoded = self._templater(text=[text], images=[[image]], **options, **self.options)
        else:
            encoded = self.tokenizer([text], return_token_type_ids=False, **options)
        return self._literals.restore(dict(encoded))

    def _chat(self, parts: list[str]) -> list[dict[str, Any]]:
        turns = {"system": [self._literals.hide(self._system)]} if self._system else {}
        return [
            {"role": role, "content": self._content(texts)}
            for role, texts in (turns | {"user": parts}).items()
        ]

    def _content(self, parts: list[str]) -> str | list[dict[str, str]]:
        if self._templater is self.tokenizer:
            return parts[0]
        texts = [{"type": "text", "text": part} for part in parts]
        if len(texts) == 1:
            return texts
        return [item for item in (texts[0], {"type": "image"}, texts[1]) if item.get("text", True)]

    def _template_options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        if not (source := self._templater.chat_template):
            return {}
        source = source["default"] if isinstance(source, dict) else source
        if unknown := [name for name in given if name not in source]:
            raise InputError(f"The chat template in {self.folder} has no variable {unknown[0]}.")
        dated = _CLOCK.sub(lambda call: repr(TODAY.strftime(call[2])), source)
        variables = {name: value for name, value in VARIABLES.items() if name in source}
        return variables | dict(given) | {"chat_template": dated}

    def _image_options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        images = self._templater.image_processor
        known = images.valid_kwargs.__annotations__
        if unknown := given.keys() - known.keys():  # transformers would only ignore it
            raise InputError(
                f"processor has no option {min(unknown)}; it has: {', '.join(sorted(known))}."
            )
        options = {name: value for name, value in NO_TILES.items() if name in known} | dict(given)
        if "max_image_size" in known and options.get("do_image_splitting") is False:
            # Straight to one tile's size, and not by way of the size of many.
            options.setdefault("size", options.get("max_image_size", images.max_image_size))
        return options


class _Literals:
    """Keeps text that spells a control token, such as <|im_end|> or <image>, from becoming one.

    A stand-in passes through the template and the processor, and then gives way to the text's
    plain tokens. transformers' `sanitize_control_tokens` fails in many processors.
    """

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder
        # Tags such as <think> steer a model though they are not marked as special.
        self._control = {
            number: token.content
            for number, token in added.items()
            if token.special or re.fullmatch(r"<.+>|\[.+\]", token.content)
        }
        spellings = sorted({*self._control.values(), _MARK}, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, spellings)))
        self._stand_ins: dict[str, str] = {}
        self._plain: dict[int, list[int]] = {}

    def hide(self, text: str) -> str:
        return self._pattern.sub(lambda found: self._stand_in(found[0]), text)

    def restore(self, encoded: Encoded) -> Encoded:
        pieces = [self._plain.get(token, [token]) for token in encoded["input_ids"][0].tolist()]
        counts = torch.tensor([len(piece) for piece in pieces], dtype=torch.long)
        stretched = {name: encoded[name].repeat_interleave(counts, 1) for name in by_token(encoded)}
        tokens = torch.tensor([[token for piece in pieces for token in piece]], dtype=torch.long)
        return encoded | stretched | {"input_ids": tokens}

    def _stand_in(self, text: str) -> str:
        if text not in self._stand_ins:
            plain = self._spell([text])
            if self._control.keys() & plain:
                plain = [token for token in self._spell(text) if token not in self._control]
            self._stand_ins[text] = name = f"{_MARK}{len(self._stand_ins)}{_MARK}"
            self._tokenizer.add_tokens([name], special_tokens=True)
            self._plain[self._tokenizer.convert_tokens_to_ids(name)] = plain
        return self._stand_ins[text]

    def _spell(self, pieces: Sequence[str]) -> list[int]:
        encoded = self._tokenizer(list(pieces), add_special_tokens=False, split_special_tokens=True)
        return [token for piece in encoded["input_ids"] for token in piece]


def by_token(encoded: Encoded) -> list[str]:
    """The inputs that have an entry for each token, as against those of the image."""
    endings = ("input_ids", "token_type_ids", "cross_attention_mask")
    return [name for name in encoded if name == "attention_mask" or name.endswith(endings)]


def collate(batch: Sequence[Encoded], width: int) -> Encoded:
    """One batch, padded on the left. The images must have one shape."""

    def padded(name: str, values: Tensor) -> Tensor:
        # The prompt's own last token is no image's, and adds nothing to a repetition penalty.
        filler = values[:, -1:] * (name == "input_ids")
        return torch.cat([filler.repeat_interleave(width - values.shape[1], 1), values], 1)

    batch = [one | {name: padded(name, one[name]) for name in by_token(one)} for one in batch]
    return {name: torch.cat([one[name] for one in batch]) for name in batch[0]}


def _config(folder: Path) -> Any:
    stored = read_config(folder)
    if "auto_map" in stored and stored.get("model_type") not in transformers.CONFIG_MAPPING:
        raise InputError(
            f"{folder} brings code of its own, which is never run. Use a model that transformers "
            "knows, or serve this one and use the generator `endpoint`."
        )
    with reading(folder):
        return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
