"""The part of the ledger that `judge` depends on: samples for calibration, and verdicts on them.

The ledger is no dependency in dvc.yaml, or each night's triage would calibrate anew.
"""

from pathlib import Path

from calibrant.errors import InputError
from calibrant.io.hashes import content_key
from calibrant.tasks.settings.file import read_yaml

FOLDER, POINTERS = Path("data/ledger"), Path("live/ledger")
# Git has this file beside the ledger's pointers, so a clone knows what it lacks.
SAMPLED = Path("live/sampled.txt")
SAMPLED_NOTE = "The ledger holds a sample of drafts for readers, whose verdicts calibrate.\n"


def is_sampled() -> bool:
    return SAMPLED.exists() or any(FOLDER.glob("[0-9]*/*-sample"))


def is_here() -> bool:
    """Whether no recorded file is missing, and the samples and verdicts are as written."""
    from calibrant.live.ledger import is_intact

    for pointer in POINTERS.glob("*.dvc"):
        files = [file for file in (FOLDER / pointer.stem).rglob("*") if file.is_file()]
        if len(files) < read_yaml(pointer)["outs"][0]["nfiles"]:
            return False
    samples, reviews = (list(FOLDER.glob(f"[0-9]*/*-{kind}")) for kind in ("sample", "review"))
    return bool(samples) and all(map(is_intact, [*samples, *reviews]))


def require() -> None:
    if not is_here():
        raise InputError(
            f"readers' verdicts calibrate this workspace, but {FOLDER} is missing or damaged. "
            "`calibrant run` restores it from the cache or the remote. To calibrate on the labeler "
            "instead, set judge.readers to false."
        )


def fingerprint() -> str:
    """No other job's verdicts change it, and no batch of triage."""
    from calibrant.live import verdicts
    from calibrant.live.ledger import Ledger
    from calibrant.live.verdicts import CALIBRATION
    from calibrant.review import calibration

    if not is_here():
        return "missing"
    rows = verdicts.read(Ledger(FOLDER))
    said = rows.loc[rows["job"] == CALIBRATION].to_numpy(object).ravel()
    return content_key(*map(repr, calibration.read(Ledger(FOLDER))), *map(str, said)).hex()
