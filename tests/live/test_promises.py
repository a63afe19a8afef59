"""The four states of a release's promise. All verdicts here are simulated."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from calibrant.conformal.selection.monitor import upper_bound
from calibrant.conformal.selection.promise import State, overall, weigh
from calibrant.errors import InputError
from calibrant.io.tables.read import read_table
from calibrant.live import sample, verdicts
from calibrant.live.audit import Audit
from calibrant.live.intake.inbox import Inbox
from calibrant.live.recalibrate import _judge
from calibrant.live.release import Release
from calibrant.live.verdicts import ALIGNED, AUDIT, DEALT, MISALIGNED, PICKED, SKIPPED
from calibrant.report.promises import advice, grounds, status_lines
from calibrant.workspace import live, releases
from calibrant.workspace.piles import live_piles
from calibrant.workspace.versions import Versions, live_release, promoted_releases

from .nights import USUAL
from .readers import NONE, simulated


@pytest.fixture
def passed(nights):
    def triage(count, **about):
        decided = nights.triage(USUAL[:count], **about)
        return decided[decided["cleared"]]

    return triage


@pytest.fixture
def read(nights):
    def say(studies, verdict, job=AUDIT):
        cases = [SimpleNamespace(release="1-a", study_id=s, draft="") for s in studies["study_id"]]
        verdicts.add(nights.record, simulated(cases, job, verdict))

    return say


def ever(rng, error, visits=1, hidden=0.0):
    """The states at ten looks. A patient's drafts share a verdict; `hidden` errors get none."""
    patients = rng.permutation(np.repeat(np.arange(500), rng.integers(1, visits + 1, 500)))
    aligned = (rng.random(500) >= error)[patients].astype(float)
    aligned[(aligned == 0) & (rng.random(len(aligned)) < hidden)] = np.nan
    looks = np.linspace(0, len(aligned), 11).astype(int)[1:]
    return [weigh(aligned[:n], patients[:n], np.ones(n, bool), 0.2, visits).state for n in looks]


@pytest.mark.parametrize(("visits", "hidden"), [(4, 0), (4, 0.8)])
def test_an_error_of_alpha_is_seldom_confirmed_or_broken(visits, hidden):
    rng = np.random.default_rng(0)
    runs = [ever(rng, 0.2, visits, hidden) for _ in range(60)]
    assert np.mean([State.CONFIRMED in states for states in runs]) <= 0.05
    assert not any(State.BROKEN in states for states in runs)


def test_a_clear_case_is_settled():
    rng = np.random.default_rng(0)
    for _ in range(5):
        assert ever(rng, 0.08, 4)[-1] == State.CONFIRMED
        states = ever(rng, 0.4, 4)
        assert states[-1] == State.BROKEN and set(states[1:]) <= {State.IN_DOUBT, State.BROKEN}


def test_the_bound_is_wider_than_that_of_a_single_look():
    bound = upper_bound(np.arange(400) < 20, np.arange(400), 1, 0.025)
    single = stats.binomtest(20, 400).proportion_ci().high
    assert single < bound < 1.3 * single
    assert upper_bound(np.ones(9, bool), np.arange(9), 1, 0.025) == 1


def test_confirming_takes_every_stratum_and_no_dissent():
    unknown, confirmed, doubted, _ = State
    assert overall([[confirmed, unknown], [unknown, confirmed]]) == confirmed
    assert overall([[confirmed, confirmed], [unknown, unknown]]) == unknown
    assert overall([[confirmed, doubted]]) == doubted


def test_missing_and_old_reports_confirm_nothing(passed, audit):
    drafts = passed(300)
    promise = audit(drafts[:100], True)
    assert promise.state == State.NOT_CONTRADICTED and "no proof" in grounds(promise)[-1]
    assert audit(drafts, True).state == State.CONFIRMED
    passed(50, day="2026-01-02")  # The latest reports are always on their way.
    promise = audit()
    assert promise.state == State.CONFIRMED and "up to 2026-01-01" in grounds(promise)[0]
    passed(300, day="2026-01-03")
    promise = audit()
    assert promise.state == State.NOT_CONTRADICTED and "too old" in grounds(promise)[-1]


