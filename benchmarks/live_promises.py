"""How often the audit gives each state to a promise, on generated verdicts from both sources.

python benchmarks/live_promises.py
"""

import argparse

import numpy as np

from calibrant.conformal.selection.promise import State, overall, weigh
from calibrant.live.sample import SHARE

ALPHA, DRAFTS, LOOKS = 0.1, 2000, 10
# The true error, the most drafts of one patient, and the share of errors that get no verdict.
SETTINGS = [(0.1, 4, 0), (0.15, 4, 0.8), (0.05, 4, 0), (0.2, 4, 0), (0.1, 1, 0)]


def states(rng: np.random.Generator, error: float, visits: int, hidden: float) -> list[State]:
    """At each look. A patient's drafts share a verdict, and come at any time."""
    patients = np.repeat(np.arange(DRAFTS), rng.integers(1, visits + 1, DRAFTS))[:DRAFTS]
    patients = rng.permutation(patients)
    aligned = (rng.random(DRAFTS) >= error)[patients].astype(float)
    aligned[(aligned == 0) & (rng.random(DRAFTS) < hidden)] = np.nan
    sources = np.arange(DRAFTS), np.flatnonzero(rng.random(DRAFTS) < SHARE)

    def state(rows: np.ndarray) -> State:
        return weigh(aligned[rows], patients[rows], np.ones(len(rows), bool), ALPHA, visits).state

    looks = np.linspace(0, DRAFTS, LOOKS + 1)[1:]
    return [overall([[state(rows[rows < seen]) for rows in sources]]) for seen in looks]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    trials, rng = parser.parse_args().trials, np.random.default_rng(0)
    print("error", "visits", "hidden", "ever confirmed", *State, sep="\t")
    for setting in SETTINGS:
        runs = np.array([states(rng, *setting) for _ in range(trials)])
        broken = (runs == State.BROKEN).any(axis=1)
        last = np.where(broken, State.BROKEN, runs[:, -1])
        ever = (runs == State.CONFIRMED).any(axis=1).mean()
        print(*setting, ever, *(np.mean(last == state) for state in State), sep="\t", flush=True)


if __name__ == "__main__":
    main()
