import numpy as np
import pandas as pd
import pytest

from calibrant.alignment.splits import Shares, assign, out_of_reach


def test_splits_follow_the_patient_the_seed_and_the_shares():
    patients, shares = np.arange(20_000).astype(str), Shares(0.2, 0.5, 0.2)
    splits = assign(patients, shares, 0)
    expected = {"tuning": 0.16, "training": 0.4, "calibration": 0.24, "test": 0.2}
    assert dict(pd.Series(splits).value_counts(normalize=True)) == pytest.approx(expected, abs=0.01)
    assert (assign(patients[99::-3], shares, 0) == splits[99::-3]).all()
    assert (assign(patients, shares, 1) != splits).mean() > 0.5
    assert ((assign(patients, Shares(0, 0.3, 0.2), 0) == "test") == (splits == "test")).all()


def test_reach_is_known_from_patients_alone():
    shares = Shares(0, 0.4, 0.3)
    assert out_of_reach(range(100), shares, 0, 0.1) is None
    assert "more held-out studies" in out_of_reach(range(100), shares, 0, 0.01)
    assert out_of_reach([*range(10)] * 100, shares, 0, 0.1) is not None
    assert "0 calibration studies" in out_of_reach([], shares, 0, 0.1)
