"""Fine-tune the generator on the training patients, or take the team's own."""

from pathlib import Path
from typing import Any

from calibrant.cohorts.store import open_images
from calibrant.io.artifacts import read_parquet, write_json, write_metrics
from calibrant.models.vit_gpt2.settings import Finetuning, NewDecoder, NewEncoder, Studies
from calibrant.progress import log
from calibrant.tasks.settings import Params

TRAINING = Path("data/holdout/training")
FOLDER = Path("data/finetune")
TRAINING_VERSION = 1  # Raise it when training gives other weights: only that retrains.


def run(params: Params) -> None:
    summary: dict[str, Any] = {}
    if params.generate.samples or params.generate.model:
        write_json({"generator": "none: the samples are given"}, FOLDER / "skipped.json")
    elif params.finetune.generator:
        _adopt(params.finetune.generator, params.ingest.image_size)
    else:
        summary = _train(params)
    losses = zip(
        summary.pop("training_losses", []), summary.pop("validation_losses", []), strict=True
    )
    curve = [
        {"epoch": epoch, "training_loss": training, "validation_loss": validation}
        for epoch, (training, validation) in enumerate(losses, 1)
    ]
    write_metrics({"fine_tuned": bool(curve), **summary}, Path("data/metrics/finetune.json"))
    write_metrics({"losses": curve}, Path("data/plots/finetune.json"))


def _adopt(generator: str, image_size: int) -> None:
    """Saved anew, so that no pickle or stray file enters the shared cache."""
    from calibrant.models.hub import locate
    from calibrant.models.vit_gpt2.network import Network

    network = Network.load(locate(generator))
    network.note_enlargement(image_size)
    network.save(FOLDER)


def _train(params: Params) -> dict[str, Any]:
    from calibrant.models.vit_gpt2.finetuning import finetune

    settings = params.finetune.model_dump(exclude={"generator", "processes"}, exclude_none=True)
    for half, new in (("encoder", NewEncoder), ("decoder", NewDecoder)):
        if isinstance(settings[half], dict):
            settings[half] = new(**settings[half])
    table = read_parquet(TRAINING / "studies.parquet", ["study_id", "patient_id", "report"])
    with open_images(TRAINING, table["study_id"]) as images:
        summary = finetune(
            Studies(images, table["report"].tolist(), table["patient_id"].tolist()),
            Finetuning(**settings, seed=params.seed, version=TRAINING_VERSION),
            FOLDER,
            Path("data/.store/finetune"),
            params.compute.device,
            params.compute.precision,
            params.finetune.processes,
        )
    log.info(
        "fine-tuning: kept epoch %(best_epoch)d, validation loss %(validation_loss).3f", summary
    )
    if summary["cut_reports"]:
        log.warning("%(cut_reports)d training reports were cut at finetune.max_tokens", summary)
    return summary
