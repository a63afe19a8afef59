"""How a run will divide the cohort, and roughly how much disk it will take."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from calibrant.models import hub
from calibrant.tasks.settings import Params

LEAST_DISK = 20e6  # bytes, for a run whose stages are all small
_BASE_MODEL = 340e6  # bytes of a base model's layers, taken for one not yet downloaded
_STATES = 6e5  # bytes of one image's states, from ViT-base in float32
_SAMPLE = 400  # bytes


@dataclass(frozen=True)
class CohortSize:
    training: int
    rest: int
    training_patients: int
    labelled_training: int
    has_images: bool
    rest_patients: list[str]  # each held-out study's; empty for a demo that isn't generated yet
    has_references: bool = True


def measure_cohort(params: Params, due: set[str]) -> CohortSize | None:
    """None if the cohort is neither on this machine nor ingested here."""
    from calibrant.cohorts.holdout import hold_out, read_patients
    from calibrant.cohorts.patients import patient_keys
    from calibrant.cohorts.read import index_cohort
    from calibrant.io.artifacts import read_parquet

    ingested, settings = Path("data/ingest/studies.parquet"), params.holdout
    if "ingest" not in due and ingested.exists():
        studies = read_parquet(ingested)
        has_images = any(ingested.parent.glob("images/*"))
    elif params.ingest.is_demo:
        total = 1.4 * params.demo.patients
        training = round(total * settings.training_share)
        return CohortSize(training, round(total) - training, training, training, True, [])
    elif all(path.exists() for path in params.ingest.paths):
        studies = index_cohort(
            params.ingest.paths, params.ingest.task, params.prompt_columns
        ).studies
        has_images = studies["image"].notna().any()
    else:
        return None
    if settings.trained_patients and not Path(settings.trained_patients).expanduser().exists():
        return None
    trained = read_patients(settings.trained_patients) if settings.trained_patients else ()
    sides = hold_out(
        studies, settings.training_share, settings.max_studies, settings.cutoff, trained
    )
    return CohortSize(
        training=len(sides.training),
        rest=len(sides.rest),
        training_patients=sides.training["patient_id"].nunique(),
        labelled_training=int(sides.training["labelled"].sum()),
        has_images=bool(has_images),
        rest_patients=patient_keys(sides.rest["patient_id"]).tolist(),
        has_references=bool((sides.rest["report"] != "").all()),
    )


def disk_needed(params: Params, size: CohortSize, due: set[str]) -> float:
    """Bytes. An output is held in the workspace and in the cache, and often in the resume store."""
    image = params.ingest.image_size**2 / 2 * size.has_images
    samples = params.generate.n_samples
    needs = {
        "ingest": 3 * image * (size.training + size.rest),
        "holdout": 2 * image * size.training,
        "generate": 3 * size.rest * samples * _SAMPLE,
        "nli": 3 * size.rest * samples**2 * 30 * bool(params.nli_model),
    }
    if "finetune" in due and not params.outside_generator:
        generator = _model_bytes(params.finetune.encoder) + 2 * _model_bytes(
            params.finetune.decoder
        )
        # With the optimiser's checkpoints, and a frozen encoder's states.
        needs["finetune"] = 6 * generator + _STATES * size.training * params.finetune.freeze_encoder
    return LEAST_DISK + sum(needs.get(stage, 0) for stage in due)


def _model_bytes(model: Any) -> float:
    """Of a model given by its architecture, or by its folder or name."""
    if not isinstance(model, str):
        return 4 * 12 * model.layers * model.width**2
    folder = hub.find_local(model)
    weights = folder.glob("*.safetensors") if folder else ()
    return sum(file.stat().st_size for file in weights) or _BASE_MODEL
