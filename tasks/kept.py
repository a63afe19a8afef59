"""Models that a calibrant without identities trained, which their stages take in place of training.

An upgrade changes the bytes of the training studies, so DVC would train again, for days. Instead,
kept/STAGE.dvc points to the old model in DVC's cache. Deleting that file asks for training.
"""

import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from calibrant.errors import InputError
from calibrant.io.formats import FORMATS
from calibrant.progress import log
from calibrant.tasks.graph import REMOTE, Stage
from calibrant.tasks.settings import Params
from calibrant.tasks.settings.cohorts import DIGEST_MEMO
from calibrant.tasks.settings.file import read_yaml, write_yaml

POINTERS = Path("kept")


def pointer(stage: Stage) -> Path:
    return POINTERS / f"{stage.name.replace('@', '_')}.dvc"


def old_copy(stage: Stage, path: str) -> Path:
    """Where DVC puts what lay at `path` when the model was trained."""
    return Path("data/kept", pointer(stage).stem, Path(path).relative_to("data"))


def kept_hash(stage: Stage, params: Params) -> str | None:
    """That of the stage's kept model, while the settings are those that it was trained with."""
    if not pointer(stage).exists():
        return None
    record = read_yaml(pointer(stage))
    unchanged = _holds(stage.values(params), record["meta"]["settings"])
    return str(record["outs"][0]["md5"]) if unchanged else None


def take_kept(stage: Stage, params: Params) -> bool:
    """Write the stage's outputs from its kept model, if that still stands for its inputs."""
    if not kept_hash(stage, params):
        return False
    from calibrant.io.fingerprint import fingerprint

    record, inputs = read_yaml(pointer(stage)), fingerprint(stage.deps, DIGEST_MEMO)
    if record["meta"].setdefault("inputs_at_first_use", inputs) != inputs:
        return False
    target = pointer(stage)
    if not (dvc("checkout", "--force", target) or dvc("pull", "--force", "-r", REMOTE, target)):
        raise _refusal(stage, f"is not in the cache, and `dvc pull {target}` must fetch it first")
    if stage.task == "labeler" and _labeler_is_outdated(stage):
        log.info("The earlier labeler reads reports in an older way, so it is trained again.")
        return False
    if stage.task == "classifier":
        weights = old_copy(stage, f"data/logits/{stage.key}/classifier.safetensors")
        copy_out(weights, Path(stage.outs[0], weights.name))
    else:
        _refuse_seen_patients(stage)
        for out in stage.outs:
            copy_out(old_copy(stage, out), Path(out))
    write_yaml(record, target)
    log.info("Kept the model from before the upgrade. To train anew, delete %s.", target)
    return True


def dvc(*arguments: str | Path) -> str:
    """What the command printed, or `done`; nothing if it failed."""
    command = [sys.executable, "-m", "dvc", "--wait-for-lock", *arguments]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return "" if done.returncode else done.stdout or "done"


def _holds(now: Any, then: Any) -> bool:
    """A setting that has been added to calibrant since is no change."""
    if isinstance(now, Mapping) and isinstance(then, Mapping):
        return all(_holds(now.get(key), value) for key, value in then.items())
    return bool(now == then)


def _labeler_is_outdated(stage: Stage) -> bool:
    from calibrant.io.artifacts import read_versioned

    about = old_copy(stage, "data/labeler/labeler.json")
    return read_versioned(about, "labeler")[1] < FORMATS["labeler"]


def _refuse_seen_patients(stage: Stage) -> None:
    from calibrant.cohorts.patients import patient_keys
    from calibrant.io.artifacts import read_parquet

    seen, held_out = (
        set(patient_keys(read_parquet(table, ["patient_id"])["patient_id"]))
        for table in (
            old_copy(stage, "data/holdout/training/studies.parquet"),
            Path("data/holdout/rest.parquet"),
        )
    )
    if both := len(seen & held_out):
        raise _refusal(stage, f"was trained on {both} patients who are now held out")


def _refusal(stage: Stage, why: str) -> InputError:
    return InputError(
        f"The model that {stage.name} made before the upgrade {why}. To train a new one instead, "
        f"which may take days, delete {pointer(stage)} and run again."
    )


def copy_out(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, copy_function=shutil.copyfile, dirs_exist_ok=True)
    else:
        shutil.copyfile(source, target)
