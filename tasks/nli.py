"""Score entailment and contradiction between each study's samples, if a feature uses that."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path

import numpy as np
import pyarrow as pa

from calibrant.io.artifacts import parquet_writer, read_rows, write_json, write_metrics
from calibrant.tasks.networks import hardware, text_runner
from calibrant.tasks.settings import Params

SCHEMA = pa.schema({"study_id": pa.string(), "logits": pa.list_(pa.float32())})
STUDIES_PER_GROUP = 1024


def run(params: Params) -> None:
    counts = {"studies": 0, "pairs": 0, "cut_pairs": 0}
    if params.nli_model:
        counts = _compare(params, params.nli_model)
    else:
        write_json({"nli": "none: no feature uses it"}, Path("data/nli/skipped.json"))
    write_metrics(counts, Path("data/metrics/nli.json"))


def _compare(params: Params, model: str) -> Counter[str]:
    """Write each study's flattened logits (premise, hypothesis, 3), and return counts."""
    from calibrant.alignment.entailment import Comparing
    from calibrant.models.hub import locate
    from calibrant.models.nli import check_folder

    job = Comparing(locate(model).absolute(), *hardware(params))
    check_folder(job.folder)
    results = job.logits(lambda: (texts for _, texts in _studies()), text_runner(params, "nli"))
    counts = Counter(studies=0, pairs=0, cut_pairs=0)
    studies = zip(_studies(), results, strict=True)
    with parquet_writer(Path("data/nli/logits.parquet"), SCHEMA) as writer:
        while group := list(islice(studies, STUDIES_PER_GROUP)):
            rows = {study_id: logits.ravel() for (study_id, _), (logits, _) in group}
            writer.write_table(pa.table([list(rows), list(rows.values())], schema=SCHEMA))
            cut = np.concatenate([cut for _, (_, cut) in group])
            counts.update(studies=len(group), pairs=len(cut), cut_pairs=int(cut.sum()))
    return counts


def _studies() -> Iterator[tuple[str, list[str]]]:
    rows = read_rows(Path("data/generate/samples.parquet"), "study_id", "text")
    return ((study, [text for _, text in some]) for study, some in groupby(rows, itemgetter(0)))
