"""Write samples for Open-i's studies, from a stand-in for a team's own generator.

    python benchmarks/own_samples.py NLMCXR_reports.tgz FOLDER

The stand-in returns other studies' reports, from the half of the patients in trained.csv. It has a
skill for each study: that often it draws among reports with the same coded findings, and otherwise
at random. So the text is real, but the figures say nothing of any real model.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from calibrant import read_cohort
from calibrant.cohorts.holdout import hold_out
from calibrant.conditions import PATHOLOGIES

SAMPLES = 3


def draw_samples(sides, rng):
    trained = sides.training.query("labelled")
    findings = trained[list(PATHOLOGIES)].to_numpy()
    for _, study in sides.rest.iterrows():
        others = trained["report"] != study["report"]
        alike = others & (findings == study[list(PATHOLOGIES)].to_numpy(np.int8)).all(1)
        skill = rng.beta(0.8, 0.5) if study["labelled"] and alike.any() else 0
        for _ in range(SAMPLES):
            text = rng.choice(trained["report"][alike if rng.random() < skill else others])
            yield {"study": study["study_id"], "text": text}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cohort", type=Path)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    sides = hold_out(read_cohort(args.cohort), 0.5)
    args.folder.mkdir(parents=True, exist_ok=True)
    sides.training[["patient_id"]].to_csv(args.folder / "trained.csv", index=False)
    samples = pd.DataFrame(draw_samples(sides, np.random.default_rng(0)))
    samples.to_csv(args.folder / "samples.csv", index=False)


if __name__ == "__main__":
    main()
