"""Score entailment and contradiction between each study's samples, if a feature uses that."""

from pathlib import Path

from calibrant.io.artifacts import write_json, write_metrics
from calibrant.tasks.settings import Params


def run(params: Params) -> None:
    counts = {"studies": 0, "pairs": 0, "cut_pairs": 0}
    if params.nli_model:
        counts = _compare(params, params.nli_model)
    else:
        write_json({"nli": "none: no feature uses it"}, Path("data/nli/skipped.json"))
    write_metrics(counts, Path("data/metrics/nli.json"))


def _compare(params: Params, model: str) -> dict[str, int]:
    from calibrant.models.hub import locate
    from calibrant.shards.entailment import compare_samples
    from calibrant.shards.text_jobs import Hardware

    return compare_samples(
        Path("data/generate/samples.parquet"),
        locate(model),
        Hardware.pick(params.compute.device, params.compute.precision, params.compute.ray),
        store=Path("data/.store/nli"),
        out=Path("data/nli/logits.parquet"),
    )
