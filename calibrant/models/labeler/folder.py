"""A labeler on disk: BERT's configuration and tokenizer, and a record of which weights it has.

Trained weights lie in the folder. CheXbert's may not be passed on, so the folder holds only
their hash, and each user brings their own copy.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from safetensors.torch import load_file, save
from transformers import BertConfig, PreTrainedTokenizerFast

from calibrant.errors import InputError
from calibrant.io.formats import FORMATS, check_format
from calibrant.io.hashes import hash_file
from calibrant.models.hub import CHEXBERT_FILE, locate, locate_file
from calibrant.models.labeler.network import LabelerNetwork, read_checkpoint
from calibrant.models.loading import load_tokenizer, read_config
from calibrant.models.text.encoder import is_supported


@dataclass(frozen=True)
class Record:
    weights: Literal["train", "chexbert"]
    sha256: str
    unlearned: list[str]  # conditions with too few positives among the training reports
    by_sentence: bool = False  # Format 1 lacks it: its labelers read whole reports.


def save_trained(
    network: LabelerNetwork, tokenizer: Any, unlearned: list[str], folder: Path
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "model.safetensors"
    # safetensors' own save_file makes a file that only its owner can read.
    path.write_bytes(save({name: weight.cpu() for name, weight in network.state_dict().items()}))
    record = Record("train", hash_file(path), unlearned, network.by_sentence)
    _save(record, network.bert.config, tokenizer, folder)


def save_chexbert(checkpoint: str | Path | None, base: str | Path, folder: Path) -> None:
    """Check a checkpoint (None: the hub's) against the BERT in `base`, and record its hash."""
    path, (config, tokenizer) = locate_checkpoint(checkpoint), read_base(locate(base))
    LabelerNetwork.from_weights(config, read_checkpoint(path))
    _save(Record("chexbert", hash_file(path), []), config, tokenizer, folder)


def read_record(folder: Path) -> Record:
    path = folder / "labeler.json"
    if not path.is_file():
        raise InputError(f"{folder} has no labeler.json, so it is not a labeler.")
    fields = json.loads(path.read_bytes())
    check_format("labeler", fields.pop("format"), folder)
    return Record(**fields)


def load_network(folder: Path, checkpoint: str | Path | None) -> tuple[LabelerNetwork, Any]:
    """Return the network and its tokenizer, if the weights are the recorded ones."""
    record = read_record(folder)
    trained = record.weights == "train"
    if trained and checkpoint:
        raise InputError("This labeler was trained on a cohort, and takes no checkpoint.")
    path = folder / "model.safetensors" if trained else locate_checkpoint(checkpoint)
    if (found := hash_file(path)) != record.sha256:
        raise InputError(
            f"{path} is not the file that this labeler was made with: its SHA-256 starts "
            f"{found[:12]}, not {record.sha256[:12]}. Supply the same weights, or remake the "
            "labeler with `dvc repro --force --single-item labeler`."
        )
    weights = load_file(path) if trained else read_checkpoint(path)
    network = LabelerNetwork.from_weights(BertConfig.from_pretrained(folder), weights)
    network.by_sentence = record.by_sentence
    return network, PreTrainedTokenizerFast.from_pretrained(folder)


def locate_checkpoint(checkpoint: str | Path | None) -> Path:
    if checkpoint is None:
        return locate_file(*CHEXBERT_FILE)
    if not (path := Path(checkpoint).expanduser()).is_file():
        raise InputError(f"The labeler's checkpoint {checkpoint} is not a file.")
    return path


def read_base(folder: Path) -> tuple[Any, Any]:
    """Return the configuration and the tokenizer of a BERT folder."""
    if read_config(folder).get("model_type") != "bert":
        raise InputError(f"The labeler needs a BERT model, and {folder} holds none.")
    if not is_supported(config := BertConfig.from_json_file(folder / "config.json")):
        raise InputError(f"The labeler needs a BERT with GELU and absolute positions: {folder}.")
    return config, load_tokenizer(folder)


def _save(record: Record, config: Any, tokenizer: Any, folder: Path) -> None:
    config.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    text = json.dumps({"format": FORMATS["labeler"], **asdict(record)}, indent=2)
    (folder / "labeler.json").write_text(text + "\n", encoding="utf-8")
