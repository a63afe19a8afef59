"""Load a text model and its tokenizer whole, where transformers would make up what is missing."""

from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from transformers import AutoTokenizer

from calibrant.errors import InputError

_VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "*.model")


def load_tokenizer(folder: Path) -> Any:
    if not any(any(folder.glob(pattern)) for pattern in _VOCABULARIES):
        raise InputError(f"{folder} has no tokenizer: copy the model's whole folder.")
    return AutoTokenizer.from_pretrained(folder)


def load_model(kind: Any, folder: Path, **options: Any) -> Any:
    """Call `kind.from_pretrained`, and refuse a model with any weight left random."""
    try:
        model, loaded = kind.from_pretrained(folder, output_loading_info=True, **options)
    except (OSError, SafetensorError):
        raise InputError(f"The weights in {folder} are missing or damaged.") from None
    if loaded["missing_keys"]:
        raise InputError(f"The model in {folder} lacks the weight {min(loaded['missing_keys'])}.")
    return model.float()
