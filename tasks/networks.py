"""Where the stages' networks run, and how their work is stored and spread."""

from pathlib import Path

from calibrant.shards.job import Runner
from calibrant.shards.ray import LOCAL
from calibrant.shards.run import resuming
from calibrant.tasks.settings import Params

STORE = Path("data/.store")
_STUDIES_IN_A_SHARD = 256
# Texts of one length share a batch, so a GPU needs many more of them to fill its batches.
_TEXTS_IN_A_SHARD = {"cpu": 1024, "cuda": 16384}


def hardware(params: Params) -> tuple[str, str]:
    """The device as set, for each worker to resolve, and the precision that all of them use."""
    from calibrant.models.runtime import pick_device, pick_dtype

    dtype = pick_dtype(pick_device(params.compute.device), params.compute.precision)
    return params.compute.device, str(dtype).removeprefix("torch.")


def study_runner(params: Params, stage: str) -> Runner:
    return resuming(STORE / stage, _STUDIES_IN_A_SHARD, params.compute.ray)


def text_runner(params: Params, stage: str) -> Runner:
    from calibrant.models.runtime import pick_device

    device, ray = params.compute.device, params.compute.ray
    # A cluster may well have GPUs where this machine has none.
    workers = "cuda" if ray not in (None, LOCAL) and device != "cpu" else pick_device(device).type
    return resuming(STORE / stage, _TEXTS_IN_A_SHARD[workers], ray)
