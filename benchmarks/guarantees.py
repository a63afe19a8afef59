"""Do BH and the certified threshold keep their promises, on real patients and on very few?

python benchmarks/guarantees.py CHEXNET_PREDICTIONS_CSV
"""

import argparse
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit

from calibrant import certify_threshold, select
from calibrant.conformal.patients import earlier_studies
from calibrant.conformal.selection.summary import outcome

DELTA = 0.1
REPEATS = {
    "10 each": lambda ease, rng: np.full(len(ease), 10),
    "1 to 184": lambda ease, rng: np.ceil(rng.lognormal(0.8, 1.2, len(ease))).clip(max=184),
    "more when hard": lambda ease, rng: rng.geometric(expit(ease - 1.5)),
}


def trial(calibration, batch, population, alpha, limited=True):
    """Each argument is (scores, aligned, patients). Power is over all studies, limited or not."""
    scores, aligned, patients = calibration
    new = {"candidate_groups": batch[2]} if limited else {}
    selection = select(scores, aligned, batch[0], alpha, patients, **new)
    limit = selection.most_studies
    threshold = certify_threshold(scores, aligned, alpha, DELTA, patients, most_studies=limit)

    def by_threshold(scores, aligned, patients):
        first = earlier_studies(patients) < (limit or np.inf)
        return outcome(first & (scores >= threshold), aligned)

    by_bh = outcome(selection.selected, batch[1])
    return {
        "BH FDR": by_bh["fdr"],
        "BH power": by_bh["power"],
        "threshold fails": by_threshold(*population)["fdr"] > alpha,
        "threshold power": by_threshold(*batch)["power"],
    }


def averaged(trials):
    table = pd.DataFrame(trials)
    return {**table.mean(), "FDR standard error": table["BH FDR"].sem()}


def read_chexnet(path):
    """The score, each row's patient, and whether it is aligned under each criterion."""
    table = pd.read_csv(path)
    chances = table.filter(regex="^prob_")
    truth = table[chances.columns.str.removeprefix("prob_")].to_numpy(bool)
    chances = chances.to_numpy()
    right = ((chances >= 0.5) == truth).sum(axis=1)
    criteria = {
        "14 of 14": right == 14,
        "13 of 14": right >= 13,
        "12 of 14": right >= 12,
        "12 of 14, none missed": (right >= 12) & ~(truth & (chances < 0.5)).any(axis=1),
    }
    scores = np.log(np.maximum(chances, 1 - chances)).sum(axis=1)
    return scores, pd.factorize(table["patient_id"])[0], criteria


def on_real_patients(scores, patients, aligned, alpha, draws, limited=True, seed=1):
    """30% of patients calibrate. The whole table stands for the population."""
    rng = np.random.default_rng(seed)
    everyone, count = (scores, aligned, patients), patients.max() + 1
    trials = []
    for _ in range(draws):
        known = (rng.permutation(count) < 0.3 * count)[patients]
        sides = [[column[rows] for column in everyone] for rows in (known, ~known)]
        trials.append(trial(*sides, everyone, alpha, limited))
    return averaged(trials)


def simulated_patients(count, repeats, rng):
    """All of a patient's studies share a verdict, and nearly share a score."""
    ease = rng.normal(size=count)
    patients = np.repeat(np.arange(count), REPEATS[repeats](ease, rng).astype(int))
    aligned = rng.random(count) < expit(2 + 2 * ease)
    return ease[patients] + 0.05 * rng.normal(size=len(patients)), aligned[patients], patients


def on_few_patients(count, repeats, alpha, draws, seed=1):
    rng = np.random.default_rng(seed)
    population = simulated_patients(20_000, repeats, rng)
    return averaged(
        trial(*(simulated_patients(n, repeats, rng) for n in (count, 100)), population, alpha)
        for _ in range(draws)
    )


def with_rare_frequent_patients(count, rng):
    """0.3% of patients bring 100 wrong studies that score well. The rest bring one or a few."""
    rare = rng.random(count) < 0.003
    patients = np.repeat(np.arange(count), np.where(rare, 100, rng.geometric(0.7, count)))
    ease = np.where(rare[patients], 2, rng.normal(size=len(patients)))
    return ease, (rng.random(len(ease)) < expit(1.5 + 2 * ease)) & ~rare[patients], patients


def on_frequent_patients(alpha, draws, limited, seed=1):
    rng = np.random.default_rng(seed)
    population = with_rare_frequent_patients(10_000, rng)
    sides = ([with_rare_frequent_patients(n, rng) for n in (300, 1000)] for _ in range(draws))
    return averaged(trial(*pair, population, alpha, limited) for pair in sides)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("predictions", help="patient_id, 14 labels, and prob_<label> for each")
    parser.add_argument("--draws", type=int, default=1000)
    args = parser.parse_args()
    scores, patients, criteria = read_chexnet(args.predictions)
    real = [
        {"criterion": name, "aligned": aligned.mean(), "alpha": alpha, "limited": limited}
        | on_real_patients(scores, patients, aligned, alpha, args.draws, limited)
        for (name, aligned), alpha, limited in product(criteria.items(), (0.1, 0.2), (True, False))
    ]
    few = [
        {"repeats": repeats, "patients": count, "alpha": alpha}
        | on_few_patients(count, repeats, alpha, args.draws)
        for repeats, count, alpha in product(REPEATS, (20, 40, 60), (0.1, 0.2))
    ]
    rare = [{"limited": one} | on_frequent_patients(0.1, args.draws, one) for one in (True, False)]
    for rows in (real, few, rare):
        print(pd.DataFrame(rows).round(3).to_string(index=False), end="\n\n")


if __name__ == "__main__":
    main()
