"""What the limit on each patient's rows gains in simulation, and costs on ChestX-ray14.

python benchmarks/sets_patients.py chexnet_predictions.csv.gz
"""

import argparse
from collections.abc import Iterator

import numpy as np
import pandas as pd

from calibrant import PredictionSets
from calibrant.conformal.sets.experiments import limited_sets
from calibrant.conformal.sets.sample import Sample


def simulated(rng: np.random.Generator, n_patients: int) -> Sample:
    """0.3% of the patients bring 100 wrong, confident rows."""
    frequent = rng.random(n_patients) < 0.003
    sizes = np.where(frequent, 100, rng.geometric(0.7, n_patients))
    patients = np.repeat(np.arange(n_patients), sizes)
    labels = rng.integers(5, size=len(patients))
    logits = rng.normal(size=(len(labels), 5)) + 1.5 * np.eye(5)[labels]
    logits += 12 * np.eye(5)[(labels + 1) % 5] * frequent[patients, None]
    return Sample(logits, labels, patients)


def real(path: str) -> Iterator[tuple[str, Sample]]:
    """Tasks with one label a row. A row with several findings takes one of them at random."""
    table = pd.read_csv(path).sort_values("file")
    patients = pd.factorize(table["patient_id"])[0]
    chances = table.filter(like="prob_")
    present = table[chances.columns.str.removeprefix("prob_")].to_numpy()
    none, effusion = (1 - chances).prod(axis=1), table["prob_Effusion"]
    abnormal = present.any(axis=1).astype(int)
    yield "any finding", Sample(np.c_[none, 1 - none], abnormal, patients)
    yield "effusion", Sample(np.c_[1 - effusion, effusion], table["Effusion"].to_numpy(), patients)
    shares = chances.mul((1 - none) / chances.sum(axis=1), axis=0)
    one = (present * np.random.default_rng(0).random(present.shape)).argmax(axis=1)
    yield "15 classes", Sample(np.c_[none, shares], abnormal * (1 + one), patients)


def trial(known: Sample, new: Sample) -> Iterator[dict[str, object]]:
    fitted = PredictionSets().fit(*known.for_fit())
    for patients, sets in (
        ("without", fitted.predict(new.logits)),
        ("with", limited_sets(fitted, new)),
    ):
        covered, later = sets[np.arange(len(new)), new.labels], fitted.over_limit(new.groups)
        yield {
            "patients": patients,
            "limit": fitted.most_studies_,
            "later rows": later.mean(),
            "coverage": covered.mean(),
            "of first rows": covered[~later].mean(),
            "size": sets.sum(axis=1).mean(),
            "one class": (sets.sum(axis=1) == 1).mean(),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("predictions")
    records = []
    for name, sample in real(parser.parse_args().predictions):
        for number in range(20):
            records += [row | {"data": name} for row in trial(*sample.split(0.3, 0, number))]
    for rng in map(np.random.default_rng, range(200)):
        known, new = simulated(rng, 300), simulated(rng, 3000)
        name = "met" if np.bincount(known.groups).max() == 100 else "not met"
        records += [row | {"data": f"simulated, {name}"} for row in trial(known, new)]
    groups = pd.DataFrame(records).groupby(["data", "patients"], sort=False)
    print(groups.mean().assign(draws=groups.size()).round(3).to_string())
