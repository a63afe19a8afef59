"""The validation document of a real release, read in a browser."""

import re
import shutil
import subprocess
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from scipy.stats import binomtest

from calibrant.io.artifacts import read_parquet
from calibrant.live import image_gate
from calibrant.live.release import Release
from calibrant.live.validation.groups import Column, Source
from calibrant.live.validation.trial import Trial
from calibrant.report.validation import validation_page
from calibrant.report.validation.results import Results
from calibrant.workspace import releases
from calibrant.workspace.versions import live_release

MARKUP = "<script>alert(1)</script> & patients"


def document(printed):
    return Path(re.search(r"Validation document: (.*)", printed)[1])


def read(path):
    """Its text, and its tables' rows by the names of their first column and of the row."""
    soup = BeautifulSoup(path.read_text("utf-8"), "html.parser")
    rows = [
        [[cell.text for cell in row.find_all(["th", "td"])] for row in table.find_all("tr")]
        for table in soup.find_all("table")
    ]
    tables = {head[0]: {row[0]: row[1:] for row in body} for head, *body in rows}
    return soup.body.get_text(" "), tables


def scored_test():
    return read_parquet(Path("data/fit/scores.parquet")).query("split == 'test'")


def open_live():
    return Release.open(releases.FOLDER / live_release())


def test_results_are_by_the_releases_own_gate_and_outlast_the_run(
    workspace, calibrant, rerun, fits, tmp_path, monkeypatch
):
    rerun("split", {"split.test": 0.45, "split.training": 0.3, "select.alpha": 0.5})
    monkeypatch.setattr(image_gate, "BARRED_SHARE", 0.05)
    tested, lock = scored_test(), Path("dvc.lock").read_bytes()
    people = tested[["patient_id"]].drop_duplicates().reset_index(drop=True)
    people["sex"] = np.where(people.index % 2, "F", MARKUP)
    people["age"] = 20 + people.index % 80
    people["gender"] = people["sex"].mask(people.index == 0, "F")
    people.to_csv(tmp_path / "people.csv", index=False)
    table = ("--table", tmp_path / "people.csv")
    first = document(calibrant("release", "--promote", "--by", "sex,age,date", *table))

    release = open_live()
    trial = Trial.load(Path("data/trials", release.name))
    familiar = trial.studies["familiar"].to_numpy()
    above = tested["score"] >= release.thresholds["all"]
    passed = above & familiar & (tested.groupby("patient_id").cumcount() < release.most_studies)
    assert 0 < passed.sum() < above.sum()
    text, tables = read(first)
    wrong = (passed & ~tested["aligned"]).sum()
    studies, shown, _, misaligned, *_ = tables["Overall"]["All"]
    assert [studies, shown, misaligned] == [str(len(tested)), str(passed.sum()), str(wrong)]
    women = tested["patient_id"].isin(people.loc[people["sex"] == "F", "patient_id"])
    assert tables["sex"]["F"][:2] == [str(women.sum()), str((passed & women).sum())]
    assert MARKUP in tables["sex"] and {"Draft", "Reference", "Condition", "date"} < set(tables)
    assert sum(int(row[0]) for row in tables["age"].values()) == len(tested)
    assert tables["File"]["generator/model.safetensors"] == [
        release.files["generator/model.safetensors"]
    ]
    assert "are generated" in text and "not about any one group" in text and "torch " in text
    cohort = read_parquet(Path("data/ingest/studies.parquet"))
    assert set(re.findall(r"\w+", text)).isdisjoint([*cohort["study_id"], *cohort["patient_id"]])
    assert str(tmp_path) not in first.read_text() and "data/" not in text
    assert release.ruling_out.promise() in text
    fits(first)

    # Again with other columns, when the run and the documents are gone.
    names, content = releases.names(), first.read_bytes()
    for folder in ("fit", "features", "ingest", "trials", "validation"):
        shutil.rmtree(Path("data", folder))
    second = document(calibrant("release", "--validate", "--by", "sex", *table))
    assert read(second)[1]["sex"] == tables["sex"] and "age" not in read(second)[1]
    assert second != first and first.read_bytes() == content
    assert document(calibrant("release", "--validate", 2, "--by", "sex", *table)) == second
    # Less the first document, this one would tell of one patient.
    third = document(calibrant("release", "--validate", "--by", "gender", *table))
    assert list(read(third)[1]["gender"]) == ["All other groups"]
    assert releases.names() == names and Path("dvc.lock").read_bytes() == lock
    release.verify()
    tracked = subprocess.check_output(["git", "ls-files", "data", "live/validation"], text=True)
    assert tracked.split() == ["data/.gitignore", *(f"live/validation/{n}.dvc" for n in names)]
    assert not subprocess.check_output(["git", "status", "--porcelain", "live"])


def test_a_column_is_refused_before_anything_is_released(workspace, calibrant, tmp_path):
    scored_test().to_csv(tmp_path / "scores.csv")
    table = ("--table", tmp_path / "scores.csv")
    for arguments, cause in [
        (["--by", "sex"], "the cohort has no column 'sex'"),
        (["--by", "patient_id", *table], "'patient_id' is an id"),
        (["--by", "sex", "--rollback"], "--by goes with"),
        (["--validate", *table], "--table needs --by"),
    ]:
        printed = calibrant("release", *arguments, status=1)
        assert cause in printed and "Release 1" not in printed


