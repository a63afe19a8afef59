"""How long a reader waits: from a key to the painted result, in Chromium.

python benchmarks/review_page.py OPEN_I

The sample has 2,000 studies, whose drafts and nine other samples are other studies' reports. The
large film is generated, by enlarging one image. The clock is the browser's, and the median counts.
"""

import argparse
import shutil
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pydicom
import uvicorn
from PIL import Image
from playwright.sync_api import Page, sync_playwright

from calibrant import read_cohort
from calibrant.live import verdicts
from calibrant.live.verdicts import AUDIT, CALIBRATION
from calibrant.review import Case
from calibrant.review.desk import Desk
from calibrant.review.guard import Guard
from calibrant.review.server import create_app
from calibrant.review.serving import listen

PRESS = """async (key) => {
  const start = performance.now(), desk = document.getElementById("desk");
  desk.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  while (desk.ariaBusy === "true") await new Promise((done) => setTimeout(done));
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  return performance.now() - start;
}"""


@dataclass
class Sample:
    job: str
    cases: dict[str, Case]

    def waiting(self, rows: pd.DataFrame) -> list[str]:
        done = set(verdicts.outcomes(rows, self.job).query("answered")["study_id"])
        return [study for study in self.cases if study not in done]

    def find(self, text: str) -> list[str]:
        return []

    def case(self, study_id: str) -> Case:
        return self.cases[study_id]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", type=Path)
    studies = read_cohort(parser.parse_args().cohort).head(2000)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name, listen(0) as listener:
        folder, guard = Path(name), Guard("benchmark")
        large = studies.assign(image=str(enlarged(studies["image"][0], folder / "large.dcm")))
        piles = [sample(CALIBRATION, studies), sample(AUDIT, large)]
        desk = Desk(piles, folder / "journal", pd.DataFrame(columns=verdicts.COLUMNS, dtype="str"))
        config = uvicorn.Config(create_app(desk, guard, "simulated"), log_config=None)
        threading.Thread(target=uvicorn.Server(config).run, args=([listener],), daemon=True).start()
        with browser(folder) as page:
            page.goto(f"http://127.0.0.1:{listener.getsockname()[1]}/#{guard.ticket}")
            page.press("#name", "Enter")
            page.wait_for_selector("#case:visible")
            for images in ("Open-i's JPEGs", "DICOM of 2,544 by 3,056"):
                for action, key, pause in [("next", "a", 1), ("window", "]", 0), ("zoom", "+", 0)]:
                    waits = [time.sleep(pause) or page.evaluate(PRESS, key) for _ in range(11)]
                    print(f"{images}, {action}: {statistics.median(waits):.0f} ms")
                page.evaluate(PRESS, "p")


def sample(job: str, studies: pd.DataFrame) -> Sample:
    texts = np.random.default_rng(0).choice(studies["report"].to_numpy(), (len(studies), 10))
    rows = zip(studies["study_id"], texts.tolist(), studies["image"], strict=True)
    return Sample(job, {at: Case(at, "", own[0], own[1:], Path(image)) for at, own, image in rows})


def enlarged(image: str, path: Path) -> Path:
    levels = np.asarray(Image.open(image).convert("F").resize((2544, 3056))).clip(0, 255) * 16
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.DigitalXRayImageStorageForPresentation
    dataset.set_pixel_data(levels.astype(np.uint16), "MONOCHROME2", 12)
    dataset.save_as(path, enforce_file_format=True)
    return path


@contextmanager
def browser(folder: Path) -> Iterator[Page]:
    """Started here, as Playwright's own would not share this process's priority."""
    flags = ["--headless", "--no-sandbox", "--disable-background-networking", "--no-first-run"]
    flags += ["--remote-debugging-port=0", f"--user-data-dir={folder}"]
    command = [shutil.which("chromium") or "google-chrome", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as chromium:
        try:
            address = next(line for line in chromium.stderr if "ws://" in line).split()[-1]
            with sync_playwright() as playwright:
                connected = playwright.chromium.connect_over_cdp(address)
                yield connected.new_page(viewport={"width": 1440, "height": 860})
        finally:
            chromium.terminate()


if __name__ == "__main__":
    main()
