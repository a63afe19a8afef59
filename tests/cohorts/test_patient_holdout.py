import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from calibrant.cohorts.holdout import hold_out, read_patients

START = datetime.date(2024, 1, 1)


def cohort(patients, days=None):
    days = np.zeros(len(patients)) if days is None else days
    return pd.DataFrame(
        {
            "study_id": [f"s{at}" for at in range(len(patients))],
            "patient_id": [str(patient) for patient in patients],
            "date": pd.Timestamp(START) + pd.to_timedelta(days, unit="D"),
        }
    )


@given(
    rows=st.lists(st.tuples(st.integers(0, 30), st.integers(0, 9)), min_size=12, max_size=60),
    share=st.sampled_from([0, 0.02, 0.5]),
    cap=st.none() | st.integers(1, 10),
    cutoff=st.none() | st.just(START + datetime.timedelta(6)),
)
def test_no_patient_is_on_both_sides_however_the_cohort_grows(rows, share, cap, cutoff):
    studies = cohort(*zip(*rows, strict=True))
    try:
        sides = [hold_out(part, share, cap, cutoff) for part in (studies[:10], studies)]
    except ValueError:
        assume(False)
    trained = {patient for side in sides for patient in side.training["patient_id"]}
    assert trained.isdisjoint(patient for side in sides for patient in side.rest["patient_id"])
    assert set(sides[0].rest["study_id"]) <= set(sides[1].rest["study_id"])
    grown = sides[1]
    assert len(grown.training) + len(grown.rest) + sum(grown.unused.values()) == len(studies)
    assert len(grown.training) <= (cap or len(studies))


def test_the_share_is_met_and_the_hash_is_the_one_users_have():
    assert hold_out(cohort(range(8)), 0.5).training["patient_id"].tolist() == ["0", "2", "3", "6"]
    kept = hold_out(cohort(range(10_000)), 0.3).training["patient_id"].astype(int)
    assert len(kept) == pytest.approx(3000, abs=140)
    assert (len(kept), kept.sum()) == (2977, 15_015_521)


def test_a_share_of_zero_trains_on_nobody():
    sides = hold_out(cohort(range(20)), 0)
    assert (len(sides.training), len(sides.rest)) == (0, 20)


def test_the_cutoff_includes_its_day_and_the_cap_takes_the_earliest():
    studies = cohort(range(200), np.arange(200) % 10)
    assert hold_out(studies, 0.5, cutoff=START).training["date"].dt.date.unique() == [START]
    assert hold_out(studies, 0.5, max_studies=3).training["date"].dt.date.unique() == [START]


def test_an_id_in_another_spelling_stays_on_its_side():
    plain = hold_out(cohort(range(50)), 0.5).training.index
    for spelling in ("{:05d}", "P{}", "{}.0"):
        respelled = cohort([spelling.format(patient) for patient in range(50)])
        assert hold_out(respelled, 0.5).training.index.equals(plain)


def test_patients_of_the_users_own_model_are_never_held_out(tmp_path):
    (tmp_path / "trained.csv").write_text("Subject ID\n001\np2\n999\n")
    sides = hold_out(cohort(range(4)), 0, trained_patients=read_patients(tmp_path / "trained.csv"))
    assert sides.rest["patient_id"].tolist() == ["0", "3"]
    assert sides.listed == 2


def test_impossible_settings_name_their_key():
    with pytest.raises(ValueError, match=r"holdout\.cutoff .* no dates"):
        hold_out(cohort(range(9)).assign(date=pd.NaT), 0.5, cutoff=START)
    with pytest.raises(ValueError, match=r"holdout\.cutoff is earlier"):
        hold_out(cohort(range(9)), 0.5, cutoff=datetime.date(2000, 1, 1))
    with pytest.raises(ValueError, match=r"holdout\.training_share"):
        hold_out(cohort([1]), 0, trained_patients=["1"])
