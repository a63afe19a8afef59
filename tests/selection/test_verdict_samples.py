"""Simulated readers judge a sample of generated drafts, through the stages and the ledger."""

import json
import shutil
from contextlib import chdir

import numpy as np
import pandas as pd
import pytest

from calibrant import Selector
from calibrant.alignment.splits import Shares, assign
from calibrant.conformal.patients import earlier_studies
from calibrant.errors import InputError
from calibrant.io.artifacts import read_json, read_parquet, write_parquet
from calibrant.live import verdicts
from calibrant.live.ledger import Ledger
from calibrant.live.verdicts import AUDIT, CALIBRATION, PICKED
from calibrant.review import calibration
from calibrant.tasks import ledger as stage_ledger

DECIDING = ["judge", "fit", "select"]
NOBODY = pd.DataFrame(columns=verdicts.COLUMNS, dtype="str")


def table(folder, name):
    return read_parquet(folder / f"data/{name}.parquet")


def metrics(folder, stage):
    return json.loads((folder / f"data/metrics/{stage}.json").read_text())


def rows(drafts, said, job=CALIBRATION, reader="simulated"):
    cells = {"job": job, "release": "", "correction": "", "reader": reader, "verdict": said}
    found = pd.DataFrame(
        {"study_id": drafts.index, "draft": drafts.map(verdicts.digest).to_numpy()}
    )
    found = found.assign(**cells, at="2026-03-04T05:06:07+00:00")
    return found.assign(id=found.sum(axis=1))


class Readers:
    """Stricter than the labeler: they also reject a fifth of what it accepts."""

    def __init__(self, folder):
        self.folder, self.ledger = folder, Ledger(folder / "data/ledger")
        judged = table(folder, "judge/verdicts").set_index("study_id")
        self.labeler = judged["aligned"]
        self.truth = self.labeler & (np.arange(len(judged)) % 5 > 0)

    @property
    def drafts(self):
        return table(self.folder, "features/features").set_index("study_id")["draft"]

    def draw(self, size):
        known = calibration.read(self.ledger), verdicts.read(self.ledger)
        sample = calibration.draw(table(self.folder, "split/splits"), size, 0, *known)
        calibration.add(self.ledger, sample)
        return sample.study_ids

    def judge(self, ids, said=None, **who):
        said = said or np.where(self.truth[ids], verdicts.ALIGNED, verdicts.MISALIGNED)
        verdicts.add(self.ledger, rows(self.drafts[ids], said, **who))

    def calibrating(self):
        scores = table(self.folder, "fit/scores").set_index("study_id")
        return scores[scores["split"] == "calibration"]


@pytest.fixture
def readers(workspace):
    return Readers(workspace)


def test_all_verdicts_calibrate_and_the_labeler_trains(workspace, readers, run, open_page):
    ids = readers.draw(300)
    readers.judge(ids[2:])
    readers.judge(ids[:1], verdicts.SKIPPED)
    readers.judge(ids[1:2], verdicts.DEALT)
    disputed = next(study for study in ids[2:] if readers.truth[study])
    readers.judge([disputed], verdicts.MISALIGNED, reader="simulated too")
    readers.truth[[*ids[:2], disputed]] = False
    run(workspace, [*DECIDING, "study", "report"], select={"alpha": 0.5})

    scores = table(workspace, "fit/scores").set_index("study_id")
    assert 300 <= len(ids) < 306 and set(readers.calibrating().index) == set(ids)
    assert scores.loc[ids, "aligned"].equals(readers.truth[ids])
    others = scores.drop(ids)
    assert others["aligned"].equals(readers.labeler.drop(ids))
    assert (others["split"] == "training").sum() > 250
    assert scores[scores["split"] != "unused"].groupby("patient_id")["split"].nunique().max() == 1
    assert read_json(workspace / "data/select/certificate.json")["thresholds"]["all"]

    counts = pd.crosstab(readers.labeler[ids[2:]], readers.truth[ids[2:]])
    agreement = metrics(workspace, "judge")["agreement"]
    assert agreement["only_labeler"] == counts.loc[True, False] > 20
    assert agreement["interval"][0] < np.trace(counts) / (len(ids) - 2) == agreement["share"]
    page = open_page(workspace / "data/report/reports.html")
    text = page.inner_text("body")
    for phrase in ("As of 2026-03-04", "misaligned by the labeler", "2 of them skipped"):
        assert phrase in text
    cells = page.locator("tr:has(td:text-is('The labeler: aligned')) td").all_inner_texts()
    assert cells[1:] == [str(counts.loc[True, said]) for said in (True, False)]
    assert "secret" not in text.lower()


