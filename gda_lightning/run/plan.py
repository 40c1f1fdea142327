"""Decides what a run's settings leave to the data and the hardware."""

import logging
from pathlib import Path

from gda_lightning.classifier.learner import Learner, Plan
from gda_lightning.data.splits import Dataset
from gda_lightning.datamodules.mirroring import may_mirror
from gda_lightning.engine.hardware import cpu_has_bfloat16
from gda_lightning.engine.trainers import resolve_precision
from gda_lightning.metrics.scores import usual_metric
from gda_lightning.run.config import RunSettings
from gda_lightning.store.run_folder import PRECISION, read_config

log = logging.getLogger(__name__)
BFLOAT16 = "bf16-mixed"


def choose_metric(settings: RunSettings, data: Dataset) -> str:
    return usual_metric(data.class_counts) if settings.metric == "auto" else settings.metric


def _choose_precision(settings: RunSettings, data: Dataset, folder: Path | None) -> int | str:
    """A run that has begun keeps its precision, so that resuming on another CPU changes nothing."""
    trainer, stored = settings.trainer, folder and read_config(folder)
    cpu_chooses = trainer.precision == "auto" and trainer.device_type == "cpu"
    if not stored:
        gains = cpu_chooses and settings.model.gains_from_bfloat16(data.train.shape)
        return BFLOAT16 if gains and cpu_has_bfloat16() else resolve_precision(trainer)
    if cpu_chooses and stored.get(PRECISION) == BFLOAT16 and not cpu_has_bfloat16():
        log.warning(
            "This run began in bfloat16, which this CPU only emulates. It goes on in that, slowly. "
            "Another out= starts it again in float32."
        )
    return stored.get(PRECISION) or resolve_precision(trainer)


def make_plan(settings: RunSettings, data: Dataset, folder: Path | None = None) -> Plan:
    """Return the plan for a new run, or for the one that has begun in `folder`."""
    metric, balance = choose_metric(settings, data), settings.balance
    if balance == "auto":
        balance = "none" if metric == "accuracy" else "weights"
    augments = settings.augment.name != "none" or getattr(settings.model, "views", 0) > 0
    mirrors = augments and may_mirror(settings.data.flip, data.train)
    return Plan(metric, balance, mirrors, _choose_precision(settings, data, folder))


def learner_for(settings: RunSettings, plan: Plan) -> Learner:
    return settings.model.learner()(settings, plan)
