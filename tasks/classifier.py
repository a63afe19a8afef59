"""Train one run's classifier, if the run asks for that."""

from pathlib import Path
from typing import TYPE_CHECKING

from calibrant.classification.examples import read_examples
from calibrant.io.artifacts import write_json
from calibrant.tasks.settings import Params
from calibrant.tasks.settings.sets import RunSettings

if TYPE_CHECKING:
    from calibrant.models.classifier.network import Classifier

FOLDER, WEIGHTS = Path("data/classifier"), "classifier.safetensors"
TRAINING_VERSION = 1  # Raise it when training gives other weights: only that retrains.


def run(params: Params, name: str) -> None:
    entry = params.sets.runs[name]
    if entry.has_logits or not entry.train:
        write_json({"classifier": "none: this run trains nothing"}, FOLDER / name / "skipped.json")
        return
    training, held_out = read_examples(Path(entry.data), entry.train.share, entry.classes)

    # Imported here, so that a run that trains nothing doesn't wait for torch.
    from calibrant.classification.runs import fit_classifier
    from calibrant.models.classifier.training import Schedule
    from calibrant.models.runtime import pick_device, pick_dtype

    device = pick_device(params.compute.device)
    dtype = pick_dtype(device, params.compute.precision)
    settings = entry.train.model_dump(exclude={"share"})
    schedule = Schedule(**settings, seed=params.seed, version=TRAINING_VERSION)
    classifier = starting_classifier(entry, params.seed)
    store = Path("data/.store/classifier", name)
    classifier = fit_classifier(classifier, training, held_out, schedule, device, dtype, store)
    classifier.save(FOLDER / name / WEIGHTS)


def starting_classifier(entry: RunSettings, seed: int) -> "Classifier":
    """The run's model, before any training here."""
    from calibrant.models.classifier.network import Resize
    from calibrant.models.classifier.sources import load_classifier

    resize = Resize(**entry.resize.model_dump()) if entry.resize else None
    return load_classifier(str(entry.model), entry.weights, resize, seed)
