"""Draw samples for each held-out study from its input alone, or take the team's own."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from calibrant import kinds
from calibrant.alignment.embedding import Embedding
from calibrant.cohorts.store import has_images, open_images
from calibrant.errors import InputError
from calibrant.generators import Draw, Drawing, Input, Served
from calibrant.generators.table import import_samples, refuse_copied_references
from calibrant.io.artifacts import parquet_writer, read_parquet, write_metrics
from calibrant.models.hub import locate
from calibrant.models.sampling.settings import Sampling
from calibrant.prompts import FIELD
from calibrant.tasks.networks import STORE, hardware, study_runner
from calibrant.tasks.settings import Params

Vectors = dict[str, np.ndarray]

INGESTED, REST = Path("data/ingest"), Path("data/holdout/rest.parquet")
FOLDER = Path("data/generate")
EMBEDDINGS = FOLDER / "embeddings.parquet"
SIGNATURE = FOLDER / "signature.json"  # of a model that runs elsewhere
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
        if params.ingest.task == "reports":  # A right answer often is its reference.
            refuse_copied_references(
                read_parquet(FOLDER / "samples.parquet", ["study_id", "sample", "text"]),
                read_parquet(REST, ["study_id", "report"]),
            )
    else:
        job = drawing(params, Sampling(**params.sampling))
        with open_inputs(params, job, REST, INGESTED, study_ids) as inputs:
            if isinstance(job.generator, Served):
                draws = _some_text(
                    job.generator.resume(job.sampling, inputs, STORE / "generate", SIGNATURE)
                )
            else:
                draws = job.draws(inputs, study_runner(params, "generate"))
            metrics = {
                **write_draws(zip(study_ids, draws, strict=True)),
                "precision": job.precision,
            }
    if params.image_encoder and has_images(INGESTED):
        sampled = read_parquet(FOLDER / "samples.parquet", ["study_id"])["study_id"]
        write_vectors(encode(params, INGESTED, sampled.unique().tolist()), EMBEDDINGS)
        metrics = {**metrics, "precision": hardware(params)[1]}
    write_metrics(metrics, Path("data/metrics/generate.json"))


@contextmanager
def open_inputs(
    params: Params, job: Drawing, table: Path, folder: Path, study_ids: list[str]
) -> Iterator[Callable[[], Iterator[Input]]]:
    """What the generator may see of these studies: their images, and its prompt's columns."""
    columns = {FIELD + name: name for name in params.prompt_columns}
    cells = read_parquet(table, ["study_id", *columns]).set_index("study_id").loc[study_ids]
    rows = [dict(zip(columns.values(), row, strict=True)) for row in cells.to_numpy(object)]
    if job.generator.takes != "images":
        yield lambda: (Input(fields=row) for row in rows)
        return
    with open_images(folder, study_ids) as images:
        yield lambda: (Input(image, fields=row) for image, row in zip(images, rows, strict=True))


def encode(params: Params, folder: Path, study_ids: list[str]) -> Iterator[tuple[str, Vectors]]:
    """These studies' images, through `embed.encoder`."""
    weights = locate(str(params.image_encoder)).absolute()
    job = Embedding(weights, params.ingest.image_size, *hardware(params))
    with open_images(folder, study_ids) as images:
        vectors = job.vectors(lambda: images, study_runner(params, f"encode-{folder.name}"))
        yield from zip(study_ids, vectors, strict=True)


def write_vectors(vectors: Iterable[tuple[str, Vectors]], path: Path) -> None:
    pairs, writer = iter(vectors), None
    with ExitStack() as stack:
        while group := dict(islice(pairs, STUDIES_PER_GROUP)):
            table = vector_table(group)
            writer = writer or stack.enter_context(parquet_writer(path, table.schema))
            writer.write_table(table)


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
            vectors = vector_table({study: draw.vectors for study, draw in group.items()})
            if vectors.num_columns > 1:
                embeddings = embeddings or stack.enter_context(
                    parquet_writer(EMBEDDINGS, vectors.schema)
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


def vector_table(studies: Mapping[str, Vectors]) -> pa.Table:
    names = next(iter(studies.values()))
    columns = {name: [vectors[name] for vectors in studies.values()] for name in names}
    schema = pa.schema({"study_id": pa.string(), **dict.fromkeys(names, pa.list_(pa.float32()))})
    return pa.table({"study_id": list(studies), **columns}, schema=schema)


def _some_text(draws: Iterable[Draw]) -> Iterator[Draw]:
    """A server may refuse a study, but not a whole cohort."""
    studies = answered = 0
    for draw in draws:
        studies, answered = studies + 1, answered + any(draw.texts)
        yield draw
    if studies and not answered:
        raise InputError(
            f"The endpoint gave no text for any of the {studies:,} studies. They may be too long "
            "for it or filtered, or a model that reasons may need more generate.max_tokens."
        )


def _rows(study_id: str, draw: Draw) -> list[tuple[object, ...]]:
    samples = zip(draw.texts, draw.log_likelihoods, draw.n_tokens, draw.finished, strict=True)
    return [(study_id, number, *sample) for number, sample in enumerate(samples)]
