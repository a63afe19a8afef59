"""Load each pretrained model as its stage will, so that a wrong one fails before the run."""

from pathlib import Path

import transformers

from calibrant.errors import InputError
from calibrant.models.classifier.sources import classifier_from_folder
from calibrant.models.labeler import folder as labeler_folder
from calibrant.models.labeler import start as labeler_start
from calibrant.models.labeler.network import LabelerNetwork, read_checkpoint
from calibrant.models.loading import quietly, require_fit
from calibrant.models.nli import NliModel
from calibrant.models.sampling.settings import Sampling
from calibrant.models.vit_gpt2.network import Network
from calibrant.models.vit_gpt2.start import pretrained_decoder, pretrained_encoder
from calibrant.tasks.generate import drawing
from calibrant.tasks.settings import Params


def require_usable(params: Params, key: str, folder: Path) -> None:
    """Raise unless the folder holds what the setting `key` needs."""
    try:
        with quietly():
            _load(params, key, folder)
    except InputError as error:
        raise type(error)(f"{key}: {error}") from None
    except MemoryError:
        raise
    except Exception as error:  # Of any kind, and about a model's files, never a patient.
        cause = str(error).partition("\n")[0]
        raise InputError(f"{key}: {folder} can't be loaded: {cause}") from None


def _load(params: Params, key: str, folder: Path) -> None:
    if key == "generate.model.weights":  # Only its own kind knows what they must be.
        drawing(params, Sampling(**params.sampling)).load()
        return
    if key == "labeler.base" and params.labeler.weights == "chexbert":
        config, _ = labeler_folder.read_base(folder)  # Its own weights are never read.
        checkpoint = labeler_folder.locate_checkpoint(params.labeler.checkpoint)
        LabelerNetwork.from_weights(config, read_checkpoint(checkpoint))
        return
    if key.startswith("sets.") and params.sets.runs[key.split(".")[2]].weights:
        classifier_from_folder(folder, pretrained=False)
        return
    _require_config_fits(folder)
    match key:
        case "finetune.generator":
            Network.load(folder)
        case "finetune.encoder" | "embed.encoder":
            pretrained_encoder(folder, params.ingest.image_size, key)
        case "finetune.decoder":
            pretrained_decoder(folder)
        case "labeler.base":
            labeler_start.pretrained_start(folder)
        case "nli.model":
            NliModel.load(folder, "cpu", "float32")
        case _:
            classifier_from_folder(folder, pretrained=True)


def _require_config_fits(folder: Path) -> None:
    if not (folder / "config.json").is_file():
        raise InputError(f"{folder} has no config.json, so it is not a Hugging Face model.")
    settings, _ = transformers.PretrainedConfig.get_config_dict(folder)
    if "architecture" in settings:  # timm's, which it checks itself
        return
    name = (settings.get("architectures") or ["AutoModel"])[0]
    model, loaded = getattr(transformers, name, transformers.AutoModel).from_pretrained(
        folder, ignore_mismatched_sizes=True, trust_remote_code=False, output_loading_info=True
    )
    require_fit(folder, model, loaded)
