"""Name the device of a stage that runs a network."""

from calibrant.progress import log
from calibrant.tasks.graph import Stage
from calibrant.tasks.settings import Params

_SPREAD_BY_RAY = ("generate", "embed", "label", "nli")


def announce_device(stage: Stage, params: Params) -> None:
    served = params.generator_spec["kind"] == "endpoint" and not params.image_encoder
    if (stage.task == "finetune" and params.outside_generator) or (
        stage.task in ("generate", "embed") and served
    ):
        return
    if params.compute.ray and stage.task in _SPREAD_BY_RAY:
        log.info("%s uses Ray's workers.", stage.name)
        return
    from calibrant.models.runtime import announce

    announce(stage.name, params.compute.device, params.compute.precision)
