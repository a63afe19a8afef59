"""Kill each stage, or fill the disk under it: the next run ends where an unbroken one does."""

import contextlib
import os
import random
import re
import signal
import subprocess
import threading
import time

import psutil
import pytest

from .driver import EVERY_STAGE


def interrupt(workspace, stages, first_run, harm, mend=lambda: None):
    """Harm each stage once, at a random point of the time that it took in the unbroken run."""
    rng, left = random.Random(0), set(stages)
    took = dict(re.findall(r"^(\S+): Completed in (\d+) s", first_run.text, re.MULTILINE))
    failures = 0
    while True:
        timer, lines = None, []
        with workspace.start("calibrant", "run") as process:
            for line in process.stdout:
                lines.append(line)
                stage = line.partition(": Running")[0]
                if stage in left and not timer:
                    left.remove(stage)
                    timer = threading.Timer(
                        rng.uniform(0, int(took.get(stage, 60))), harm, [process]
                    )
                    timer.start()
        if not timer:
            assert process.returncode == 0, "".join(lines)
            return failures
        timer.join()
        mend()
        failures += process.returncode != 0


def kill_everything(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.slow
def test_a_kill_at_any_stage_needs_no_manual_step(first_run, new_workspace, tmp_path):
    workspace = new_workspace(tmp_path / "workspace")
    assert interrupt(workspace, EVERY_STAGE, first_run[1], kill_everything) >= 5
    assert workspace.outputs() == first_run[0].outputs()
    assert workspace.is_up_to_date()


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=300m", "tmpfs", tmp_path]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("it takes root to mount a small disk")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.mark.slow
def test_a_full_disk_needs_no_manual_step(first_run, new_workspace, small_disk):
    workspace, ballast = new_workspace(small_disk / "workspace"), small_disk / "ballast"

    def fill(process):
        with contextlib.suppress(OSError), ballast.open("wb", buffering=0) as file:
            while file.write(bytes(1 << 20)):
                pass

    stages = ["ingest", "finetune", "generate", "nli", "fit", "report"]
    assert interrupt(workspace, stages, first_run[1], fill, ballast.unlink) >= 3
    assert workspace.outputs() == first_run[0].outputs()
    assert workspace.is_up_to_date()


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_no_stage_outlives_the_command(finished, tmp_path, number):
    task = finished.use_own_package(tmp_path / "edited") / "tasks/select.py"
    task.write_text(
        task.read_text() + "\n\ndef run(params):\n    import os, sys, time\n"
        "    print('pid', os.getpid(), file=sys.stderr)\n    time.sleep(600)\n"
    )
    with finished.start("calibrant", "run", "reports") as process:
        line = next(line for line in process.stdout if line.startswith("select: pid"))
        stage = psutil.Process(int(line.split()[-1]))
        process.send_signal(number)
        process.stdout.read()
    assert process.returncode != 0
    with contextlib.suppress(psutil.NoSuchProcess):
        for _ in range(300):
            if stage.status() == psutil.STATUS_ZOMBIE:
                return
            time.sleep(0.1)
        pytest.fail("the stage is still running")
