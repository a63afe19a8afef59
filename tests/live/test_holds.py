"""What triage can't vouch for: shifted scores, frequent patients, and patients without an id."""

import numpy as np
import pytest

from calibrant.alignment.selector import Decision
from calibrant.conformal.selection import monitor
from calibrant.io.artifacts import read_json, write_json
from calibrant.live import ledger
from calibrant.live.audit import by_month
from calibrant.live.rules import standing_of
from calibrant.report.audit import month_table, sentences
from calibrant.workspace import live
from calibrant.workspace.versions import live_release

from .nights import USUAL


def test_a_hold_outlasts_the_shift_until_reports_clear_it(nights, audit):
    high = 0.5 + USUAL / 2
    backlog = nights.triage([*high[:200], *USUAL[:600]])
    assert not backlog["passed"].any() and not nights.triage(USUAL[:400])["passed"].any()
    assert "--lift-hold" in nights.record.shift("1-a")

    audit(backlog[:200], np.arange(200) % 5 > 0)  # just alpha: no breach, and no proof either
    assert nights.record.shift("1-a") and not nights.record.breach("1-a")
    audit(backlog[200:], True)
    assert nights.record.shift("1-a") is None and nights.triage(USUAL[:50])["passed"].any()


def test_scores_that_were_cleared_are_usual_and_another_shift_is_not(nights, audit):
    high = 0.5 + USUAL / 2
    audit(nights.triage(high[:200]), True)
    assert nights.triage(high[200:600])["passed"].all()
    assert not nights.triage(0.9 + USUAL[:100] / 10)["passed"].any()


@pytest.mark.parametrize("visits", [1, 4])
def test_nightly_looks_seldom_clear_an_error_of_alpha(visits):
    rng = np.random.default_rng(0)

    def ever_clear(error, picked=False):
        patients = rng.permutation(np.repeat(np.arange(600), rng.integers(1, visits + 1, 600)))
        aligned = np.where(rng.random(600)[patients] < error, np.nan if picked else 0, 1.0)
        looks = range(60, len(patients), 60)
        return any(monitor.is_clear(aligned[:n], patients[:n], 0.2, visits) for n in looks)

    assert np.mean([ever_clear(0.2) for _ in range(200)]) <= monitor.CLEARING_LEVEL
    assert not any(ever_clear(0.35, picked=True) for _ in range(20))
    assert all(ever_clear(0.08) for _ in range(20))


def test_a_good_start_clears_nothing_that_later_reports_contradict():
    aligned = np.repeat([1.0, 0.0], [60, 40])
    assert monitor.is_clear(aligned[:60], np.arange(60), 0.2, 1)
    assert not monitor.is_clear(aligned, np.arange(100), 0.2, 1)


@pytest.mark.parametrize("by_batch", [False, True])
def test_only_a_patients_first_studies_count_across_nights(nights, audit, by_batch):
    assert nights.triage([0.9], ["often"], by_batch)["passed"].all()
    later = nights.triage([0.9] * 300, ["often"] * 300, by_batch)
    assert later["passed"][0] and set(later["reason"][1:]) == {Decision.FREQUENT}
    assert len(standing_of(nights.release, nights.index, []).recent.values) == 2
    audit(later, False)
    assert by_month(nights.index)["misaligned"].tolist() == [1]


def test_the_audit_adds_up_the_strata(nights, audit):
    nights.release.thresholds.update(normal=0.5, abnormal=0.5)
    decided = nights.triage([0.6, 0.7, 0.8, 0.9], stratum=["normal"] * 3 + ["abnormal"])
    audit(decided, [True, True, False, False])
    months = by_month(nights.index)
    assert month_table(months).set_index("Drafts")["Error"].to_dict() == {
        "passed abnormal": "100.0%",
        "passed normal": "33.3%",
        "passed in all strata": "50.0%",
    }
    assert "2 of the 4 reported" in sentences(months)[1]


def test_an_older_ledgers_shift_is_a_hold(tmp_path):
    for at, (release, shift) in enumerate([("1", "A."), ("1", None), ("2", "B."), ("3", None)], 1):
        path = tmp_path / f"2026-01/{at:06d}-triage" / ledger.RECORD
        write_json({"release": release, "shift": shift}, path)
    assert ledger.Ledger(tmp_path).holds() == {"2": ledger.Hold("B.", 3)}


def test_a_lift_is_recorded(workspace, calibrant, clinic, decisions, tmp_path):
    assert "no hold" in calibrant("release", "--lift-hold", status=1)
    with live.LEDGER.adding(ledger.LIFT) as folder:
        live.LEDGER.write_record(folder, {live_release(): ledger.Hold("Shifted.", 1)})
    studies = clinic.studies(30)
    assert "--lift-hold" in calibrant("triage", clinic.manifest(studies[:10], tmp_path / "in"))
    assert "pass" not in set(decisions()["decision"])
    calibrant("release", "--lift-hold")
    assert read_json(live.LEDGER.latest(ledger.LIFT) / ledger.RECORD)["lifted_at"]
    calibrant("triage", clinic.manifest(studies, tmp_path / "in"))
    assert "pass" in set(decisions()["decision"]) and live.suspension() is None


def test_a_study_without_a_patient_id_passes_only_on_the_users_word(
    workspace, calibrant, clinic, tmp_path
):
    studies = clinic.studies(10).drop(columns="patient_id")
    printed = calibrant("triage", clinic.manifest(studies, tmp_path / "in"))
    assert "of which 0 pass" in printed and "--no-patient-seen" in printed
    again = clinic.manifest(studies.assign(study_id="n" + studies["study_id"]), tmp_path / "again")
    assert live.triage(again, no_patient_seen=True)["passed"] > 0
