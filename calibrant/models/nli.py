"""Natural language inference: does one sampled report entail or contradict another?"""

from collections.abc import Callable, Sequence
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers.processors import TemplateProcessing
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForSequenceClassification, DebertaTokenizer

from calibrant.errors import InputError
from calibrant.models.dense import freeze_linears
from calibrant.models.hub import locate
from calibrant.models.loading import load_model, load_tokenizer, read_config
from calibrant.models.runtime import pick_device, pick_dtype
from calibrant.models.text.batches import TextRunner, TokenBatch, normalise, token_limit
from calibrant.models.text.encoder import TextEncoder, is_supported

CLASSES = ("entailment", "neutral", "contradiction")
# A text entails itself at any softmax temperature, so no model is asked.
EQUAL_TEXTS = (0.0, -1000.0, -1000.0)


class NliModel:
    """A Hugging Face NLI classifier, with its classes in the order of `CLASSES`.

    It takes over the model that it is given, which is of no other use afterwards.
    """

    def __init__(self, model: Any, tokenizer: Any, device: torch.device, dtype: torch.dtype):
        self._columns = class_columns(model.config)
        max_tokens = token_limit(model.config, tokenizer)
        model = model.eval().to(device, torch.float32)
        if is_supported(model.config):
            network = _on_text_encoder(model, max_tokens, dtype)
        else:
            network = _on_transformers(model, tokenizer, dtype)
        self._run = TextRunner(network, tokenizer, max_tokens, device)

    @classmethod
    def load(
        cls,
        model: str | Path,
        device: str = "auto",
        precision: str = "auto",
        *,
        mend_pairs: bool = True,
    ) -> "NliModel":
        """Load a model by its hub name or its folder.

        Without `mend_pairs`, DeBERTa (v1) gets its pairs as transformers joins them.
        """
        folder, where = locate(model), pick_device(device)
        check_folder(folder)
        tokenizer = load_tokenizer(folder)
        if mend_pairs and isinstance(tokenizer, DebertaTokenizer):
            _join_with_one_separator(tokenizer)
        return cls(
            load_model(AutoModelForSequenceClassification, folder),
            tokenizer,
            where,
            pick_dtype(where, precision),
        )

    def score(self, pairs: Sequence[tuple[str, str]]) -> tuple[np.ndarray, np.ndarray]:
        """Return logits (pairs, 3) for (premise, hypothesis) pairs, and which pairs were cut."""
        if not pairs:
            return np.empty((0, 3), np.float32), np.empty(0, bool)
        logits, cut = self._run([(normalise(first), normalise(second)) for first, second in pairs])
        return logits[:, self._columns], cut

    def logits(self, pairs: Sequence[tuple[str, str]]) -> np.ndarray:
        """Like `score`, without the cuts."""
        return self.score(pairs)[0]

    def compare(self, texts: Sequence[str]) -> np.ndarray:
        """Return logits (premise, hypothesis, 3) among one study's samples."""
        texts = [normalise(text) for text in texts]
        return logit_matrix(texts, self.logits(distinct_pairs(texts)))


def distinct_pairs(texts: Sequence[str]) -> list[tuple[str, str]]:
    """The ordered pairs of unequal texts, each once."""
    return list(permutations(dict.fromkeys(texts), 2))


def logit_matrix(texts: Sequence[str], logits: np.ndarray) -> np.ndarray:
    """Spread the logits of `distinct_pairs(texts)` over all pairs: (texts, texts, 3)."""
    number = {text: count for count, text in enumerate(dict.fromkeys(texts))}
    matrix = np.full((len(number), len(number), 3), EQUAL_TEXTS, np.float32)
    matrix[~np.eye(len(number), dtype=bool)] = logits
    rows = [number[text] for text in texts]
    return matrix[rows][:, rows]


def check_folder(folder: Path) -> None:
    """Refuse anything but an NLI model, without reading its weights."""
    read_config(folder)
    class_columns(AutoConfig.from_pretrained(folder))


def class_columns(config: Any) -> list[int]:
    """Where the model puts each of `CLASSES`: models differ."""
    columns = {str(name).lower(): int(column) for column, name in config.id2label.items()}
    if set(columns) != set(CLASSES):
        raise InputError(
            f"An NLI model must name its classes {', '.join(CLASSES)} in its id2label; "
            f"this one has {', '.join(list(columns)[:5])}."
        )
    return [columns[name] for name in CLASSES]


def _join_with_one_separator(tokenizer: Any) -> None:
    """As DeBERTa (v1) read pairs in training. transformers 5 puts two between the texts."""
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(
        single="[CLS]:0 $A:0 [SEP]:0",
        pair="[CLS]:0 $A:0 [SEP]:0 $B:1 [SEP]:1",
        special_tokens=[("[CLS]", tokenizer.cls_token_id), ("[SEP]", tokenizer.sep_token_id)],
    )


def _on_text_encoder(
    model: Any, max_tokens: int, dtype: torch.dtype
) -> Callable[[TokenBatch], Tensor]:
    encoder = TextEncoder(model.base_model, max_tokens, dtype)
    pooler = model.bert.pooler if model.config.model_type == "bert" else model.pooler
    head = nn.Sequential(pooler, model.classifier)
    freeze_linears(head, torch.float32)
    return lambda batch: head(encoder(batch)[:, None])


def _on_transformers(
    model: Any, tokenizer: Any, dtype: torch.dtype
) -> Callable[[TokenBatch], Tensor]:
    model.to(dtype)

    def network(batch: TokenBatch) -> Tensor:
        inputs = {"input_ids": batch.ids, "attention_mask": batch.mask.long()}
        if "token_type_ids" in tokenizer.model_input_names:
            inputs["token_type_ids"] = batch.types
        return model(**inputs).logits

    return network
