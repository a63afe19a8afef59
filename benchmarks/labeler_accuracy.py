"""Train the labeler on part of Open-i, and score it against people's coding of other reports.

    python benchmarks/labeler_accuracy.py OPENI

Patients are ordered as `holdout.training_share` orders them. The defaults use only the first half,
so the other half stays unseen for judging the whole pipeline.
"""

import argparse
import logging
import tempfile
import time
from pathlib import Path

import numpy as np

from calibrant import read_cohort
from calibrant.cohorts.holdout import hold_out
from calibrant.conditions import CONDITIONS, PATHOLOGIES, reported
from calibrant.models.labeler import Labeler
from calibrant.models.labeler.check import misreadings
from calibrant.models.labeler.folder import save_trained
from calibrant.models.labeler.training import LabelerTraining, train_labeler, unlearned_conditions
from calibrant.models.runtime import pick_device, pick_dtype


def print_scores(found: np.ndarray, true: np.ndarray, taught: np.ndarray) -> None:
    print("| Condition | Training positives | Found | Missed | Invented |\n|---|---|---|---|---|")
    counts = [rows.sum(0) for rows in (taught, found & true, ~found & true, found & ~true)]
    for row in zip(CONDITIONS, *counts, strict=True):
        print("|", " | ".join(map(str, row)), "|")
    right = (found == true)[:, : len(PATHOLOGIES)].all(1)
    print(f"All 12 pathologies right in {right.sum()} of {len(right)} reports")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cohort", type=Path)
    parser.add_argument("--base", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--train", type=float, default=0.35, help="share of patients that trains")
    parser.add_argument("--test", type=float, default=0.15, help="the next share, which is scored")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--save", type=Path, help="a folder for the trained labeler")
    args = parser.parse_args()
    logging.basicConfig(format="%(message)s", level=logging.INFO)

    studies = read_cohort(args.cohort).query("labelled")
    if args.train + args.test < 1:
        studies = hold_out(studies, args.train + args.test).training
    sides = hold_out(studies, args.train)
    classes, truth = (side[list(CONDITIONS)].to_numpy() for side in (sides.training, sides.rest))

    device, start = pick_device(args.device), time.process_time()
    dtype, unlearned = pick_dtype(device, args.precision), unlearned_conditions(classes)
    recipe = LabelerTraining(None if args.base == "scratch" else args.base, args.epochs)
    with tempfile.TemporaryDirectory() as store:
        reports = sides.training["report"].tolist()
        trained = train_labeler(reports, classes, recipe, device, dtype, Path(store))
    print(f"Trained on {len(classes)} reports in {time.process_time() - start:.0f} CPU seconds")
    if args.save:
        save_trained(*trained, unlearned, args.save)

    labeler, start = Labeler(*trained, device, dtype), time.process_time()
    found = labeler.label(sides.rest["report"]).classes
    print(f"Labelled {len(found)} in {time.process_time() - start:.1f} CPU seconds")
    print_scores(reported(found), reported(truth), reported(classes))
    wrong = misreadings(lambda texts: labeler.label(texts).classes, unlearned)
    print(f"Misread in the built-in check: {wrong or 'nothing'}")


if __name__ == "__main__":
    main()
