"""What `trainer.precision=auto` means for one run, which keeps that choice when it resumes."""

import logging

from gda_lightning.commands.train.config import RunSettings
from gda_lightning.data.images import Shape
from gda_lightning.engine.hardware import cpu_has_bfloat16
from gda_lightning.engine.trainers import resolve_precision

log = logging.getLogger(__name__)
BFLOAT16 = "bf16-mixed"


def _cpu_chooses(settings: RunSettings) -> bool:
    return settings.trainer.precision == "auto" and settings.trainer.device_type == "cpu"


def for_a_new_run(settings: RunSettings, shape: Shape) -> int | str:
    wanted = settings.defaults_of != 1 and settings.model.gains_from_bfloat16(shape)
    if _cpu_chooses(settings) and wanted and cpu_has_bfloat16():
        return BFLOAT16
    return resolve_precision(settings.trainer)


def for_a_claimed_run(settings: RunSettings, recorded: int | str | None) -> int | str:
    """Runs that recorded none are from before a CPU chose bfloat16."""
    if _cpu_chooses(settings) and recorded == BFLOAT16 and not cpu_has_bfloat16():
        log.warning(
            "This run began in bfloat16, which this CPU only emulates. It goes on in that, slowly. "
            "Another out= starts it again in float32."
        )
    return recorded or resolve_precision(settings.trainer)
