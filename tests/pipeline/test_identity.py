"""What changes a stage's identity, and that DVC is then right with no calibrant command."""

import shutil
from contextlib import chdir

import pytest

from calibrant.io import code
from calibrant.tasks import identity
from calibrant.tasks.graph import read_stages
from calibrant.tasks.settings.file import read_yaml, validate
from calibrant.workspace.params import assign

from .driver import ROOT, init
from .test_graph import loaded_by

TRAINING = {"finetune", "labeler", "classifier@digits"}
STATEMENT = "\nUNUSED = 1\n"


def identities(changes=None):
    values = assign(read_yaml(ROOT / "params.yaml"), {"compute.precision": "float32"})
    return identity.identities(validate(assign(values, changes or {})))


def differing(before, after):
    return {name for name in before if before[name] != after[name]}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("dvc.yaml", "params.yaml", "fingerprints.yaml"):
        shutil.copy(ROOT / name, name)
    return tmp_path


@pytest.fixture
def edit(folder, monkeypatch):
    """Edit a copy of the package, and get the stages whose identity changes."""
    litter = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(code.PACKAGE, folder / "calibrant", ignore=litter)
    monkeypatch.setattr(code, "PACKAGE", package)

    def edit(pattern, change):
        before, files = identities(), list(package.glob(pattern))
        assert files
        for file in files:
            file.write_text(change(file.read_text()))
        return differing(before, identities())

    return edit


def test_comments_and_docstrings_change_nothing(edit):
    assert not edit("io/*.py", lambda text: f'# A comment\n\n"""Other words."""\n{text}')


def test_code_that_all_share_changes_all_but_training(edit):
    changed = edit("io/artifacts.py", lambda text: text + STATEMENT)
    assert {"ingest", "generate", "select", "logits@digits"} <= changed
    assert not changed & TRAINING


@pytest.mark.parametrize(
    ("file", "reaches", "spares"),
    [
        ("tasks/select.py", {"select"}, {"fit", "features", "generate", "label", "nli"}),
        ("tasks/settings/selection.py", {"select"}, {"ingest", "generate", "label", "nli"}),
        ("tasks/settings/__init__.py", {"generate", "select"}, set()),
        ("tasks/settings/sets.py", {"calibrate@digits"}, {"ingest", "generate", "select"}),
        ("conformal/sets/confts.py", {"calibrate@digits"}, {"logits@digits", "generate", "fit"}),
        ("conformal/selection/*.py", {"select"}, {"ingest", "generate", "label", "nli"}),
        ("criteria/findings.py", {"judge"}, {"ingest", "generate", "label", "nli"}),
        ("report/page.html", {"report", "sets_report"}, {"select", "evaluate@digits"}),
    ],
)
def test_a_real_change_reaches_its_stages_alone(edit, file, reaches, spares):
    changed = edit(file, lambda text: text + STATEMENT)
    assert reaches <= changed
    assert not changed & (spares | TRAINING)


def test_only_its_version_retrains(edit):
    assert not edit("tasks/finetune.py", lambda text: text + STATEMENT) & TRAINING
    raised = edit("tasks/finetune.py", lambda text: text.replace("_VERSION = ", "_VERSION = 9"))
    assert raised & TRAINING == {"finetune"}


def test_other_hardware_reruns_the_networks_but_never_their_training(folder, monkeypatch):
    found = []
    for number, precision in enumerate(["float32", "bfloat16"]):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", str(number))
        monkeypatch.setattr(identity, "_ask_torch", lambda _, precision=precision: precision)
        found.append(identities({"compute.precision": "auto"}))
    assert differing(*found) == {"generate", "label", "embed", "nli", "logits@digits"}


@pytest.mark.parametrize(
    ("features", "changed"),
    [(["uncertainty", "image"], set()), (["image"], {"nli"}), (["uncertainty"], {"embed"})],
)
def test_features_switch_only_the_network_that_they_need(folder, features, changed):
    assert differing(identities(), identities({"fit.features": features})) == changed


