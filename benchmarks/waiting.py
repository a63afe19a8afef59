"""How long `calibrant run` takes when it has little or nothing to compute.

python benchmarks/waiting.py FOLDER [--beside CHECKOUT] [--repeats 3] [--set KEY=VALUE ...]

Each checkout first runs the demo once, in a workspace under FOLDER, which later calls reuse. The
checkouts then take turns at each case, and the table gives the medians.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

CALIBRANT = "import sys; from calibrant.cli import main; sys.exit(main())"


@dataclass
class Checkout:
    source: Path
    folder: Path

    def call(self, workspace: str, *arguments: object) -> tuple[float, float, str]:
        """Wall seconds, CPU seconds, and what it printed."""
        (self.folder / workspace).mkdir(parents=True, exist_ok=True)
        start, before = time.perf_counter(), _cpu_of_children()
        done = subprocess.run(
            [sys.executable, "-P", "-c", CALIBRANT, *map(str, arguments)],
            cwd=self.folder / workspace,
            env=os.environ | {"PYTHONPATH": str(self.source)},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            sys.exit(done.stderr)
        return time.perf_counter() - start, _cpu_of_children() - before, done.stdout

    def init(self, workspace: str) -> None:
        self.call(workspace, "init", ".", "--shared-cache", self.folder / "cache")

    def run(self, workspace: str, expected: int, *arguments: str) -> tuple[float, float]:
        wall, cpu, text = self.call(workspace, "run", *arguments)
        if f"\n{expected} stages ran" not in text:
            sys.exit(f"{expected} stages should have run:{text}")
        return wall, cpu

    def prepare(self, settings: list[str]) -> None:
        if not (self.folder / "demo/dvc.lock").exists():
            self.init("demo")
        self.call("demo", "run", *settings, "--set=select.alpha=0.2")

    def cases(self, settings: list[str], alpha: float) -> Iterator[tuple[str, tuple[float, float]]]:
        yield "Nothing to do", self.run("demo", 0)
        yield "A new alpha", self.run("demo", 2, f"--set=select.alpha={alpha}")
        shutil.rmtree(self.folder / "restored", ignore_errors=True)
        self.init("restored")
        yield "A new workspace, every result in the cache", self.run("restored", 0, *settings)


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--beside", type=Path, help="another checkout of calibrant")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--set", action="append", default=[], help="to make the demo smaller")
    args = parser.parse_args()
    settings = [f"--set={setting}" for setting in args.set]
    sources = {"this": Path(__file__).parents[1], "other": args.beside}
    checkouts = {
        name: Checkout(source.resolve(), args.folder.resolve() / name)
        for name, source in sources.items()
        if source
    }
    for checkout in checkouts.values():
        checkout.prepare(settings)

    times: dict[str, dict[str, list[tuple[float, float]]]] = {}
    for _ in range(args.repeats):
        alpha = round(0.25 + time.time() % 1000 / 1e5, 8)  # one that the cache has not seen
        for name, checkout in checkouts.items():
            for case, seconds in checkout.cases(settings, alpha):
                times.setdefault(case, {}).setdefault(name, []).append(seconds)
    for case, by_checkout in times.items():
        medians = {name: [*map(median, zip(*t, strict=True))] for name, t in by_checkout.items()}
        cells = [f"{name} {wall:5.1f} s (CPU {cpu:5.1f})" for name, (wall, cpu) in medians.items()]
        if args.beside:
            cells.append(f"{medians['other'][0] / medians['this'][0]:.1f} times as fast")
        print(f"{case:<45}", *cells, sep="  ")


if __name__ == "__main__":
    main()
