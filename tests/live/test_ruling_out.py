"""The findings that can't be ruled out, on generated studies."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import expit

from calibrant.conditions import CONDITIONS, NEGATIVE, POSITIVE, UNCERTAIN
from calibrant.io.artifacts import read_parquet
from calibrant.live import ledger
from calibrant.live.reasons import Reason
from calibrant.live.ruling_out import FINDINGS, NOTHING_RULED_OUT, RulingOut
from calibrant.workspace import releases
from calibrant.workspace.versions import Versions

PREVALENCE = np.geomspace(0.3, 0.004, len(CONDITIONS))
SKILL = np.linspace(3, 0.5, len(CONDITIONS))


def simulate(rng, patients):
    """A patient keeps their findings, and most of what makes those hard to see."""
    sizes = rng.geometric(0.6, patients).clip(max=3)
    patient, shape = np.repeat(np.arange(patients), sizes), (patients, len(CONDITIONS))
    present = (rng.random(shape) < PREVALENCE)[patient]
    noise = rng.normal(size=shape)[patient] + 0.3 * rng.normal(size=present.shape)
    chances = expit(SKILL * present + noise - 3).round(2)
    named = rng.random(present.shape) < np.where(present, 0.3, 0.02)
    codes = np.where(present, rng.choice([POSITIVE, UNCERTAIN], present.shape), NEGATIVE)
    studies = pd.DataFrame(named * POSITIVE, columns=CONDITIONS).assign(
        patient=patient, score=0.0, chances=list(chances), references=list(codes)
    )
    return studies, present[:, :-1]


def miss_rates(spoil, rounds):
    rng = np.random.default_rng(0)
    new, present = simulate(rng, 20_000)
    new, present = new[present.any(axis=1)], present[present.any(axis=1)]
    fitted = (RulingOut.fit(spoil(simulate(rng, 600)[0], rng), 0.1, 3, []) for _ in range(rounds))
    missed = [(present & ~one.not_ruled_out(new)).sum(axis=0) for one in fitted]
    rates = missed / present.sum(axis=0)
    return rates.mean(axis=0), rates.std(axis=0) / np.sqrt(rounds)


def test_each_finding_is_missed_at_most_alpha_of_the_time():
    rates, error = miss_rates(lambda studies, _: studies, 100)
    assert (rates <= 0.1 + 2 * error).all() and (rates[:4] > 0.07).all()


def test_no_choice_of_reports_flatters_a_threshold():
    def lose_the_quiet(studies, rng):
        quiet = np.stack(studies["chances"])[:, 0] < 0.3
        lost = quiet & (rng.random(len(studies)) < 0.5)
        return studies.assign(references=studies["references"].mask(lost, None))

    def drop_them(studies, rng):
        return lose_the_quiet(studies, rng).dropna(subset="references")

    assert miss_rates(drop_them, 15)[0][0] > 0.12
    assert miss_rates(lose_the_quiet, 15)[0][0] < 0.1

    def lose_a_few(studies, rng):
        lost = rng.random(len(studies)) < 0.01
        return studies.assign(references=studies["references"].mask(lost, None))

    assert 0.04 < miss_rates(lose_a_few, 15)[0][0] < 0.1


def test_what_is_named_rare_or_undetected_is_never_ruled_out():
    studies, _ = simulate(np.random.default_rng(1), 600)
    ruling_out = RulingOut.fit(studies, 0.1, 3, [FINDINGS[1]])
    sets = pd.DataFrame(ruling_out.not_ruled_out(studies), columns=FINDINGS)
    assert {FINDINGS[1], FINDINGS[-1]} <= set(ruling_out.never) and FINDINGS[1] in (
        ruling_out.promise()
    )
    assert sets[ruling_out.never].all(axis=None) and not sets[FINDINGS[0]].all()
    assert sets.to_numpy()[studies[FINDINGS] == POSITIVE].all()


def test_barred_and_later_studies_do_not_calibrate():
    studies, _ = simulate(np.random.default_rng(2), 600)
    obvious = studies.assign(chances=[np.ones(len(CONDITIONS))] * len(studies))
    first = studies.drop_duplicates("patient")
    barred = obvious.assign(patient=obvious["patient"] + 600, score=-np.inf)
    plain, mixed = (RulingOut.fit(one, 0.1, 1, []) for one in (first, pd.concat([studies, barred])))
    assert np.array_equal(plain.not_ruled_out(studies), mixed.not_ruled_out(studies))


@pytest.fixture
def fitted_on(monkeypatch):
    tables, fit = [], RulingOut.fit
    monkeypatch.setattr(RulingOut, "fit", lambda *given: tables.append(given[0]) or fit(*given))
    return tables


def test_a_release_calibrates_on_all_who_taught_nothing(workspace, calibrant, rerun, fitted_on):
    old = releases.obtain_live(Versions())
    rerun("select", {"select.rule_out_alpha": 0.3})
    calibrant("release", "--promote")
    new, splits = releases.obtain_live(Versions()), read_parquet(Path("data/fit/scores.parquet"))
    untaught = splits.query("split in ('calibration', 'test')")
    assert fitted_on[0]["study_id"].tolist() == untaught["study_id"].tolist()
    assert "at most 30%" in new.ruling_out.promise() and new.thresholds == old.thresholds
    sets = [one.ruling_out.not_ruled_out(fitted_on[0]) for one in (old, new)]
    assert (sets[1] <= sets[0]).all() and sets[1].sum() < sets[0].sum()

    rerun("select", {"select.rule_out_alpha": None})
    calibrant("release", "--promote")
    assert releases.obtain_live(Versions()).ruling_out is None


def test_triage_rules_out_only_where_the_promise_reaches(
    workspace, calibrant, clinic, decisions, fitted_on, tmp_path, monkeypatch
):
    studies, release = clinic.studies(150).assign(view="PA"), releases.obtain_live(Versions())
    noise = np.random.default_rng(0).integers(256, size=(64, 64), dtype=np.uint8)
    trained = read_parquet(Path("data/holdout/training/studies.parquet"))["patient_id"][0]
    studies.loc[0, "picture"], studies.loc[1, "view"] = Image.fromarray(noise), "LL"
    studies.loc[2:3, "patient_id"] = [trained, ""]
    studies.loc[4 : 4 + release.most_studies, "patient_id"] = "frequent"
    calibrant("triage", clinic.manifest(studies[:140], tmp_path / "in"))
    decided = decisions()
    covered = decided["reason"].str.startswith("score")
    assert decided["reason"][~covered].nunique() >= 5
    assert set(decided["not_ruled_out"][~covered]) == {NOTHING_RULED_OUT}
    assert (decided["not_ruled_out"][covered] != NOTHING_RULED_OUT).mean() > 0.5
    for named, listed in decided[["findings", "not_ruled_out"]].to_numpy():
        assert all(name in listed for name in FINDINGS if name in named)

    studies.drop(columns="picture")[:140].to_csv(tmp_path / "reports.csv")
    calibrant("audit", tmp_path / "reports.csv")
    calibrant("release", "--recalibrate", "2026-01-01")
    (window,) = fitted_on
    assert set(window["study_id"]) < set(studies["study_id"]) and window["references"].notna().all()
    refitted = releases.obtain("2", Versions()).ruling_out
    assert refitted.sets.n_calibration_ < len(window) + 1 < release.ruling_out.sets.n_calibration_

    monkeypatch.setattr(ledger.Ledger, "breach", lambda *_: "Suspended.")
    calibrant("triage", clinic.manifest(studies[140:], tmp_path / "more"))
    later = decisions().loc[studies["study_id"][140:]]
    assert Reason.SUSPENDED in set(later["reason"])
    assert set(later["not_ruled_out"]) == {NOTHING_RULED_OUT}
