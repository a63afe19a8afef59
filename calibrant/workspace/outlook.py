"""How large a run will be, and roughly how much time and disk it will take."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from calibrant.tasks.settings import Params

_TOKENS_PER_WORD = 1.4
_BASE_SIZE = 85e6  # weights in the layers of a base model, taken for one not yet downloaded
_STATE_BYTES = 6e5  # of one image, from ViT-base in float32
_START_SECONDS = 6.0  # DVC, Python and imports
# The share of the machine's matrix-multiply rate that a stage reaches with full-size models.
_EFFICIENCY = {
    "finetune": 0.5,
    "labeler": 0.4,
    "generate": 0.5,
    "embed": 0.5,
    "label": 0.6,
    "nli": 0.5,
}
_SMALL_MODEL_RATE = 60e9  # FLOP/s on two cores, where overhead outweighs arithmetic
_SECONDS_PER_STUDY = {"demo": 0.003, "ingest": 0.01, "features": 0.002, "study": 0.01}


@dataclass(frozen=True)
class Outlook:
    training: int
    rest: int
    training_patients: int
    labelled_training: int
    has_images: bool
    tokens: float  # in a report, on average
    rest_patients: list[str]  # each held-out study's; empty for a demo that isn't generated yet


def look_ahead(params: Params, due: set[str]) -> Outlook | None:
    """None if the cohort is neither on this machine nor ingested here."""
    from calibrant.cohorts.holdout import hold_out, read_patients
    from calibrant.cohorts.patients import patient_keys
    from calibrant.cohorts.read import read_cohort
    from calibrant.io.artifacts import read_parquet

    ingested, settings = Path("data/ingest/studies.parquet"), params.holdout
    if "ingest" not in due and ingested.exists():
        studies = read_parquet(ingested)
        has_images = any(ingested.parent.glob("images/*"))
    elif params.ingest.is_demo:
        total = 1.4 * params.demo.patients
        training = round(total * settings.training_share)
        return Outlook(training, round(total) - training, training, training, True, 30, [])
    elif all(path.exists() for path in params.ingest.paths):
        studies = read_cohort(*params.ingest.paths)
        has_images = studies["image"].notna().any()
    else:
        return None
    if settings.trained_patients and not Path(settings.trained_patients).exists():
        return None
    trained = read_patients(settings.trained_patients) if settings.trained_patients else ()
    sides = hold_out(
        studies, settings.training_share, settings.max_studies, settings.cutoff, trained
    )
    return Outlook(
        training=len(sides.training),
        rest=len(sides.rest),
        training_patients=sides.training["patient_id"].nunique(),
        labelled_training=int(sides.training["labelled"].sum()),
        has_images=bool(has_images),
        tokens=_TOKENS_PER_WORD * (studies["report"].head(1000).str.count(r"\s+").mean() + 1),
        rest_patients=patient_keys(sides.rest["patient_id"]).tolist(),
    )


def disk_needed(params: Params, outlook: Outlook | None, due: set[str]) -> float:
    """Bytes. An output is held in the workspace and in the cache, and often in the resume store."""
    needed = 20e6
    if outlook:
        image = params.ingest.image_size**2 / 2 * outlook.has_images
        samples = params.generate.n_samples
        generator = 4 * (_size(params.finetune.encoder) + 2 * _size(params.finetune.decoder))
        states = _STATE_BYTES * params.finetune.freeze_encoder
        sizes = {
            "ingest": 3 * image * (outlook.training + outlook.rest),
            "holdout": 2 * image * outlook.training,
            # With the optimiser's checkpoints, and a frozen encoder's states.
            "finetune": (6 * generator + states * outlook.training) * fine_tunes(params),
            "generate": 3 * outlook.rest * samples * 4 * outlook.tokens,
            "nli": 3 * outlook.rest * samples**2 * 30 * bool(params.nli_model),
        }
        needed += sum(size for stage, size in sizes.items() if stage in due)
    return needed


def seconds(params: Params, outlook: Outlook, stage: str, matmul_rate: float) -> float:
    """From a count of arithmetic, as if the resume store were empty and no two samples alike."""
    encoder, decoder = _size(params.finetune.encoder), _size(params.finetune.decoder)
    bert, nli = _size(params.labeler.pretrained), _size(params.nli_model)
    patch = getattr(params.finetune.encoder, "patch_size", None)
    image = 2 * encoder * ((params.ingest.image_size // patch) ** 2 if patch else 196)
    text, samples = 2 * outlook.tokens, params.generate.n_samples
    passes = 3 * params.finetune.epochs * outlook.training * fine_tunes(params)
    labeler_passes = 3 * params.labeler.epochs * (params.labeler.weights == "train")
    learns = 1 / (3 * params.finetune.epochs) if params.finetune.freeze_encoder else 1
    pairs = samples * (samples - 1) * bool(params.nli_model)
    embeds = "image" in params.fit.features and not params.generate.samples
    flop, size = {
        "finetune": (passes * (image * learns + 2 * decoder * text), max(encoder, decoder)),
        "labeler": (labeler_passes * outlook.labelled_training * bert * text, bert),
        "generate": (
            outlook.rest * (image + samples * 2 * decoder * text) * (not params.generate.samples),
            max(encoder, decoder),
        ),
        "label": (outlook.rest * (samples + 1) * bert * text, bert),
        "embed": (outlook.labelled_training * image * embeds, encoder),
        "nli": (outlook.rest * pairs * nli * 2 * text, nli),
    }.get(stage, (0, 0))
    rate = matmul_rate * _EFFICIENCY.get(stage, 1) if size > 5e6 else _SMALL_MODEL_RATE
    per_study = _SECONDS_PER_STUDY.get(stage, 0) * (stage != "demo" or params.ingest.is_demo)
    return _START_SECONDS + flop / rate + per_study * (outlook.training + outlook.rest)


def fine_tunes(params: Params) -> bool:
    return not (params.generate.samples or params.finetune.generator)


def _size(model: Any) -> float:
    """Weights in the layers of a model given by its architecture, folder or name, or by None."""
    from calibrant.models.hub import find_local

    if model is None:
        return 2e5
    if not isinstance(model, str):
        return 12 * model.layers * model.width**2
    folder = find_local(model)
    if not folder or not (folder / "config.json").exists():
        return _BASE_SIZE
    config = json.loads((folder / "config.json").read_bytes())
    width = config.get("hidden_size") or config.get("n_embd") or config.get("d_model")
    layers = config.get("num_hidden_layers") or config.get("n_layer")
    return 12 * layers * width**2 if width and layers else _BASE_SIZE
