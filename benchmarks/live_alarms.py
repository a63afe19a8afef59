"""How often the drift test, the breach test and the image gate fire, rightly and wrongly.

    python benchmarks/live_alarms.py DATA [--workspace DEMO]

DATA holds nih/ (chexnet_predictions.csv.gz, images/), imagenet_photos/images/ and openi_cohort/
(indiana_projections.csv, images/).
"""

import argparse
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from calibrant.cohorts.demo import phantom
from calibrant.cohorts.demo.population import Population, visits
from calibrant.cohorts.images import load_image
from calibrant.conformal.selection.monitor import is_breach, log_evidence
from calibrant.conformal.selection.promise import SOURCES
from calibrant.io.lots import lots
from calibrant.live.drift import Scores, find_shift
from calibrant.live.image_gate import ImageGate
from calibrant.live.release import Release
from calibrant.workspace import releases
from calibrant.workspace.versions import live_release

ALPHA = 0.2


def read_nih(data: Path) -> pd.DataFrame:
    """Aligned: all 14 labels right at 0.5. Score: the sum of log max(p, 1 - p)."""
    table = pd.read_csv(data / "nih/chexnet_predictions.csv.gz")
    chances = table.filter(like="prob_")
    truth = table[[name.removeprefix("prob_") for name in chances]].to_numpy()
    return pd.DataFrame(
        {
            "patient": table["patient_id"],
            "score": np.log(np.maximum(chances, 1 - chances)).sum(axis=1),
            "misaligned": ((chances.to_numpy() > 0.5) != truth).any(axis=1),
        }
    )


def twins(rng: np.random.Generator, studies: int, visits: float) -> tuple[np.ndarray, np.ndarray]:
    """A normal draw that all of a patient's studies share, and the patients, in random order."""
    patients = np.repeat(np.arange(studies), rng.geometric(1 / visits, studies))[:studies]
    patients = rng.permutation(patients)
    return rng.standard_normal(studies)[patients], patients


def drift(nih: pd.DataFrame, rng: np.random.Generator, trials: int) -> None:
    print(f"Share of {trials} windows with a shift")
    scores, patients = nih["score"].to_numpy(), nih["patient"].to_numpy()
    alarms: dict[str, list[bool]] = {}
    for _ in range(trials):
        turn = rng.random(patients.max() + 1)[patients]
        known, new = turn < 0.3, np.flatnonzero(turn >= 0.3)
        calibration = Scores(scores[known], patients[known])
        windows = {
            "NIH, studies in random order": rng.permutation(new)[:400],
            "NIH, patient after patient": new[np.argsort(turn[new])][:400],
        }
        pairs = {k: (calibration, Scores(scores[v], patients[v])) for k, v in windows.items()}
        for each, shift in [(1, 0), (3, 0), (1, 0.3), (1, 0.5)]:
            values, who = twins(rng, 400, each)
            name = f"generated, {each} studies a patient, shifted by {shift} sd"
            pairs[name] = Scores(*twins(rng, 1000, each)), Scores(values - shift, who)
        for name, pair in pairs.items():
            alarms.setdefault(name, []).append(find_shift(*pair) is not None)
    for name, fired in alarms.items():
        print(f"{np.mean(fired):8.2%}  {name}")


def first_breach(misaligned: np.ndarray, patients: np.ndarray, looks: range) -> float:
    evidence = (log_evidence(misaligned[:seen], patients[:seen], ALPHA) for seen in looks)
    return next(
        (n for n, log in zip(looks, evidence, strict=True) if is_breach(log, SOURCES)), np.inf
    )


def breach(nih: pd.DataFrame, rng: np.random.Generator, trials: int) -> None:
    print(f"\nShare of {trials} streams ever suspended in 40 looks, with the error at alpha")
    ranked = nih.sort_values("score", ascending=False)
    passed = ranked[: np.flatnonzero(ranked["misaligned"].expanding().mean() <= ALPHA)[-1] + 1]
    by_patient = [some.to_numpy() for _, some in passed.groupby("patient")["misaligned"]]
    streams = {"NIH, patients drawn with replacement": [], "1": [], "3": [], "10": []}
    for _ in range(trials):
        drawn = [by_patient[at] for at in rng.integers(len(by_patient), size=2000)]
        patients = np.repeat(np.arange(2000), [len(one) for one in drawn])[:2000]
        order = rng.permutation(2000)
        cases = [(np.concatenate(drawn)[order], patients[order])]
        for each in (1, 3, 10):
            draws, patients = twins(rng, 2000, each)
            cases.append((draws < -0.841621, patients))
        for fired, case in zip(streams.values(), cases, strict=True):
            fired.append(first_breach(*case, range(50, 2001, 50)) < np.inf)
    for name, fired in streams.items():
        label = f"generated, {name} identical studies a patient" if name.isdigit() else name
        print(f"{np.mean(fired):8.2%}  {label}")
    print("\nPassed drafts until suspension, after 1,000 at an error of 0.1 (median of 50)")
    for rate in (0.25, 0.3, 0.4):
        chances = np.repeat([0.1, rate], [1000, 4000])
        delays = [
            first_breach(rng.random(5000) < chances, np.arange(5000), range(1000, 5000, 25)) - 1000
            for _ in range(50)
        ]
        print(f"{np.median(delays):8.0f}  at an error of {rate}")