def test_only_a_whole_sample_of_the_present_drafts_calibrates(finished, workspace, readers, run):
    ids = readers.draw(100)
    readers.judge(ids[:-1])
    for job in (AUDIT, PICKED):
        readers.judge(ids, job=job)
    run(workspace, [*DECIDING, "report"])
    assert table(workspace, "fit/scores").equals(table(finished, "fit/scores"))
    assert "the labeler, not readers, calib" in (workspace / "data/report/reports.txt").read_text()

    readers.judge(ids[-1:])
    more = readers.draw(200)
    readers.judge(more[len(ids) : 150])
    run(workspace, DECIDING)
    assert more[: len(ids)] == ids and set(readers.calibrating().index) == set(ids)

    readers.judge(more[150:])
    run(workspace, DECIDING)
    assert set(readers.calibrating().index) == set(more)
    assert read_json(workspace / "data/judge/sample.json")["share_of_delta"] == 3 / 16

    features = table(workspace, "features/features")
    features.loc[features["study_id"] == ids[50], "draft"] += " Retrained."
    write_parquet(features, workspace / "data/features/features.parquet")
    shutil.rmtree(workspace / "data/judge")
    run(workspace, ["judge"])
    assert metrics(workspace, "judge") == {
        "judged_by": "criterion",
        "drawn": len(more),
        "waiting": 1,
    }


