"""Index and fingerprint a generated cohort with as many files as MIMIC-CXR.

    python benchmarks/cohort_scale.py FOLDER [--scale 1] [--unpacked] [--ingest]

FOLDER is filled on the first call, mostly with hard links to a few tiny files. The first
fingerprint therefore shows the cost per file, and not that of reading real images from disk.
"""

import argparse
import itertools
import resource
import tempfile
import time
import zipfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from calibrant.cohorts.demo import phantom, wording
from calibrant.cohorts.demo.population import Population, visits
from calibrant.cohorts.ingest import ingest
from calibrant.cohorts.read import fingerprint_cohort, index_cohort
from calibrant.conditions import CONDITIONS
from calibrant.io.tables.write import write_table

PATIENTS, STUDIES, IMAGES = 65_379, 227_835, 377_110
ORIGINALS = 100


def generate(folder, scale):
    rng = np.random.default_rng(0)
    count = int(STUDIES * scale)
    patients = 10_000_000 + rng.integers(int(PATIENTS * scale), size=count) * 150
    studies = pd.DataFrame({"subject_id": patients, "study_id": 50_000_000 + np.arange(count)})
    extra = rng.integers(count, size=int((IMAGES - STUDIES) * scale))
    images = pd.concat([studies.assign(view="PA"), studies.iloc[extra].assign(view="LATERAL")])
    images["dicom_id"] = [rng.bytes(20).hex("-", 4) for _ in range(len(images))]

    texts = write_originals(folder / "originals")
    (folder / "zipped").mkdir()
    with zipfile.ZipFile(folder / "zipped/mimic-cxr-reports.zip", "w", zipfile.ZIP_DEFLATED) as out:
        for at, name in enumerate(study_names(studies)):
            out.writestr(f"{name}.txt", texts[at % ORIGINALS].replace("Study", f"Study {at}"))
            link(folder / f"unpacked/{name}.txt", folder / f"originals/{at % ORIGINALS}.txt")
    for at, (name, image) in enumerate(zip(study_names(images), images["dicom_id"], strict=True)):
        link(folder / f"jpg/{name}/{image}.jpg", folder / f"originals/{at % ORIGINALS}.jpg")

    images["StudyDate"] = 21000101 + 10_000 * rng.integers(99, size=len(images))
    metadata = images.rename(columns={"view": "ViewPosition"})
    write_table(metadata, folder / "jpg/mimic-cxr-2.0.0-metadata.csv.gz")
    labels = {name: rng.choice(["", "1.0", "0.0", "-1.0"], count) for name in sorted(CONDITIONS)}
    write_table(studies.assign(**labels), folder / "jpg/mimic-cxr-2.0.0-chexpert.csv.gz")


def write_originals(folder):
    """Images, and reports of about 700 characters, which is the length of real ones."""
    folder.mkdir(parents=True)
    texts = []
    for at, visit in enumerate(itertools.islice(visits(Population(ORIGINALS)), ORIGINALS)):
        findings = " ".join(wording.compose(visit)[0] for _ in range(10))
        texts.append(wording.report_file(f"Study. {findings}", "No change.", visit))
        (folder / f"{at}.txt").write_text(texts[-1])
        phantom.frontal(visit, phantom.Scanner()).save(folder / f"{at}.jpg")
    return texts


def study_names(table):
    for patient, study in zip(table["subject_id"], table["study_id"], strict=True):
        yield f"files/p{patient // 10**6}/p{patient}/s{study}"


def link(path, original):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.hardlink_to(original)


def count_studies(paths):
    return f"{len(index_cohort(paths).studies):,} studies"


def ingest_at_224(paths, memo):
    with tempfile.TemporaryDirectory(dir=memo.parent) as folder:
        cohort = index_cohort(paths)
        cohort.studies["patient_id"] = "1"  # The images repeat, which only one patient's may.
        cohort = ingest(cohort, Path(folder, "out"), 224, Path(folder, "store"), memo)
    return f"{len(cohort.studies):,} images"


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return result, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def measure(what, function, *arguments):
    """Run in a process of its own, so that the peak memory is this call's."""
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        result, seconds, kilobytes = pool.submit(timed, function, *arguments).result()
    print(f"{what:<34}{seconds:6.1f} s{kilobytes / 1e6:6.2f} GB  {result}", flush=True)
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--scale", type=float, default=1, help="size, as a share of MIMIC-CXR's")
    parser.add_argument("--unpacked", action="store_true", help="reports as files, not as a zip")
    parser.add_argument("--ingest", action="store_true", help="also write the small images")
    args = parser.parse_args()
    if not (args.folder / "jpg").exists():
        with ProcessPoolExecutor(1) as pool:
            pool.submit(generate, args.folder, args.scale).result()
    paths = [args.folder / "jpg", args.folder / ("unpacked" if args.unpacked else "zipped")]
    memo = args.folder / "memo.parquet"
    memo.unlink(missing_ok=True)

    measure("index", count_studies, paths)
    if args.ingest:
        measure("index and ingest", ingest_at_224, paths, memo)
        memo.unlink()
    first = measure("fingerprint, first", fingerprint_cohort, paths, memo)
    assert measure("fingerprint, nothing changed", fingerprint_cohort, paths, memo) == first
    image = next(paths[0].rglob("*.jpg"))
    content = image.read_bytes()
    image.unlink()
    image.write_bytes(content[:-3] + bytes([content[-3] ^ 1]) + content[-2:])
    assert measure("fingerprint, one bit changed", fingerprint_cohort, paths, memo) != first


if __name__ == "__main__":
    main()
