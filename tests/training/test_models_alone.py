"""`models/` runs on a worker that has only torch, transformers, NumPy and Pillow."""

import re
import subprocess
import sys
from importlib.metadata import packages_distributions, requires
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROGRAM = """
import importlib, sys
absent, modules = (argument.split() for argument in sys.argv[1:])
sys.modules.update(dict.fromkeys(set(absent) - set(sys.modules)))
for name in modules:
    importlib.import_module(name)
print(*(name for name in sys.modules if name.startswith("calibrant.")))
"""


def plain(name):
    return re.sub(r"[-_.]+", "-", name).lower()


def test_models_import_with_torch_transformers_numpy_and_pillow_alone():
    installed = {name: set(map(plain, owners)) for name, owners in packages_distributions().items()}
    present, waiting = {"calibrant"}, ["torch", "transformers", "numpy", "pillow"]
    while waiting:
        name = plain(waiting.pop())
        if name not in present and any(name in owners for owners in installed.values()):
            present.add(name)
            needs = [need for need in requires(name) or [] if "extra ==" not in need]
            waiting += [re.match(r"[\w.-]+", need)[0] for need in needs]
    absent = {name for name, owners in installed.items() if not owners & present}
    absent = absent - sys.stdlib_module_names | {"pydantic"}
    assert {"pandas", "scipy", "timm", "dvc"} <= absent

    files = [file.relative_to(ROOT) for file in ROOT.glob("calibrant/models/**/*.py")]
    modules = [".".join(file.with_suffix("").parts).removesuffix(".__init__") for file in files]
    command = [sys.executable, "-c", PROGRAM, " ".join(absent), " ".join(modules)]
    loaded = set(subprocess.check_output(command, text=True).split())
    assert set(modules) <= loaded
    small = "allocator conditions errors progress io io.atomic io.formats io.hashes io.lots"
    assert loaded - set(modules) <= {f"calibrant.{name}" for name in small.split()}
