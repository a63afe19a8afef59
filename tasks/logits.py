"""One run's logits: read from its file, or computed from its images."""

import shutil
from pathlib import Path

from calibrant.classification.examples import read_examples
from calibrant.classification.logit_files import read_labelled
from calibrant.classification.npz import LOGITS, SHIFTED, write_sample
from calibrant.errors import InputError
from calibrant.io.artifacts import write_json
from calibrant.tasks.classifier import FOLDER, WEIGHTS, starting_classifier
from calibrant.tasks.settings import Params


def run(params: Params, name: str) -> None:
    entry, out = params.sets.runs[name], Path("data/logits", name)
    left_out = {}
    if entry.has_logits:
        if Path(entry.data).is_dir():
            raise InputError(f"sets.runs.{name}.data is a folder, so the run needs a model.")
        sample = read_labelled(Path(entry.data), classes=entry.classes)
        write_sample(sample, out / LOGITS)
        if entry.shifted:
            write_sample(read_labelled(Path(entry.shifted), like=sample), out / SHIFTED)
    else:
        left_out = _from_images(params, name, out)
    write_json({"left_out": left_out}, out / "images.json")


def _from_images(params: Params, name: str, out: Path) -> dict[str, int]:
    entry = params.sets.runs[name]
    share = entry.train.share if entry.train else 0
    training, held_out = read_examples(Path(entry.data), share, entry.classes)
    shifted = None
    if entry.shifted:
        shifted = read_examples(Path(entry.shifted), 0, held_out.findings)[1].apart_from(training)
        if shifted.findings != held_out.findings:
            raise InputError(f"Only one of sets.runs.{name}'s data sets has several labels a row.")

    # Imported here, so that a file of logits doesn't wait for torch.
    from calibrant.classification.runs import classify
    from calibrant.models.classifier.sources import load_weights
    from calibrant.models.runtime import pick_device, pick_dtype

    device = pick_device(params.compute.device)
    dtype = pick_dtype(device, params.compute.precision)
    classifier = starting_classifier(entry, params.seed)
    if entry.train:
        load_weights(classifier, FOLDER / name / WEIGHTS, str(entry.model))
        out.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(FOLDER / name / WEIGHTS, out / WEIGHTS)
    sample, left_out = classify(classifier, held_out, device, dtype)
    write_sample(sample, out / LOGITS)
    if shifted is not None:
        write_sample(classify(classifier, shifted, device, dtype)[0], out / SHIFTED)
    return left_out