@pytest.mark.slow
def test_a_table_of_other_patients_holds_up_no_release(workspace, calibrant, rerun, tmp_path):
    rerun("select", {"select.alpha": 0.9})
    (tmp_path / "other.csv").write_text("patient_id,sex\nnobody,F\n")
    options = ("--promote", "--by", "sex", "--table", tmp_path / "other.csv")
    printed = calibrant("release", *options, status=1)
    assert "none of the test studies" in printed and "It is live" in printed
    assert "Overall" in read(document(calibrant("release", "--validate", 2)))[1]


@pytest.mark.slow
def test_a_recalibrated_release_is_tested_under_its_new_threshold(
    workspace, calibrant, clinic, tmp_path
):
    studies = clinic.studies(60)
    calibrant("triage", clinic.manifest(studies, tmp_path / "in"))
    studies.drop(columns="picture").to_csv("reports.csv")
    calibrant("audit", "reports.csv")
    old = open_live()
    text, tables = read(document(calibrant("release", "--recalibrate", "2026-01-01", "--promote")))
    new, trial = open_live(), Trial.load(Path("data/trials", old.name))
    first = trial.studies.groupby("patient_id").head(new.most_studies)
    passed = (first["score"] >= new.thresholds["all"]).sum()
    assert Trial.load(Path("data/trials", new.name)).decided(new)["passed"].sum() == passed
    assert passed != trial.decided(old)["passed"].sum()
    assert tables["Overall"]["All"][0] == str(len(scored_test())) and "original cohort" in text
    assert tables["Use"]["Calibration"][0] == str(len(new.calibration))
    assert "studies from 2026." in text and "2026-01" not in text


def test_another_gate_judges_the_test_images_anew(released, tmp_path):
    release = Release.open(next((released / "data/releases").glob("1-*")))
    trial = Trial.load(released / "data/trials" / release.name)
    barred = trial.studies.assign(score=-np.inf, familiar=False)
    old = Trial(replace(trial.facts, gate="another"), barred)
    assert old.under(release, released / "data/ingest").studies.equals(trial.studies)
    assert old.under(release, tmp_path).studies is None


def test_a_release_that_kept_no_test_says_so(workspace, calibrant):
    shutil.rmtree("live/trials")
    text, tables = read(document(calibrant("release", "--validate")))
    assert "has no test of the release" in text and "Overall" not in tables
    assert tables["Use"]["Calibration"][0] == str(len(open_live().calibration))
    assert "no test results" in calibrant("release", "--validate", "--by", "date", status=1)


@pytest.fixture
def simulated(released, tmp_path):
    """The document for 400 simulated test patients. All pass; `wrong` of 100 at site B err."""
    release = Release.open(next((released / "data/releases").glob("1-*")))
    trial = Trial.load(released / "data/trials" / release.name)
    ids = pd.Series([f"new{at}" for at in range(400)])
    sites = pd.DataFrame({"site": ["B"] * 100 + ["A"] * 300})

    def write(wrong, alpha=0.2, settings=(), **facts):
        studies = trial.studies.iloc[[0] * 400].reset_index(drop=True)
        aligned = (ids.index >= wrong) & (ids.index < 400 - 12 * (wrong > 10))
        studies = studies.assign(study_id=ids, patient_id=ids, score=np.inf, aligned=aligned)
        changed = replace(release.settings, alpha=alpha, **dict(settings))
        results = Results.of(
            replace(release, settings=changed),
            Trial(replace(trial.facts, **facts), studies),
            {"site": Column.read(Source(sites, ids), "site")},
            [],
        )
        validation_page(results, date(2027, 1, 4)).save(tmp_path / "page.html")
        return read(tmp_path / "page.html")

    return write


def test_a_group_above_alpha_is_flagged_and_only_the_promise_raises_the_alarm(simulated):
    text, tables = simulated(40)
    low, high = binomtest(40, 100).proportion_ci()
    assert tables["site"]["B"][3:] == ["40", "40.0%", f"{low:.1%} to {high:.1%}", "above alpha"]
    assert tables["site"]["A"][-1] == "" and "in these groups. site: B." in text
    assert "clearly within alpha" in text and "Action needed" not in text
    assert "does not prove it" in simulated(40, alpha=0.14)[0]
    text, _ = simulated(40, alpha=0.05)
    assert "Action needed" in text and "contradicts" in text
    text, _ = simulated(40, alpha=0.05, settings={"by_readers": True})
    assert "Action needed" not in text and "test errors are by the automatic criterion" in text


def test_a_few_errors_are_bounded_and_not_told(simulated):
    assert simulated(3) == simulated(7)
    assert "At most 10 of those were misaligned: 2.5% or less" in simulated(3)[0]
    assert "clearly within alpha" in simulated(3)[0]


def test_an_endpoint_is_named_without_its_address_prompt_or_folder(simulated):
    spec = {"kind": "endpoint", "url": "http://127.0.0.1:9/v1", "model": "/srv/secret/med-7b"}
    spec |= {"prompt": "secret {image}", "key_variable": "SECRET", "revision": "spring"}
    text, _ = simulated(40, settings={"generator": spec})
    assert "med-7b, revision spring" in text
    assert "secret" not in text.lower() and "127.0" not in text
