"""dvc.yaml against the code that it runs, and what each part of the package may import."""

import ast
import graphlib
import re
import subprocess
import sys
from collections import defaultdict

import pytest
from ruamel.yaml import YAML

from .driver import ROOT

STAGES = {
    name: stage.get("do", stage)
    for name, stage in YAML(typ="safe").load(ROOT / "dvc.yaml")["stages"].items()
    if name != "identity"
}
UNTRACKED = ("compute.device", "compute.ray")
# The identity says whether these two run their network, which is all that they read of `fit`.
# It also holds the run of a classifier.
SWITCHED = {"embed": "fit.features", "nli": "fit.features", "classifier": "sets.runs"}
# What each property of the settings is made from.
DERIVED = {
    "ingest.is_demo": "ingest.cohort",
    "labeler.pretrained": "labeler.base",
    "nli_model": "nli.model",
    "generator_spec": "generate.model",
    "sampling": "generate",
    "sets.model_dump": "sets.alpha",
    "criterion_spec": "criterion",
    "image_encoder": "embed.encoder",
}
# The identity holds these for the stages that read them.
IDENTIFIED = {
    "answers": ("ingest", "labeler", "label", "generate", "features"),
    "ingest.task": ("generate",),
    "prompt_columns": ("ingest", "generate", "embed"),
    "ingest.image_size": ("generate",),  # through the images themselves
}


@pytest.mark.parametrize("name", STAGES)
def test_every_stage_depends_on_its_own_identity_and_on_no_source_file(name):
    stage = STAGES[name]
    assert stage["deps"][0] == f"data/identity/{stage['cmd'].split()[-1]}.json"
    assert all(dep.startswith(("data/", "${")) for dep in stage["deps"])


@pytest.mark.parametrize("name", STAGES)
def test_every_setting_that_a_stage_reads_is_among_its_params(name):
    source, declared = (ROOT / f"tasks/{name}.py").read_text(), STAGES[name].get("params", [])
    for derived, setting in DERIVED.items():
        source = source.replace(f"params.{derived}", f"params.{setting}")
    for key in re.findall(r"\bparams\.(\w+(?:\.\w+)?)", source):
        if name in IDENTIFIED.get(key, ()):
            continue
        assert key in (*UNTRACKED, SWITCHED.get(name)) or any(
            f"{key}.".startswith(f"{entry}.") or entry == key + ".${key}" for entry in declared
        ), key


@pytest.fixture(scope="module")
def imports():
    """By folder or top-level module: the others, and the outside packages, that it imports."""
    found = defaultdict(set)
    patterns = ("calibrant/**/*.py", "flows/**/*.py", "tasks/**/*.py")
    for file in (file for pattern in patterns for file in ROOT.glob(pattern)):
        part = file.relative_to(ROOT).as_posix().removeprefix("calibrant/").split("/")[0]
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                names = ((prefix + alias.name).removeprefix("calibrant.") for alias in node.names)
                found[part.removesuffix(".py")] |= {name.split(".")[0] for name in names}
    return {part: names - {part} for part, names in found.items()}


def test_imports_run_one_way(imports):
    allowed = {
        "prefect": {"flows"},
        "dvc": {"workspace"},
        "flows": {"commands"},
        "workspace": {"flows", "commands"},
        "tasks": {"flows", "commands", "workspace"},
        "ruamel": {"workspace", "tasks"},
    }
    for name, parts in allowed.items():
        assert {part for part in imports if name in imports[part]} <= parts, name


def test_no_two_parts_import_each_other(imports):
    graphlib.TopologicalSorter(imports).prepare()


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
