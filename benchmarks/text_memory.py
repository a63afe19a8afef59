"""Peak memory and time of labelling and NLI as the cohort grows, on generated texts.

Tiny models with random weights leave the stages' own costs in view. No two texts are equal.
"""

import argparse
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from transformers import DebertaV2Config, DebertaV2ForSequenceClassification

from calibrant.conditions import CONDITIONS
from calibrant.io.artifacts import write_parquet
from calibrant.models.labeler.folder import save_trained
from calibrant.models.labeler.start import small_start
from calibrant.models.nli import CLASSES
from calibrant.tasks import label, nli

WORDS = [f"word{number}" for number in range(200)]


def prepare(folder: Path, studies: int, samples: int) -> None:
    network, tokenizer = small_start(WORDS * 2)
    save_trained(network, tokenizer, [], folder / "data/labeler")
    size = {"hidden_size": 32, "pooler_hidden_size": 32, "intermediate_size": 32}
    config = DebertaV2Config(
        vocab_size=len(tokenizer),
        num_hidden_layers=1,
        num_attention_heads=1,
        relative_attention=True,
        pos_att_type=["c2p", "p2c"],
        id2label=dict(enumerate(CLASSES)),
        **size,
    )
    DebertaV2ForSequenceClassification(config).save_pretrained(folder / "nli")
    tokenizer.save_pretrained(folder / "nli")

    random, ids = np.random.default_rng(0), np.arange(studies).astype(str)
    words, lengths = np.array(WORDS), random.integers(8, 30, studies * (samples + 1))
    texts = [" ".join(random.choice(words, length)) for length in lengths]
    rest = pd.DataFrame({"study_id": ids, "report": texts[:studies], "labelled": True})
    write_parquet(rest.assign(**dict.fromkeys(CONDITIONS, np.int8(0))), folder / label.REST)
    rows = {"study_id": ids.repeat(samples), "sample": np.tile(range(samples), studies)}
    write_parquet(pd.DataFrame({**rows, "text": texts[studies:]}), folder / label.SAMPLES)
    # With verdicts, the stage doesn't check the labeler, whose random weights would fail.
    write_parquet(
        rest[["study_id"]].assign(aligned=True), folder / "data/generate/verdicts.parquet"
    )


def measure(stage: str, folder: Path) -> str:
    os.chdir(folder)
    params = SimpleNamespace(
        compute=SimpleNamespace(device="cpu", precision="auto", ray=None),
        labeler=SimpleNamespace(checkpoint=None, references="auto"),
        nli_model="nli",
        answers=False,
    )
    store, seconds = Path("data/.store", stage), []
    for _ in range(2):
        start = time.process_time()
        {"label": label, "nli": nli}[stage].run(params)
        seconds.append(time.process_time() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    stored = sum(path.stat().st_size for path in store.iterdir())
    return (
        f"{peak / 1e6:.0f} MB at most, {seconds[0]:.1f} CPU seconds, {seconds[1]:.1f} when all "
        f"is stored, a store of {stored / 1e6:.1f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, nargs="+", default=[1400, 14000])
    parser.add_argument("--samples", type=int, default=4)
    args = parser.parse_args()
    for studies in args.studies:
        # A fresh process for each step, so that no peak is another's.
        pool = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
        with tempfile.TemporaryDirectory() as name, pool:
            pool.submit(prepare, Path(name), studies, args.samples).result()
            for stage in ("label", "nli"):
                result = pool.submit(measure, stage, Path(name)).result()
                print(f"{stage}, {studies} studies: {result}", flush=True)


if __name__ == "__main__":
    main()
