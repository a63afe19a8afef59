"""Real Prefect and real DVC share one graph and one cache."""

import json
import re
import shutil
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from .driver import EVERY_STAGE


def test_one_command_runs_both_flows_and_leaves_only_dvcs_record(first_run):
    workspace, outcome, status = first_run
    assert outcome.stages("Completed") == EVERY_STAGE
    for flow in ("reports", "sets"):
        assert f"Report: {workspace / 'data/report' / flow}.html" in outcome.text
        assert "<img" in (workspace / f"data/report/{flow}.html").read_text()
    assert status == "?? dvc.lock\n"


def prefect_states(workspace):
    with closing(sqlite3.connect(workspace / "data/.prefect/prefect.db")) as database:
        return Counter(database.execute("select name, state_name from task_run"))


def test_after_a_run_there_is_nothing_to_do_and_no_server_starts(finished):
    assert not finished.dvc("repro").ran
    assert finished.run().stages("Cached") == EVERY_STAGE
    assert prefect_states(finished) == Counter((stage, "Completed") for stage in EVERY_STAGE)
    assert finished.git("status", "--porcelain") == ""


def test_a_restore_leaves_what_dvc_itself_would(finished):
    record = sorted((finished / "dvc.lock").read_text().splitlines())
    page = (finished / "data/report/reports.html").read_bytes()
    (finished / "dvc.lock").unlink()
    for folder in ("ingest", "identity", "logits"):
        shutil.rmtree(finished / "data" / folder)
    (finished / "data/report/reports.html").write_text("edited")
    (finished / "data/select/stray.txt").touch()
    assert finished.run().stages("Cached") == EVERY_STAGE
    assert sorted((finished / "dvc.lock").read_text().splitlines()) == record
    assert (finished / "data/report/reports.html").read_bytes() == page
    assert finished.is_up_to_date()


def test_check_tries_settings_without_writing(finished):
    def files():
        names = ["params.yaml", "fingerprints.yaml", "dvc.lock", "data/identity/*"]
        return {file: file.read_bytes() for name in names for file in finished.path.glob(name)}

    before = files()
    changes = ["--set=select.alpha=0.4", "--set=sets.runs={own: {data: absent.npz}}"]
    plan = finished.calibrant("check", *changes, fails=True).text
    assert "would run: select.alpha changed" in plan
    assert re.search(r"fit +up to date", plan)
    assert re.search(r"calibrate@own +would run", plan)
    assert "absent.npz does not exist" in plan
    assert files() == before


@pytest.mark.slow
def test_dvc_alone_makes_the_same_bytes_and_a_run_then_has_nothing_to_do(
    first_run, new_workspace, tmp_path
):
    workspace = new_workspace(tmp_path / "elsewhere")
    assert workspace.dvc("repro").ran == EVERY_STAGE
    assert workspace.outputs() == first_run[0].outputs()
    assert workspace.run().stages("Cached") == EVERY_STAGE


def test_alpha_reruns_only_selection_and_dvcs_views_follow(finished):
    finished.set({"select.alpha": 0.4})
    plan = finished.calibrant("check", "reports").text
    assert "would run: select.alpha changed" in plan
    assert plan.count("would run") == 2
    before, ran = prefect_states(finished), {"select", "report"}
    assert finished.run(settings={"select.alpha": 0.35}).ran == ran
    assert prefect_states(finished) - before == Counter(
        (stage, "Completed" if stage in ran else "Cached") for stage in EVERY_STAGE
    )
    change = json.loads(finished.dvc("params", "diff", "--json").text)["params.yaml"]
    assert (list(change), change["select.alpha"]["new"]) == (["select.alpha"], 0.35)
    assert "data/metrics/select.json" in finished.dvc("metrics", "show").text
    finished.dvc("plots", "show")
    assert "data/plots/power.csv" in (finished / "dvc_plots/index.html").read_text()

    assert finished.dvc("exp", "run", "-S", "select.alpha=0.45").ran == {"select", "report"}
    assert "0.45" in (finished / "data/report/reports.txt").read_text()
    back = finished.run("reports", settings={"select.alpha": 0.35})
    assert not back.ran
    assert "0.35" in (finished / "data/report/reports.txt").read_text()


@pytest.mark.slow
def test_a_change_of_code_reruns_that_stage_and_what_follows(finished, tmp_path):
    task = finished.use_own_package(tmp_path / "edited") / "tasks/select.py"
    task.write_text(
        task.read_text() + "\n_run = run\n\n\ndef run(params):\n    _run(params)\n"
        "    open('data/select/extra.txt', 'w').write('more')\n"
    )
    assert finished.run().ran == {"select", "report"}


def test_a_failure_in_one_flow_leaves_the_others_results(finished):
    (finished / "broken.npz").write_text("not logits")
    outcome = finished.run(
        fails=True, settings={"sets.runs": "{own: {data: broken.npz}}", "select.alpha": 0.3}
    )
    assert outcome.stages("Failed") == {"logits@own"}
    assert outcome.stages("Completed") == {"classifier@own", "select", "report"}
    assert "broken.npz" in outcome.text
    assert "the sets flow failed" in outcome.text
    assert "0.3" in (finished / "data/report/reports.txt").read_text()


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (
            "p = Path('params.yaml'); p.write_text(p.read_text().replace('seed: 0', 'seed: 1'))",
            "seed",
        ),
        ("Path('data/holdout/rest.parquet').touch()", "data/holdout/rest.parquet"),
    ],
)
def test_an_input_edited_mid_stage_is_not_recorded(finished, tmp_path, edit, named):
    task = finished.use_own_package(tmp_path / "edited") / "tasks/split.py"
    task.write_text(
        f"{task.read_text()}\nfrom pathlib import Path\n_run = run\n\n\n"
        f"def run(params):\n    _run(params)\n    {edit}\n"
    )
    record = (finished / "dvc.lock").read_text()
    outcome = finished.dvc("repro", "--force", "--single-item", "split", fails=True)
    assert f"{named} changed while split ran" in outcome.text
    assert (finished / "dvc.lock").read_text() == record


@pytest.mark.parametrize("changed", ["report", "image"])
def test_a_changed_report_or_image_is_noticed(finished, manifest, tmp_path, changed):
    folder = tmp_path / "cohort"
    shutil.copytree(manifest.parent, folder, ignore=shutil.ignore_patterns("demo"))
    (finished / "data/cohort").unlink()
    (finished / "data/cohort").symlink_to(folder / manifest.name)
    if changed == "report":
        assert "would run" not in finished.calibrant("check", "reports").text
        (folder / manifest.name).write_text(manifest.read_text().replace("No ", "no ", 1))
    else:
        first, second = sorted(folder.glob("*.jpg"))[:2]
        first.write_bytes(second.read_bytes())
    assert "its code or outside input changed" in finished.calibrant("check").text
