"""How long `calibrant triage` takes for one generated study, as a whole command.

python benchmarks/triage_command.py WORKSPACE FOLDER [--beside CHECKOUT] [--repeats 5]

WORKSPACE has a live release that every checkout can read. Each works on a copy of it under FOLDER.
They take turns, after a first study that is not timed, and the table gives the medians.
"""

import argparse
import shutil
import uuid
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image
from waiting import Checkout

from calibrant.cohorts.store import open_images
from calibrant.io.artifacts import read_parquet


def write_inbox(folder: Path, pixels: np.ndarray) -> Path:
    """A held-out film with new noise, as a new patient's."""
    noisy = pixels + np.random.default_rng().normal(0, 1, pixels.shape)
    folder.mkdir(parents=True)
    Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(folder / "film.png")
    row = f"{uuid.uuid4()},{uuid.uuid4()},film.png,PA"
    (folder / "manifest.csv").write_text(f"study_id,patient_id,image,view\n{row}\n")
    for file in folder.iterdir():
        shutil.copystat(__file__, file)  # Triage waits for files that have just been written.
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("folder", type=lambda path: Path(path).resolve())
    parser.add_argument("--beside", type=lambda path: Path(path).resolve())
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()

    sources = {"this": Path(__file__).resolve().parents[1], "beside": args.beside}
    checkouts = [Checkout(source, args.folder / name) for name, source in sources.items() if source]
    for checkout in checkouts:
        if not checkout.folder.exists():
            shutil.copytree(args.workspace, checkout.folder / "live", symlinks=True)
    studies = read_parquet(args.workspace / "data/holdout/rest.parquet", ["study_id"])["study_id"]
    times: list[list[tuple[float, float]]] = [[] for _ in checkouts]
    with open_images(args.workspace / "data/ingest", studies[: args.repeats + 1]) as images:
        for pixels in images:
            inbox = write_inbox(args.folder / f"inbox-{uuid.uuid4()}", pixels)
            for checkout, taken in zip(checkouts, times, strict=True):
                wall, cpu, said = checkout.call("live", "triage", inbox)
                if ": 1 new stud" not in said:
                    raise SystemExit(said)
                taken.append((wall, cpu))
    for checkout, taken in zip(checkouts, times, strict=True):
        wall, cpu = map(median, zip(*taken[1:], strict=True))
        print(f"{checkout.folder.name:<8}{wall:6.2f} s, and {cpu:.2f} s of CPU time")


if __name__ == "__main__":
    main()