def test_only_sampled_verdicts_count(nights, passed, audit, read):
    drafts = passed(300)
    for verdict in (ALIGNED, MISALIGNED):
        read(drafts, verdict, PICKED)
        assert audit().state == State.NOT_CONTRADICTED
    read(drafts[::2], ALIGNED)
    assert "have come since" in status_lines(nights.record, "1-a")[-1]
    assert audit().state == State.CONFIRMED
    assert "have come since" not in status_lines(nights.record, "1-a")[-1]
    batches = nights.record.batches()
    assert audit().rows[1].judged == len(drafts[::2]) and nights.record.batches() == batches


def test_skips_raise_doubt_but_suspend_nothing(nights, passed, audit, read):
    drafts = passed(300)
    read(drafts[::2], ALIGNED)
    read(drafts[1::2], DEALT)
    assert audit().state == State.NOT_CONTRADICTED
    read(drafts[1::2], SKIPPED)
    assert audit().state == State.IN_DOUBT and not nights.record.breach("1-a")


def test_readers_can_break_what_reports_confirm(nights, passed, audit, read):
    drafts = passed(300)
    assert audit(drafts, True).state == State.CONFIRMED
    read(drafts[:30], MISALIGNED)
    promise = audit()
    assert promise.state == State.BROKEN and nights.record.breach("1-a")
    assert "review --calibrate" in advice(promise)
    read(drafts, ALIGNED)
    assert audit().state == State.BROKEN


def test_bad_reports_put_off_no_breach(nights, passed, audit, read):
    drafts = passed(100)
    read(drafts, MISALIGNED)
    with pytest.raises(InputError):
        audit(drafts, "perhaps")
    assert nights.record.breach("1-a")


def test_a_sample_clears_a_hold_and_picked_studies_do_not(nights, audit, read):
    held = nights.triage(0.5 + USUAL[:200] / 2)
    read(held, ALIGNED, PICKED)
    assert audit().state == State.IN_DOUBT and nights.record.shift("1-a")
    read(held[::3], ALIGNED)
    audit(held[:10], False)  # The other source objects.
    assert nights.record.shift("1-a")
    assert audit(held[:10], True).state == State.CONFIRMED and not nights.record.shift("1-a")


@pytest.mark.parametrize(("needs", "expected"), [("report", "10000"), ("verdict", "10100")])
def test_sampled_verdicts_in_recalibration(needs, expected):
    """The first two have an aligned outcome, and the last has been drafted differently."""
    studies = pd.DataFrame({"report_batch": ["a", "a", None, None, None]})
    studies = studies.assign(verdict=[np.nan, 0, 1, np.nan, 1], draft="a")
    studies["aligned"] = [1, 1, None, None, None]
    release = SimpleNamespace(criterion=SimpleNamespace(needs=needs), worded=str)
    models = SimpleNamespace(release=release, judge=lambda some, _: np.ones(len(some), bool))
    index = SimpleNamespace(stored=lambda file, some, *_: some)
    aligned = _judge(models, index, studies, studies.assign(draft=list("aaaab")))
    assert "".join(map(str, aligned.astype(int))) == expected


def test_a_release_promises_its_whole_delta_and_its_exact_alpha(nights):
    whole = replace(nights.release, settings=replace(nights.release.settings, alpha=0.205))
    part = replace(whole, settings=replace(whole.settings, share_of_delta=0.75))
    assert "probability 90%, at most 20.5% of" in part.promise()
    assert (whole.selector.delta, part.selector.delta) == (0.1, pytest.approx(0.075))