def test_a_sample_outlives_a_new_seed_and_a_grown_cohort_and_never_shrinks():
    studies = pd.DataFrame({"study_id": np.arange(900), "patient_id": np.arange(900) // 3})
    studies = studies.astype("str").assign(split=["training", "test", "calibration"] * 300)
    studies["split"] = studies["split"].to_numpy()[np.arange(900) // 3]
    typo = calibration.draw(studies[:600], 300, 0, [], NOBODY)
    first = calibration.draw(studies[:600], 30, 0, [typo], NOBODY)
    assert first.look == 1 and first.study_ids == typo.study_ids[:30]
    assert "test" not in set(studies.set_index("study_id")["split"][typo.study_ids])

    known = [typo, first], rows(pd.Series("text", first.study_ids[:1]), verdicts.DEALT)
    for size in (None, 30):
        assert calibration.draw(studies, size, 1, *known) == first
    larger = calibration.draw(studies, 60, 1, *known)
    assert larger.look == 2 and larger.study_ids[:30] == first.study_ids
    assert len(set(larger.study_ids)) == 60
    mended = calibration.draw(studies[studies["study_id"] != first.study_ids[5]], None, 0, *known)
    assert mended.look == 2 and len(set(mended.study_ids) - set(first.study_ids)) == 3
    for size, message in ((10, "can't be made smaller"), (601, "more than the 600"), (0, "1 or")):
        with pytest.raises(InputError, match=message):
            calibration.draw(studies, size, 0, *known)


def test_only_verdicts_for_calibration_change_what_dvc_sees(workspace, readers, run):
    ids = readers.draw(50)
    with chdir(workspace):
        before = stage_ledger.fingerprint()
        readers.judge(ids, job=AUDIT)
        with readers.ledger.adding("triage") as folder:
            readers.ledger.write_record(folder, {})
        assert stage_ledger.fingerprint() == before
        readers.judge(ids)
        assert stage_ledger.fingerprint() != before
    next(workspace.glob("data/ledger/*/*4-review/verdicts.parquet")).unlink()
    with pytest.raises(InputError, match="missing or damaged"):
        run(workspace, ["judge"])
    run(workspace, ["judge"], judge={"readers": False})


@pytest.mark.parametrize("references", [True, False])
def test_a_table_may_have_verdicts_for_a_random_sample(workspace, readers, run, references):
    given = readers.truth.sample(300, random_state=0)
    write_parquet(given.reset_index(), workspace / "data/generate/verdicts.parquet")
    if not references:
        rest = table(workspace, "holdout/rest").assign(report="")
        write_parquet(rest, workspace / "data/holdout/rest.parquet")
    with pytest.raises(InputError, match="for 300 of 900 held-out studies"):
        run(workspace, ["judge"])
    run(workspace, [*DECIDING, "study", "report"], judge={"sampled_at_random": True})

    known, most = readers.calibrating(), read_json(workspace / "data/select/certificate.json")
    place = table(workspace, "fit/scores").set_index("study_id").groupby("patient_id").cumcount()
    assert most["most_studies"] == 6  # the cohort's limit, where the sample's own would be lower
    assert known["aligned"].to_dict() == given[place[given.index] < 6].to_dict()
    assert (metrics(workspace, "fit")["predictor"] == "agreement") != references or (
        not metrics(workspace, "fit")["studies"]["training"]
    )
    assert ("fdr" in metrics(workspace, "select")) == references
    said = (workspace / "data/report/reports.txt").read_text()
    assert ("their errors are not measured" in said) != references


def population(rng, count):
    """Repeat patients, whose studies share most of their score and their luck."""
    patients = np.arange(count).repeat(rng.geometric(0.6, count))
    score = rng.normal(size=count)[patients] + 0.5 * rng.normal(size=len(patients))
    return patients, score, 2.5 * score + 0.5 + rng.logistic(size=count)[patients] > 0


def simulate(rng, future, sizes):
    """(batch's error, threshold's true error) by readers at each size, and last by a labeler that
    misses most errors."""
    patients, score, right = population(rng, 1000)
    lenient = right | (rng.random(len(right)) < 0.6)
    ids, seed = pd.Series(patients).astype("str"), int(rng.integers(2**31))
    splits = assign(ids, Shares(0, 0.4, 0.3), seed)
    studies = pd.DataFrame({"study_id": ids.index.astype("str"), "patient_id": ids})
    samples, test = [], splits == "test"

    def errors(aligned, sample, delta):
        known, most = studies["study_id"].isin(sample.study_ids).to_numpy(), sample.most_studies
        selector = Selector(0.2, delta)
        selector.fit(score[known], aligned[known], patients[known], most_studies=most)
        batch = right[test][selector.select(score[test], patients[test]).selected]
        earlier, scores, truth = future
        stream = truth[(scores >= selector.thresholds_[None]) & (earlier < most)]
        return [(~passed).sum() / max(len(passed), 1) for passed in (batch, stream)]

    for size in sizes:
        dealt = pd.DataFrame({"study_id": samples[-1].study_ids if samples else []})
        known = samples, dealt.assign(job=CALIBRATION)
        samples.append(calibration.draw(studies.assign(split=splits), size, seed, *known))
    spent = [errors(right, one, 0.1 * calibration.share_of_delta(one.look)) for one in samples]
    return [*spent, errors(lenient, samples[0], 0.1)]


@pytest.mark.parametrize("runs", [30, pytest.param(400, marks=pytest.mark.slow)])
def test_the_guarantee_holds_for_readers_whatever_the_labeler_misses(runs):
    rng = np.random.default_rng(0)
    patients, *later = population(rng, 100_000)
    future = earlier_studies(patients), *later
    found = np.array([simulate(rng, future, [300, 450, 600]) for _ in range(runs)])
    batch, stream, labeler = found[:, 0, 0], found[:, :-1, 1], found[:, -1]
    # A user who enlarges the sample twice, and keeps the threshold that passes most.
    broken = (stream.max(axis=1) > 0.2).mean()
    assert 0.15 < batch.mean() < 0.2 + 2 * batch.std() / np.sqrt(runs)
    assert broken <= 0.1 + 2 * np.sqrt(0.09 / runs) and (stream[:, 0] > 0).mean() > 0.8
    assert labeler[:, 0].mean() > 0.3 and (labeler[:, 1] > 0.2).mean() > 0.9