@pytest.mark.parametrize(
    ("key", "value", "retrains"),
    [("shifted", None, False), ("train.epochs", 3, True), ("resize.side", 16, True)],
)
def test_a_classifier_depends_on_all_of_its_run_but_the_shifted_data(folder, key, value, retrains):
    def depends_on(changes):
        params = validate(assign(read_yaml(ROOT / "params.yaml"), changes))
        stage = read_stages(params)["classifier@digits"]
        assert not any(setting.startswith("sets") for setting in stage.settings)
        return identities(changes)[stage.name], stage.values(params)

    before, after = depends_on({}), depends_on({f"sets.runs.digits.{key}": value})
    assert [old != new for old, new in zip(before, after, strict=True)] == [retrains] * 2


def test_a_table_beside_the_demo_cohort_is_followed(folder):
    table, changes = folder / "manifest.csv", {"ingest.cohort": ["data/demo", "manifest.csv"]}
    table.write_text("patient_id\n1\n")
    before = identities(changes)
    table.write_text("patient_id\n1\n2\n")
    assert differing(before, identities(changes)) == {"ingest"}


def test_asking_writes_nothing_and_an_absent_input_keeps_its_hash(folder):
    table, recorded = folder / "seen.csv", (folder / "fingerprints.yaml").read_text()
    table.write_text("patient_id\n1\n")
    changes = {"holdout.trained_patients": "seen.csv"}
    asked = identities(changes)
    assert differing(identities(), asked) == {"holdout"}
    assert (folder / "fingerprints.yaml").read_text() == recorded
    assert not identity.FOLDER.exists()
    identity.write_identities(validate(assign(read_yaml(ROOT / "params.yaml"), changes)), asked)
    table.unlink()
    assert identities(changes) == asked


def test_with_nothing_changed_it_loads_no_heavy_library(folder):
    run = "from calibrant.tasks.__main__ import main; assert main('identity') == 0"
    with chdir(folder):
        assert "torch" in loaded_by(run)
        assert not loaded_by(run) & {"torch", "pandas", "numpy", "httpx", "dvc"}


@pytest.fixture
def own_cohort(env, manifest, tmp_path):
    """A workspace on a cohort that the test may change, where calibrant has only run `init`."""
    cohort = tmp_path / "cohort"
    shutil.copytree(manifest.parent, cohort, ignore=shutil.ignore_patterns("demo"))
    table = cohort / manifest.name
    return init(tmp_path / "workspace", env, "--profile", "demo", "--cohort", table), table


def drop_a_study(table):
    table.write_text("".join(table.read_text().splitlines(keepends=True)[:-1]))


def test_bare_dvc_repro_follows_the_cohort(own_cohort):
    workspace, table = own_cohort
    assert workspace.dvc("repro", "ingest").ran == {"demo", "ingest"}
    assert not workspace.dvc("repro", "ingest").ran
    drop_a_study(table)
    assert workspace.dvc("repro", "ingest").ran == {"ingest"}


def test_bare_dvc_repro_works_in_a_fresh_clone(env, tmp_path):
    workspace = init(tmp_path / "workspace", env)
    workspace.set({"demo.patients": 10})
    workspace.commit()
    assert workspace.clone(tmp_path / "clone").dvc("repro", "ingest").ran == {"demo", "ingest"}


@pytest.mark.slow
@pytest.mark.parametrize("how", ["--temp", "--queue"])
def test_experiments_find_the_cohort_the_inputs_and_the_store(own_cohort, how):
    workspace, table = own_cohort
    workspace.dvc("repro", "holdout")
    workspace.commit()
    before = workspace.outputs()
    drop_a_study(table)
    (workspace / "data/inputs").mkdir()
    (workspace / "data/inputs/seen.csv").write_text("patient_id\nnobody\n")
    setting = "holdout.trained_patients=data/inputs/seen.csv"
    printed = workspace.dvc("exp", "run", how, "-S", setting, "holdout").text
    if how == "--queue":
        printed = workspace.dvc("exp", "run", "--run-all").text
    assert "No id in holdout.trained_patients" in printed
    assert ", 0 to compute" in printed
    assert workspace.outputs() == before
    workspace.set({"holdout.trained_patients": "data/inputs/seen.csv"})
    assert not workspace.dvc("repro", "holdout").ran  # The experiment's results are taken.
    assert workspace.outputs()["data/ingest"] != before["data/ingest"]
