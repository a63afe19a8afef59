"""Find a pretrained model: a local folder, then the Hugging Face cache, and only then the hub.

After `pin`, a hub name means one commit.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path

import huggingface_hub as hf  # It loads its parts on first use.

from calibrant.errors import InputError, TransientError

CHEXBERT_FILE = ("StanfordAIMI/RRG_scorers", "chexbert.pth")

_PINS = "CALIBRANT_MODEL_COMMITS"
# A repository often holds the same weights in several formats: the first of these is enough.
_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_SMALL_FILES = (".json", ".txt", ".model", ".jinja")


def locate(model: str | Path) -> Path:
    """The folder of a model given by folder or by hub name, downloaded if it must be."""
    if folder := find_local(model):
        return folder
    about = ask_hub(model)
    names = [file.rfilename for file in about.siblings or []]
    wanted = [name for name in names if name.endswith(_SMALL_FILES) and "/" not in name]
    stem, suffix = next((name for name in _WEIGHTS if name in names), _WEIGHTS[0]).split(".")[:2]
    revision = pinned(model)
    try:
        # The weights come last, as they are what marks a download as whole.
        hf.snapshot_download(str(model), revision=revision, allow_patterns=wanted)
        weights = f"{stem}*.{suffix}"
        return Path(hf.snapshot_download(str(model), revision=revision, allow_patterns=weights))
    except Exception as error:
        raise _unavailable(model, error) from None


def locate_file(repository: str, name: str) -> Path:
    """One file of a hub repository, downloaded if it must be."""
    if found := find_local_file(repository, name):
        return found
    revision = pinned(repository)
    try:
        return Path(hf.hf_hub_download(repository, name, revision=revision))
    except Exception as error:
        raise _unavailable(f"{repository}/{name}", error) from None


def find_local(model: str | Path) -> Path | None:
    """The model's folder if it is on this machine, whole. Opens no connection."""
    if Path(model).expanduser().is_dir():
        return Path(model).expanduser()
    for revision in _revisions(str(model)):
        for name in _WEIGHTS:
            if (weights := _cached(str(model), name, revision)) and _is_whole(weights.parent):
                return weights.parent
    return None


def find_local_file(repository: str, name: str) -> Path | None:
    files = (_cached(repository, name, revision) for revision in _revisions(repository))
    return next(filter(None, files), None)


def ask_hub(model: str | Path) -> "hf.ModelInfo":
    """The model's commit and files."""
    revision = pinned(model)
    try:
        return hf.HfApi().model_info(str(model), revision=revision, timeout=30)
    except Exception as error:
        raise _unavailable(model, error) from None


def pin(commits: Mapping[str, str]) -> None:
    """By hub name, in place of any earlier pins. Child processes inherit them."""
    os.environ[_PINS] = json.dumps(commits)


def pinned(model: str | Path) -> str | None:
    return json.loads(os.environ.get(_PINS, "{}")).get(str(model))


def _revisions(repository: str) -> list[str]:
    """Those that will do, best first. A download by commit leaves no `main` in the cache."""
    from huggingface_hub import constants

    if commit := pinned(repository):
        return [commit]
    folder = Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")
    snapshots = sorted(folder.glob("snapshots/*"), key=lambda path: -path.stat().st_mtime)
    return ["main", *(snapshot.name for snapshot in snapshots)]


def _cached(repository: str, name: str, revision: str) -> Path | None:
    try:
        cached = hf.try_to_load_from_cache(repository, name, revision=revision)
    except ValueError:  # not a name that the hub allows
        return None
    return Path(cached) if isinstance(cached, str) else None


def _is_whole(snapshot: Path) -> bool:
    """An interrupted download of sharded weights leaves the index without every shard."""
    shards = list(snapshot.glob("*-of-*"))
    if not any(snapshot.glob("*.index.json")) or (snapshot / _WEIGHTS[0]).exists():
        return (snapshot / "config.json").exists()
    return bool(shards) and len(shards) >= int(shards[0].stem.rpartition("-")[2])


def _unavailable(model: str | Path, error: Exception) -> InputError:
    at = f" at its pinned commit {commit}" if (commit := pinned(model)) else ""
    return (TransientError if _may_pass(error) else InputError)(
        f"The model {model}{at} is not on this machine and could not be downloaded "
        f"({type(error).__name__}). Check the name, or copy the model here and give its path "
        "in place of the name."
    )


def _may_pass(error: Exception) -> bool:
    from huggingface_hub import constants
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError

    if isinstance(error, HfHubHTTPError):
        return error.response.status_code in (408, 429) or error.response.status_code >= 500
    return not (constants.HF_HUB_OFFLINE or isinstance(error, HFValidationError | PermissionError))
