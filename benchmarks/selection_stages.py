"""Time and memory of the selection stages, at full width and any number of studies.

    python benchmarks/selection_stages.py OPENI_LABELS_CSV --studies 200000

Each study has 10 real reports drawn at random as its samples; all the rest is generated.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from calibrant.conditions import CONDITIONS
from calibrant.io.artifacts import parquet_writer, write_metrics, write_parquet

SAMPLES, WIDTH, BLOCK = 10, 768, 1000


def block(start, reports, rng):
    ids, rows = np.arange(start, start + BLOCK), BLOCK * SAMPLES
    study = {"study_id": ids.astype(str)}
    sample = {"study_id": ids.repeat(SAMPLES).astype(str), "sample": np.arange(rows) % SAMPLES}
    chances = rng.beta(0.1, 1, (len(CONDITIONS), BLOCK))

    def labels(repeats):
        drawn = rng.binomial(1, chances.repeat(repeats, axis=1)).astype(np.int8)
        return dict(zip(CONDITIONS, drawn, strict=True))

    def lists(width):
        values = rng.standard_normal(BLOCK * width, np.float32)
        return pa.ListArray.from_arrays(np.arange(BLOCK + 1) * width, values)

    drawn = {"text": rng.choice(reports, rows), "log_likelihood": -50 * rng.random(rows)}
    drawn |= {"n_tokens": np.full(rows, 40), "finished": np.ones(rows, bool)}
    rest = {"patient_id": (ids // 3).astype(str), "report": rng.choice(reports, BLOCK)}
    return {
        "holdout/rest": study | rest,
        "generate/samples": sample | drawn,
        "generate/embeddings": study | {"embedding": lists(WIDTH)},
        "nli/logits": study | {"logits": lists(3 * SAMPLES**2)},
        "label/samples": sample | labels(SAMPLES),
        "label/references": study | labels(1),
    }


def write_inputs(data, studies, reports):
    rng, writers = np.random.default_rng(0), {}
    with ExitStack() as stack:
        for start in range(0, studies, BLOCK):
            for name, columns in block(start, reports, rng).items():
                table = pa.table(columns)
                if name not in writers:
                    writer = parquet_writer(data / f"{name}.parquet", table.schema)
                    writers[name] = stack.enter_context(writer)
                writers[name].write_table(table)
    write_parquet(pd.DataFrame({"report": reports}), data / "holdout/training/studies.parquet")
    write_metrics({}, data / "metrics/label.json")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", help="a table with a `findings` column")
    parser.add_argument("--studies", type=int, default=20_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file in ("params.yaml", "dvc.yaml"):
            (folder / file).write_bytes((Path(__file__).parents[1] / file).read_bytes())
        write_inputs(folder / "data", args.studies, pd.read_csv(args.labels)["findings"].to_numpy())
        for stage in ("features", "judge", "split", "fit", "select", "study", "report"):
            process = subprocess.Popen([sys.executable, "-m", "calibrant.tasks", stage], cwd=folder)
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                sys.exit(f"{stage} failed")
            seconds = usage.ru_utime + usage.ru_stime
            print(f"{stage}: {seconds:.1f} s of CPU, {usage.ru_maxrss / 1024:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
