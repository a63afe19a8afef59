"""Train the labeler on the training patients' label table, or record CheXbert's checkpoint."""

from pathlib import Path

from calibrant.cohorts.labels import read_label_table
from calibrant.conditions import CONDITIONS
from calibrant.errors import InputError
from calibrant.io.artifacts import write_json
from calibrant.tasks.settings import Params

TRAINING = Path("data/holdout/training/studies.parquet")
OUT = Path("data/labeler")
TRAINING_VERSION = 1  # Raise it when training gives other weights: only that retrains.


def run(params: Params) -> None:
    if params.answers:
        write_json({"labeler": "none: answers have no labels"}, OUT / "skipped.json")
    elif params.labeler.weights == "chexbert":
        from calibrant.models.labeler.folder import save_chexbert

        save_chexbert(params.labeler.checkpoint, str(params.labeler.pretrained), OUT)
    else:
        _train(params)


def _train(params: Params) -> None:
    from calibrant.models.labeler.folder import save_trained
    from calibrant.models.labeler.training import (
        LabelerTraining,
        train_labeler,
        unlearned_conditions,
    )
    from calibrant.models.runtime import pick_device, pick_dtype

    studies = read_label_table(TRAINING, "report")
    labelled = studies[studies["labelled"]]
    if labelled.empty:
        raise InputError(
            f"labeler.weights is train, but none of the {len(studies)} training studies has a "
            "row in a label table. Add the 14 conditions' labels to the cohort, or set "
            "labeler.weights to chexbert."
        )
    classes, device = labelled[list(CONDITIONS)].to_numpy(), pick_device(params.compute.device)
    sections = labelled["labelled_section"]
    network, tokenizer = train_labeler(
        sections.where(sections != "", labelled["report"]).tolist(),
        classes,
        LabelerTraining(
            params.labeler.pretrained,
            params.labeler.epochs,
            params.seed,
            params.labeler.learning_rate,
            TRAINING_VERSION,
        ),
        device,
        pick_dtype(device, params.compute.precision),
        Path("data/.store/labeler"),
    )
    save_trained(network, tokenizer, unlearned_conditions(classes), OUT)