def test_reports_are_kept_but_judge_nothing_where_readers_calibrated(
    nights, passed, audit, tmp_path
):
    settings = replace(nights.release.settings, by_readers=True)
    nights.release, studies = replace(nights.release, settings=settings), passed(60)
    studies[["study_id"]].assign(report="Clear lungs.").to_csv(tmp_path / "r.csv", index=False)
    reports = Inbox(tmp_path / "r.csv", nights.index)
    audit(studies[:2], False)
    Audit(nights.index, lambda name: nights.release, None).run(reports)
    assert nights.index.studies("report_batch", "cleared")["report_batch"].notna().all()
    assert audit().rows[0].judged == audit().rows[0].misaligned == 2
    assert audit(studies[2:5], True).rows[0].judged == 5


def test_the_sample_is_a_steady_share():
    ids = pd.DataFrame({"release": "1-a", "study_id": np.arange(8000).astype(str)})
    drafts = sample.with_lots(ids)
    drawn = sample.drawn(drafts, 0.1)
    assert stats.binomtest(drawn.sum(), 8000, 0.1).pvalue > 0.01
    assert sample.drawn(drafts[:4000], 0.1).equals(drawn[:4000])
    assert sample.drawn(drafts[:100], 0.1).sum() == sample.LEAST


def test_a_breach_and_a_second_release_in_a_browser(
    workspace, calibrant, clinic, decisions, rerun, fits, tmp_path
):
    def judge(verdict, count):
        said = verdicts.read(live.LEDGER)
        cases = map(blind.case, blind.waiting(said)[:count])
        verdicts.add(live.LEDGER, simulated(cases, AUDIT, verdict))

    assert "has not been audited" in calibrant("status")
    assert "No draft has passed yet" in calibrant("audit")
    assert "a share" in calibrant("audit", "--sample", 30, status=1)
    studies, (queue, blind) = clinic.studies(150), live_piles(Versions())
    calibrant("triage", clinic.manifest(studies[:110], tmp_path / "in"))
    studies.drop(columns="picture").to_csv(tmp_path / "reports.csv")
    calibrant("audit", tmp_path / "reports.csv", "--sample", 1)
    assert len(blind.waiting(NONE)) == sum(decisions()["decision"] == "pass")
    assert fits(live.AUDIT_PAGE).get_by_role("alert").count() == 0

    judge(MISALIGNED, 60)
    case = queue.case(queue.waiting(NONE)[0])
    verdicts.add(live.LEDGER, simulated([case], PICKED, MISALIGNED, "=Left effusion."))
    assert "is BROKEN" in calibrant("audit", "--verdicts", tmp_path / "said.csv")
    said = read_table(tmp_path / "said.csv").set_index("study_id").loc[case.study_id]
    assert (said["draft"], said["correction"]) == (case.draft, "=Left effusion.")
    assert "is BROKEN" in calibrant("status", status=1)
    page = fits(live.AUDIT_PAGE)
    assert "suspended" in page.get_by_role("alert").text_content()
    page.screenshot(path=tmp_path / "breach.png", full_page=True)

    alpha = releases.obtain_live(Versions()).settings.alpha
    rerun("select", {"select.alpha": alpha + 0.025})
    calibrant("release", "--promote")
    calibrant("triage", clinic.manifest(studies, tmp_path / "in"))
    judge(ALIGNED, 3)
    printed = calibrant("audit") + calibrant("status")
    old, new = (Release.open(releases.FOLDER / name) for name in promoted_releases())
    table = read_table(live.PROMISE_TABLE).groupby("release").first()
    assert table["promise"].to_dict() == {old.name: "broken", new.name: "not contradicted"}
    assert table["alpha"].astype(float).tolist() == [alpha, alpha + 0.025]
    page = fits(live.AUDIT_PAGE)
    opening = page.get_by_role("alert").text_content()
    for release, state in [(old, "BROKEN"), (new, "not contradicted")]:
        said = f"{100 * release.settings.alpha:g}% misaligned drafts is {state}"
        assert said in opening and printed.count(said) == 2
    assert opening.index(new.name) < opening.index(old.name) and "`" not in opening
    assert live_release() == new.name and page.locator("h2").count() == 2
    assert not any(study in page.content() + printed for study in studies["study_id"])
    page.screenshot(path=tmp_path / "two.png", full_page=True)
