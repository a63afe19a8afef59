"""What a night's triage and audit cost, with no history and with a long one.

    python benchmarks/live_nights.py WORKSPACE [--studies 100] [--history 20000]

WORKSPACE is a demo with a release, and is only read. The history is one night's batch, copied
under new ids, with as many old files left in the inbox. Imports and DVC are not timed.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

import pandas as pd

from calibrant.cohorts.demo import phantom, wording
from calibrant.cohorts.demo.population import Population, visits
from calibrant.io.artifacts import read_parquet, write_json, write_parquet
from calibrant.live import ledger
from calibrant.live.audit import Audit, by_month
from calibrant.live.index import Index, open_index
from calibrant.live.intake import inbox
from calibrant.live.probes import check_probes
from calibrant.live.release import Machine, Release
from calibrant.live.scoring import Models
from calibrant.live.triage import Triage
from calibrant.report.triage import save_batch
from calibrant.workspace import releases
from calibrant.workspace.versions import live_release


def arrive(folder: Path, count: int, seed: int) -> None:
    rows = []
    for visit in list(visits(Population(count, seed)))[:count]:
        image = f"{visit.study_id}.jpg"
        report = " ".join(wording.compose(visit)[:2])
        phantom.frontal(visit, phantom.Scanner()).save(folder / "inbox" / image, quality=85)
        rows.append((visit.study_id, visit.patient_id, image, report))
    table = pd.DataFrame(rows, columns=["study_id", "patient_id", "image", "report"])
    for name in ("inbox", "reports"):
        table.to_csv(folder / name / f"{seed}.csv", index=False)


def age(index: Index, folder: Path, studies: int) -> None:
    for kind, file in [(ledger.TRIAGE, ledger.DECISIONS), (ledger.AUDIT, ledger.OUTCOMES)]:
        night = read_parquet(Path(str(index.ledger.latest(kind))) / file)
        record = index.ledger.latest_record(kind)
        ids = night.columns.intersection(["study_id", "given_id", "sent_as", "content", "patient"])
        for copy in range(studies // len(night)):
            with index.ledger.adding(kind) as batch:
                write_parquet(night.assign(**{c: night[c] + f"-{copy}" for c in ids}), batch / file)
                write_json(record, batch / ledger.RECORD)
    index.catch_up()
    images = sorted((folder / "inbox").glob("*.jpg"))
    for number in range(studies):
        os.link(images[number % len(images)], folder / "inbox" / f"old-{number}.jpg")
    old = inbox.Inbox(folder / "inbox", index)
    old.remember([entry.path for entry in old.entries], done=True)


def timed(what: str, work: Callable[[], object]) -> None:
    start = time.perf_counter()
    work()
    print(f"{time.perf_counter() - start:7.2f} s  {what}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--studies", type=int, default=100)
    parser.add_argument("--history", type=int, default=20_000)
    args = parser.parse_args()
    with chdir(args.workspace):
        release = Release.open((releases.FOLDER / str(live_release())).absolute())
    inbox.SETTLE_SECONDS = 0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        record, probed = ledger.Ledger(folder / "ledger"), folder / "probed"
        for source in ("inbox", "reports"):
            (folder / source).mkdir()

        def triage() -> None:
            with open_index(record, folder) as index:
                work = Triage(release, Machine(), index, probed, save_batch)
                work.run(inbox.Inbox(folder / "inbox", index))

        def audit() -> None:
            with open_index(record, folder) as index:
                work = Audit(index, lambda name: release, Machine())
                work.run(inbox.Inbox(folder / "reports", index))
                by_month(index)

        timed(
            "probes, once after an upgrade",
            lambda: check_probes(Models(release, Machine()), probed),
        )
        for seed, history in enumerate([0, args.history], 1):
            if history:
                with open_index(record, folder) as index:
                    age(index, folder, history)
            arrive(folder, args.studies, seed)
            timed(f"triage of {args.studies} studies, after {history:,}", triage)
            timed("triage with nothing new", triage)
            timed(f"audit of {args.studies} reports", audit)


if __name__ == "__main__":
    main()
