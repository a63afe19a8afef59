"""The version of every format that calibrant stores. Each older version is still read."""

from calibrant.errors import InputError

FORMATS = {
    "artifact": 1,  # any Parquet or JSON file that is not named below
    "classifier": 1,
    "index": 1,
    "journal": 1,  # verdicts on their way to the ledger
    "labeler": 2,  # 2 reads sentence by sentence
    "logits": 2,  # 2 may have several labels a row
    "release": 3,  # 2 reads images and NLI pairs anew; 3 names its generator
    "scorer": 3,  # 2 has the two-sided criterion; 3 names its annotator and criterion
    "selector": 1,
    "sets": 3,  # 2 limits each patient's rows; 3 may have several labels a row
    "store": 1,
}


def check_format(kind: str, version: int, name: object) -> int:
    """Return `version`, if this calibrant can read it. `name` says which file has it."""
    if version > FORMATS[kind]:
        raise InputError(f"{name} is in format {version}, from a newer calibrant: upgrade.")
    if version < 1:
        raise InputError(f"{name} was not written by calibrant.")
    return version
