"""The drift test, the breach test, the intervals and the image gate, by seeded simulation."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from calibrant.cohorts.images import load_image
from calibrant.conformal.selection.monitor import error_interval, is_breach, log_evidence
from calibrant.live import drift
from calibrant.live.image_gate import ImageGate


def twins(rng, studies, mean_visits):
    """Patients, and a uniform draw that all of a patient's studies share: the worst case."""
    patients = np.repeat(np.arange(studies), rng.geometric(1 / mean_visits, studies))[:studies]
    return patients, rng.random(studies)[patients]


def scores(rng, studies, mean_visits, shift=0.0):
    patients, draws = twins(rng, studies, mean_visits)
    return drift.Scores(np.where(draws < 0.05, -np.inf, stats.norm.ppf(draws) + shift), patients)


@pytest.mark.parametrize("mean_visits", [1, 5])
def test_false_shifts_stay_under_one_percent(mean_visits):
    rng = np.random.default_rng(0)
    sizes = rng.choice([3, 30, 400], 800)
    pairs = ((scores(rng, 600, mean_visits), scores(rng, size, mean_visits)) for size in sizes)
    assert np.mean([drift.find_shift(*pair) is not None for pair in pairs]) < 0.01


def test_false_shifts_on_real_scores(shared):
    table = pd.read_csv(shared / "nih/chexnet_predictions.csv.gz")
    chances, patients = table.filter(like="prob_").to_numpy(), table["patient_id"].to_numpy()
    values = np.log(np.maximum(chances, 1 - chances)).sum(axis=1)
    rng, alarms = np.random.default_rng(0), []
    for _ in range(150):
        turn = rng.random(patients.max() + 1)[patients]
        known, new = turn < 0.3, np.flatnonzero(turn >= 0.3)
        calibration = drift.Scores(values[known], patients[known])
        for rows in (rng.permutation(new)[:400], new[np.argsort(turn[new])][:400]):
            alarms.append(drift.find_shift(calibration, drift.Scores(values[rows], patients[rows])))
    assert np.mean([alarm is not None for alarm in alarms]) < 0.01


@pytest.mark.parametrize("shift", [-1.0, 1.0])
def test_a_shift_holds_only_the_end_of_a_backlog(shift):
    rng = np.random.default_rng(0)
    before, after = scores(rng, 600, 1), scores(rng, 400, 1, shift)
    stream = drift.Scores(np.concatenate([before.values, after.values]), np.arange(1000))
    held = [found is not None for found in drift.shifts_along(scores(rng, 500, 1), stream, 1000)]
    assert held == [False] * 600 + [True] * 400


def test_without_repeats_the_evidence_is_a_likelihood_ratio():
    misaligned, alpha = np.arange(20) < 9, 0.2
    rates = alpha + (1 - alpha) * np.array([0.04, 0.1, 0.2, 0.4])
    ratio = np.mean(stats.binom.pmf(9, 20, rates)) / stats.binom.pmf(9, 20, alpha)
    assert np.exp(log_evidence(misaligned, np.arange(20), alpha)) == pytest.approx(ratio / 51)


def first_breach(misaligned, patients, looks):
    for seen in looks:
        if is_breach(log_evidence(misaligned[:seen], patients[:seen], 0.2)):
            return seen
    return None


@pytest.mark.parametrize("mean_visits", [1, 8])
def test_nightly_looks_raise_no_false_breach(mean_visits):
    rng, alarms, naive = np.random.default_rng(0), 0, 0
    looks = np.arange(40, 401, 40)
    for _ in range(100):
        patients, draws = twins(rng, 400, mean_visits)
        order = rng.permutation(400)
        misaligned = draws[order] < 0.2
        alarms += first_breach(misaligned, patients[order], looks) is not None
        naive += (stats.binom.sf(np.cumsum(misaligned)[looks - 1] - 1, looks, 0.2) < 0.01).any()
    assert alarms <= 1 and naive > alarms


def test_good_months_hide_no_breach():
    rng = np.random.default_rng(0)
    for _ in range(5):
        misaligned = rng.random(6000) < np.repeat([0.08, 0.4], [5000, 1000])
        assert 5000 < first_breach(misaligned, np.arange(6000), range(4900, 6000, 100)) <= 5400


def test_intervals():
    exact = stats.binomtest(7, 40).proportion_ci()
    assert error_interval(np.arange(40) < 7, np.arange(40)) == pytest.approx(exact)
    rng = np.random.default_rng(0)
    months = (twins(rng, 200, 6) for _ in range(500))
    intervals = np.array([error_interval(draws < 0.2, patients) for patients, draws in months])
    assert np.mean((intervals[:, 0] <= 0.2) & (intervals[:, 1] >= 0.2)) >= 0.95


def test_the_gate_minds_no_file_format(clinic, tmp_path):
    def read(pictures, name):
        for picture in pictures:
            picture.save(tmp_path / name, quality=85)
            yield np.asarray(load_image(tmp_path / name, 64))

    studies = clinic.studies(260)
    gate = ImageGate.fit(read(studies["picture"][:200], "a.jpg"), studies["patient_id"][:200])
    assert np.mean(gate.strangeness(read(studies["picture"][200:], "a.bmp")) > 1) < 0.1


def test_the_gate_of_real_radiographs(shared):
    def load(source, count):
        files = sorted((shared / source / "images").iterdir())[:count]
        return np.stack([load_image(file, 64) for file in files])

    chests = load("nih", 500)
    gate = ImageGate.fit(chests[:300], np.arange(300))
    assert np.mean(gate.strangeness(chests[300:]) > 1) < 0.05
    assert np.mean(gate.strangeness(load("imagenet_photos", 200)) > 1) > 0.95
    assert gate.strangeness(np.zeros((1, 64, 64), np.uint8)) > 1
