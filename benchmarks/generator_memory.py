"""Peak memory and time of the finetune and generate stages as the cohort grows.

    python benchmarks/generator_memory.py [--studies 1400 14000]

The demo's models, one epoch, and generated studies. Each stage runs in a process of its own.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import calibrant
from calibrant.cohorts.store import write_images
from calibrant.io.artifacts import write_parquet

RUN = """
import importlib, pathlib, sys
from calibrant.tasks.settings.file import load_params
params = load_params(pathlib.Path("params.yaml"))
importlib.import_module("calibrant.tasks." + sys.argv[1]).run(params)
"""


def prepare(folder, count):
    params = yaml.safe_load((Path(calibrant.__file__).parent / "templates/demo.yaml").read_text())
    params["finetune"]["epochs"] = 1
    (folder / "params.yaml").write_text(yaml.safe_dump(params))
    random, ids = np.random.default_rng(0), np.arange(count).astype(str)
    sentences = [f"Finding {number}." for number in range(40)]
    reports = [" ".join(random.choice(sentences, 4)) for _ in ids]
    studies = pd.DataFrame({"study_id": ids, "patient_id": ids, "report": reports})
    for name in ("ingest", "holdout/training"):
        pixels = params["ingest"]["image_size"] ** 2
        write_images(folder / "data" / name, ((study, random.bytes(pixels)) for study in ids))
    for name in ("rest.parquet", "training/studies.parquet"):
        write_parquet(studies, folder / "data/holdout" / name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, nargs="+", default=[1400, 14000])
    for count in parser.parse_args().studies:
        with tempfile.TemporaryDirectory() as folder:
            prepare(Path(folder), count)
            for stage in ("finetune", "generate"):
                process = subprocess.Popen([sys.executable, "-c", RUN, stage], cwd=folder)
                _, failed, usage = os.wait4(process.pid, 0)
                if failed:
                    sys.exit(f"{stage} failed")
                megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
                seconds = usage.ru_utime + usage.ru_stime
                print(f"{stage}, {count} studies: {megabytes:.0f} MB, {seconds:.0f} CPU seconds")


if __name__ == "__main__":
    main()