def load(folder: Path, side: int) -> np.ndarray:
    return np.stack([load_image(file, side) for file in sorted((folder / "images").iterdir())])


def read_openi(folder: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Frontal films of half the patients, who those are, and the others' frontals and laterals."""
    table = pd.read_csv(folder / "indiana_projections.csv", dtype=str)
    files = {file.name.partition(".")[0]: file for file in (folder / "images").iterdir()}
    images = np.stack(
        [load_image(files[name.partition(".")[0]], 224) for name in table["filename"]]
    )
    fits, frontal = lots("holdout", table["uid"]) < 0.5, table["projection"] == "Frontal"
    patients = table["uid"][fits & frontal].to_numpy()
    return images[fits & frontal], patients, images[~fits & frontal], images[~fits & ~frontal]


def spoiled(films: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "other frontal films": films,
        "turned left": np.rot90(films, 1, axes=(1, 2)),
        "turned right": np.rot90(films, 3, axes=(1, 2)),
        "turned upside down": np.rot90(films, 2, axes=(1, 2)),
        "flipped upside down": films[:, ::-1],
        "inverted": 255 - films,
        "mirrored": films[:, :, ::-1],
    }


def gates(data: Path, workspace: Path | None, rng: np.random.Generator) -> None:
    def show(gate: ImageGate, images: dict[str, np.ndarray], side: int) -> None:
        images["photographs"] = load(data / "imagenet_photos", side)
        images["blank"] = np.zeros((1, side, side), np.uint8)
        images["noise"] = rng.integers(256, size=(20, side, side), dtype=np.uint8)
        for name, some in images.items():
            print(f"{np.sum(gate.strangeness(some) > 1):6} of {len(some):<5} {name}")

    chests = rng.permutation(load(data / "nih", 224))
    known, patients, new, laterals = read_openi(data / "openi_cohort")
    print(f"\nImages barred by a gate fitted on {len(known):,} Open-i radiographs")
    show(ImageGate.fit(known, patients), spoiled(new) | {"laterals": laterals}, 224)
    print("\nImages barred by a gate fitted on 400 NIH radiographs")
    show(ImageGate.fit(chests[:400], np.arange(400)), spoiled(chests[400:]), 224)
    print("\nImages barred by a gate fitted on the same 400, equalised")
    even = np.stack([ImageOps.equalize(Image.fromarray(chest)) for chest in chests])
    others = {"other equalised films": even[400:], "not equalised": chests[400:]}
    show(ImageGate.fit(even[:400], np.arange(400)), others, 224)
    if workspace:
        print("\nImages barred by the demo's release")
        with chdir(workspace):
            release = Release.open((releases.FOLDER / str(live_release())).absolute())
        side, some = release.settings.image_size, list(visits(Population(100, seed=1)))
        laterals = [phantom.lateral(one, phantom.Scanner()).resize((side, side)) for one in some]
        show(
            release.gate,
            {"NIH radiographs": load(data / "nih", side), "laterals": np.stack(laterals)},
            side,
        )
        barred = ~release.calibration["familiar"]
        print(f"{barred.sum():6} of {len(barred):<5} its own calibration images")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--workspace", type=Path, help="a demo workspace with a release")
    parser.add_argument("--only", choices=["drift", "breach", "gates"])
    args = parser.parse_args()
    nih = read_nih(args.data)
    trials = {
        "drift": lambda rng: drift(nih, rng, 2000),
        "breach": lambda rng: breach(nih, rng, 300),
        "gates": lambda rng: gates(args.data, args.workspace, rng),
    }
    for name in [args.only] if args.only else trials:
        trials[name](np.random.default_rng(0))


if __name__ == "__main__":
    main()
