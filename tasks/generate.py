"""Draw samples for each held-out study from its input alone, or take the team's own."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa

from calibrant import kinds
from calibrant.cohorts.store import open_images
from calibrant.generators import Draw, Drawing, Input
from calibrant.generators.table import import_samples, refuse_copied_references
from calibrant.io.artifacts import parquet_writer, read_parquet, write_metrics
from calibrant.models.hub import locate
from calibrant.models.sampling.settings import Sampling
from calibrant.tasks.networks import hardware, study_runner
from calibrant.tasks.settings import Params

REST = Path("data/holdout/rest.parquet")
FOLDER = Path("data/generate")
SAMPLES = pa.schema(
    {
        "study_id": pa.string(),
        "sample": pa.int32(),
        "text": pa.string(),
        "log_likelihood": pa.float64(),
        "n_tokens": pa.int32(),
        "finished": pa.bool_(),
    }
)
STUDIES_PER_GROUP = 1024


def run(params: Params) -> None:
    study_ids = read_parquet(REST, ["study_id"])["study_id"].tolist()
    metrics: Mapping[str, int | str]
    if params.generate.samples:
        metrics = import_samples(params.generate.samples, study_ids, FOLDER)
        refuse_copied_references(
            read_parquet(FOLDER / "samples.parquet", ["study_id", "sample", "text"]),
            read_parquet(REST, ["study_id", "report"]),
        )
    else:
        job = drawing(params, Sampling(**params.sampling))
        with open_images(Path("data/ingest"), study_ids) as images:
            draws = job.draws(lambda: map(Input, images), study_runner(params, "generate"))
            metrics = {
                **write_draws(zip(study_ids, draws, strict=True)),
                "precision": job.precision,
            }
    write_metrics(metrics, Path("data/metrics/generate.json"))


def drawing(params: Params, sampling: Sampling) -> Drawing:
    spec = params.generator_spec
    if weights := spec.get("weights"):  # As a folder, since Ray's workers don't know the pins.
        spec = spec | {"weights": str(locate(weights).absolute())}
    generator = kinds.build("calibrant.generators", spec)
    return Drawing(generator, sampling, *hardware(params))


def write_draws(draws: Iterable[tuple[str, Draw]]) -> Counter[str]:
    """Write samples.parquet and any embeddings.parquet in flat memory, and return counts."""
    counts, pairs, embeddings = Counter[str](), iter(draws), None
    with ExitStack() as stack:
        writer = stack.enter_context(parquet_writer(FOLDER / "samples.parquet", SAMPLES))
        while group := dict(islice(pairs, STUDIES_PER_GROUP)):
            rows = chain.from_iterable(map(_rows, group, group.values()))
            columns = dict(zip(SAMPLES.names, zip(*rows, strict=True), strict=True))
            writer.write_table(pa.table(columns, schema=SAMPLES))
            if (vectors := vector_table(group)).num_columns > 1:
                embeddings = embeddings or stack.enter_context(
                    parquet_writer(FOLDER / "embeddings.parquet", vectors.schema)
                )
                embeddings.write_table(vectors)
            counts.update(
                studies=len(group),
                samples=len(columns["text"]),
                tokens=sum(columns["n_tokens"]),
                unfinished_samples=columns["finished"].count(False),
                empty_samples=sum(not text.strip() for text in columns["text"]),
            )
    return counts


def vector_table(draws: Mapping[str, Draw]) -> pa.Table:
    names = next(iter(draws.values())).vectors
    columns = {name: [draw.vectors[name] for draw in draws.values()] for name in names}
    schema = pa.schema({"study_id": pa.string(), **dict.fromkeys(names, pa.list_(pa.float32()))})
    return pa.table({"study_id": list(draws), **columns}, schema=schema)


def _rows(study_id: str, draw: Draw) -> list[tuple[object, ...]]:
    samples = zip(draw.texts, draw.log_likelihoods, draw.n_tokens, draw.finished, strict=True)
    return [(study_id, number, *sample) for number, sample in enumerate(samples)]
