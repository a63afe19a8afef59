"""Shrink generated JPEGs of MIMIC-CXR's size to 224 pixels, beside torchvision's transforms.

python benchmarks/image_decoding.py [--images 100]
"""

import argparse
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image
from torchvision import transforms

from calibrant.cohorts.demo import phantom
from calibrant.cohorts.demo.population import Population, visits
from calibrant.cohorts.ingest import ingest
from calibrant.cohorts.read import index_cohort

SIZE, SIDE = (2544, 3056), 224


def write_cohort(folder, count):
    small = phantom.frontal(next(visits(Population(1))), phantom.Scanner())
    grain = np.random.default_rng(0).normal(0, 2, SIZE[::-1])
    large = np.asarray(small.resize(SIZE, Image.Resampling.BICUBIC)) + grain
    Image.fromarray(large.clip(0, 255).astype(np.uint8)).save(folder / "large.jpg", quality=95)
    content = (folder / "large.jpg").read_bytes()
    for number in range(count):
        # Bytes after the picture's end make each file distinct, so that none is skipped.
        (folder / f"{number}.jpg").write_bytes(content + str(number).encode())
    # One patient, since a picture that two patients share is left out.
    rows = "".join(f"{number}.jpg,1,Clear.\n" for number in range(count))
    (folder / "manifest.csv").write_text("image,patient,report\n" + rows)
    print(f"{count} images of {len(content) / 1e6:.1f} MB, {os.cpu_count()} cores")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=100)
    count = parser.parse_args().images
    shrink = transforms.Compose([transforms.Resize(SIDE), transforms.CenterCrop(SIDE)])
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(os.cpu_count()) as pool:
        folder = Path(name)
        write_cohort(folder, count)
        cohort = index_cohort([folder / "manifest.csv"])
        paths = cohort.studies["image"]

        def stage():
            ingest(cohort, folder / "out", SIDE, folder / "store", folder / "memo")

        runs = {
            "Pillow and torchvision, on all cores": lambda: list(
                pool.map(lambda path: shrink(Image.open(path)), paths)
            ),
            "ingest, with hashing and writing": stage,
            "ingest again": stage,
        }
        for what, run in runs.items():
            start = time.perf_counter()
            run()
            print(f"{what:<40}{count / (time.perf_counter() - start):7.0f} images/s")


if __name__ == "__main__":
    main()
