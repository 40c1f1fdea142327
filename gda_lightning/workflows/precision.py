"""What `trainer.precision=auto` means for one run, which keeps that choice when it resumes."""

import logging

import torch

from gda_lightning.datamodules.images import Shape
from gda_lightning.runtime.trainers import resolve_precision
from gda_lightning.settings.run import RunSettings

log = logging.getLogger(__name__)
BFLOAT16 = "bf16-mixed"


def cpu_has_bfloat16() -> bool:
    """Other CPUs emulate it, which is far slower than float32."""
    found = torch.cpu.get_capabilities()
    return bool(found.get("avx512_bf16") or found.get("amx_bf16"))


def _cpu_chooses(settings: RunSettings) -> bool:
    return settings.trainer.precision == "auto" and not settings.trainer.on_gpu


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
