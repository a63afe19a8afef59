"""Six generated months against a demo workspace's live release, with a change in the fourth.

    python benchmarks/live_months.py WORKSPACE [--change scanner prevalence]

Studies are triaged as they come, and audited when their reports follow. The workspace is only read.
"""

import argparse
import datetime
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import pandas as pd

from calibrant.cohorts.demo import phantom, wording
from calibrant.cohorts.demo.phantom import Scanner
from calibrant.cohorts.demo.population import Population, visits
from calibrant.live.audit import Audit, by_month
from calibrant.live.index import open_index
from calibrant.live.intake.inbox import Inbox
from calibrant.live.ledger import Ledger
from calibrant.live.release import Machine, Release
from calibrant.live.triage import Triage
from calibrant.report.audit import month_table
from calibrant.report.triage import save_batch
from calibrant.workspace import releases
from calibrant.workspace.versions import live_release

START, CHANGE, END = (datetime.date(2026, month, 1) for month in (1, 4, 7))
CHANGES = {"scanner": (Scanner(gamma=1.6), 1.0), "prevalence": (Scanner(), 3.0)}


def generate(
    folder: Path, patients: int, days: range, scanner: Scanner, prevalence: float
) -> list[tuple[datetime.date, Path]]:
    """An inbox for each look. Patients return across all six months."""
    rows = []
    for visit in visits(Population(patients, 1, 0, START, (END - START).days, prevalence)):
        if days.start <= (day := (visit.date - START).days) < days.stop:
            look = min(day + days.step - (day - days.start) % days.step, days.stop) - 1
            home = folder / str(START + datetime.timedelta(look))
            home.mkdir(parents=True, exist_ok=True)
            report = " ".join(wording.compose(visit)[:2])
            phantom.frontal(visit, scanner).save(home / f"{visit.study_id}.jpg", quality=85)
            rows.append((home, visit.study_id, visit.patient_id, visit.date, report))
    table = pd.DataFrame(rows, columns=["home", "study_id", "patient_id", "date", "report"])
    table["image"] = table["study_id"].astype(str) + ".jpg"
    for home, some in table.groupby("home"):
        some.drop(columns="home").to_csv(home / "manifest.csv", index=False)
    homes = sorted(folder.iterdir())
    return [(datetime.date.fromisoformat(home.name), home / "manifest.csv") for home in homes]


def live_through(release: Release, folder: Path, looks: list[tuple[datetime.date, Path]]) -> None:
    """Each look's reports are audited just before the next look's studies are triaged."""
    ledger, shifted, breached = Ledger(folder / "ledger"), [], []
    with open_index(ledger, folder) as index:
        triage = Triage(release, Machine(), index, folder / "probed", save_batch)
        audit = Audit(index, lambda name: release, Machine())
        for day, manifest in looks:
            triage.run(Inbox(manifest, index))
            audit.run(Inbox(manifest, index))
            shifted += [day] * bool(ledger.shift(release.name))
            breached += [day] * bool(ledger.breach(release.name))
        print(month_table(by_month(index)).drop(columns="Release").to_string(index=False))
    print(f"To review: {dict(triage.tally.reviewed)}")
    print(f"Shifted at {len(shifted)} of {len(looks)} looks, first on {min(shifted, default='-')}.")
    print(f"Suspended on {min(breached, default='-')}.\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--change", nargs="+", choices=CHANGES, default=list(CHANGES))
    parser.add_argument("--patients", type=int, default=2000)
    parser.add_argument("--every", type=int, default=5, help="days between looks")
    args = parser.parse_args()
    with chdir(args.workspace):
        release = Release.open((releases.FOLDER / str(live_release())).absolute())
    before = range(0, (CHANGE - START).days, args.every)
    after = range(before.stop, (END - START).days, args.every)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        print(f"Before any change. {release.promise()}")
        looks = generate(scratch / "inbox", args.patients, before, Scanner(), 1.0)
        live_through(release, scratch / "before", looks)
        for change in args.change:
            print(f"With a change of {change} on {CHANGE}: {CHANGES[change]}")
            looks = generate(scratch / f"inbox-{change}", args.patients, after, *CHANGES[change])
            live_through(release, shutil.copytree(scratch / "before", scratch / change), looks)


if __name__ == "__main__":
    main()
