"""Load a Hugging Face folder whole, where transformers would make up what is missing."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from transformers import AutoTokenizer
from transformers.utils import logging

from calibrant.errors import InputError

_VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "*.model")


def read_config(folder: Path) -> dict[str, Any]:
    if not (folder / "config.json").is_file():
        raise InputError(f"{folder} has no config.json, so it is not a Hugging Face model.")
    with reading(folder):
        return json.loads((folder / "config.json").read_bytes())


def load_tokenizer(folder: Path) -> Any:
    if not any(any(folder.glob(pattern)) for pattern in _VOCABULARIES):
        raise InputError(f"{folder} has no tokenizer: save it there with `save_pretrained`.")
    with reading(folder):
        return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)


def load_model(
    kind: Any, folder: Path, new: tuple[str, ...] = (), exact: bool = False, **options: Any
) -> Any:
    """`kind.from_pretrained`, in float32 or `dtype`. Only weights named in `new` may be absent.

    With `exact`, the config must also have a place for every layer of the weights.
    """
    options = {"ignore_mismatched_sizes": exact} | options  # `require_fit` says more
    with reading(folder):
        model, loaded = kind.from_pretrained(
            folder, output_loading_info=True, trust_remote_code=False, **options
        )
    if missing := [name for name in loaded["missing_keys"] if not any(n in name for n in new)]:
        raise InputError(f"{folder} lacks {len(missing)} of its weights, such as {min(missing)}.")
    if exact:
        require_fit(folder, model, loaded)
    return model if "dtype" in options else model.float()


def require_fit(folder: Path, model: Any, loaded: dict[str, Any]) -> None:
    """transformers drops the layers that a config leaves out, and still loads the model."""
    kinds = {_unnumbered(weight) for weight in model.state_dict()}
    prefix = f"{model.base_model_prefix}."
    faults = [
        f"{weight} is {tuple(found)}, and should be {tuple(expected)}"
        for weight, found, expected in loaded["mismatched_keys"]
    ] + [
        f"it has no layer for {weight}"
        for weight in loaded["unexpected_keys"]
        if {_unnumbered(weight), prefix + _unnumbered(weight)} & kinds
    ]
    if faults:
        raise InputError(f"The config.json in {folder} doesn't fit its weights: {min(faults)}.")


def _unnumbered(weight: str) -> str:
    return re.sub(r"\.\d+\.", ".N.", weight)


@contextmanager
def reading(folder: Path) -> Iterator[None]:
    """Turn what a broken model folder raises into one message."""
    try:
        with quietly():
            yield
    except InputError:
        raise
    except (OSError, ValueError, SafetensorError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{folder} can't be read as a Hugging Face model: {cause}") from None


@contextmanager
def quietly() -> Iterator[None]:
    """Without transformers' progress bars, and its tables of newly made weights."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
