"""dvc.yaml against the code that it runs, and what each part of the package may import."""

import ast
import re
import subprocess
import sys

import pytest
from ruamel.yaml import YAML

from calibrant.tasks.settings.file import load_params
from calibrant.tasks.sources import sources

from .imports import ROOT, imported_files

STAGES = {
    name: stage.get("do", stage)
    for name, stage in YAML(typ="safe").load(ROOT / "dvc.yaml")["stages"].items()
}
UNTRACKED = ("compute.device", "compute.ray")


@pytest.mark.parametrize("name", STAGES)
def test_deps_are_exactly_the_code_that_the_stage_imports(name):
    listed = {dep for dep in STAGES[name]["deps"] if dep.startswith("calibrant/")}
    assert listed == imported_files(name)


@pytest.mark.parametrize("name", STAGES)
def test_every_setting_that_a_stage_reads_is_among_its_params(name):
    tasks = [file for file in imported_files(name) if file.startswith("calibrant/tasks/")]
    source = "".join((ROOT / file).read_text() for file in tasks)
    declared = [key for key in STAGES[name].get("params", []) if isinstance(key, str)]
    source = source.replace("ingest.is_demo", "ingest.cohort").replace(
        "labeler.pretrained", "labeler.base"
    )
    for key in re.findall(r"\bparams\.(\w+(?:\.\w+)?)", source):
        assert key in UNTRACKED or any(
            f"{key}.".startswith(f"{entry}.") or entry == key + ".${key}" for entry in declared
        ), key


def test_stages_with_outside_inputs_depend_on_their_fingerprints():
    keys = {
        name: entry["fingerprints.yaml"]
        for name, stage in STAGES.items()
        for entry in stage.get("params", [])
        if isinstance(entry, dict)
    }
    outside = [stage.replace("@digits", "") for stage in sources(load_params(ROOT / "params.yaml"))]
    assert keys == {
        name: [f"{name}_${{key}}" if name in ("classifier", "logits") else name] for name in outside
    }


def test_only_flows_and_workspace_commands_know_prefect_or_dvc():
    allowed = {
        "prefect": ("flows",),
        "dvc": ("workspace",),
        "calibrant.flows": ("flows", "commands"),
        "calibrant.workspace": ("flows", "commands", "workspace"),
        "calibrant.tasks": ("flows", "commands", "workspace", "tasks"),
    }
    for file in (
        *ROOT.glob("calibrant/**/*.py"),
        *ROOT.glob("flows/*.py"),
        *ROOT.glob("tasks/**/*.py"),
    ):
        part = file.relative_to(ROOT).as_posix().removeprefix("calibrant/").split("/")[0]
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                module = getattr(node, "module", None) or node.names[0].name
                for package, parts in allowed.items():
                    assert not f"{module}.".startswith(f"{package}.") or part in parts, file


def loaded_by(code):
    script = f"import sys, contextlib\nwith contextlib.suppress(SystemExit):\n {code}\n"
    done = subprocess.run(
        [sys.executable, "-c", f"{script}print(*sys.modules)"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines()[-1].split())


@pytest.mark.parametrize(
    "code",
    [
        "import calibrant; calibrant.select, calibrant.PredictionSets",
        "from calibrant.cli import main; main(['--help'])",
        "from calibrant.cli import main; main(['run', '--help'])",
    ],
)
def test_the_library_and_help_start_without_torch_prefect_or_dvc(code):
    assert not loaded_by(code) & {"torch", "prefect", "dvc"}


def test_models_import_where_only_torch_and_transformers_are_installed():
    absent = ["pandas", "pyarrow", "scipy", "sklearn", "datasets", "pydantic", "dvc", "prefect"]
    files = [file.relative_to(ROOT) for file in ROOT.glob("calibrant/models/**/[!_]*.py")]
    modules = [".".join(file.with_suffix("").parts) for file in files]
    code = f"sys.modules.update(dict.fromkeys({absent})); import {', '.join(modules)}"
    assert set(modules) <= loaded_by(code)
