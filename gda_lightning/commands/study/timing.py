"""Times a few steps of each kind of work on this machine."""

import logging
import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from gda_lightning.classifier.learner import Cost
from gda_lightning.data.splits import Dataset
from gda_lightning.engine import gpus
from gda_lightning.engine.ranks import Ranks
from gda_lightning.engine.stopwatch import Stopwatch
from gda_lightning.engine.trainers import quiet_lightning
from gda_lightning.generators import Generator
from gda_lightning.generators.sampling import sampling_precision
from gda_lightning.run.config import RunSettings
from gda_lightning.run.inputs import open_source
from gda_lightning.run.plan import learner_for, make_plan


def can_be_timed(settings: RunSettings) -> bool:
    """A login node's CPU would take minutes over a GPU's steps, and say nothing of them."""
    return not settings.trainer.on_gpu or bool(gpus.survey().usable)


@contextmanager
def as_one_worker(settings: RunSettings, data: Dataset, workers: int) -> Iterator[Stopwatch]:
    """Quietly, with one worker's share of the cores and a cell's precision."""
    threads, messages = torch.get_num_threads(), logging.getLogger("gda_lightning")
    level, precision = messages.level, make_plan(settings, data).precision
    with tempfile.TemporaryDirectory(prefix="gda-") as folder, quiet_lightning():
        device = replace(settings.trainer, devices=1, sync_batchnorm=False, precision=precision)
        torch.set_num_threads(max(1, threads // workers))
        messages.setLevel(logging.ERROR)
        try:
            yield Stopwatch(Ranks(device), Path(folder))
        finally:
            torch.set_num_threads(threads)
            messages.setLevel(level)


def classifier_costs(settings: RunSettings, data: Dataset, watch: Stopwatch | None) -> Cost:
    return learner_for(settings, make_plan(settings, data)).cost(data, watch)


def generator_costs(
    settings: RunSettings, data: Dataset, watch: Stopwatch | None
) -> tuple[float, float, int, int]:
    """Seconds, then bytes, for the fit and for one image. A user's own fit is not timed."""
    source = open_source(settings, data)
    if source is None or not isinstance(generator := source.origin, Generator):
        return 0.0, 0.0, 0, 0
    sizes = sum(x.nbytes for x in generator.state_dict().values()), math.prod(generator.task.shape)
    if not watch:
        return 0.0, 0.0, *sizes

    def train(steps: int) -> None:
        arguments = {**generator.settings, "steps": steps}
        generator.create(generator.task, arguments, {}).fit(source.real.train, watch)

    stepped = source.unfitted and generator.kind and "steps" in generator.settings
    fit = watch.per_step(train) * generator.settings["steps"] if stepped else 0.0
    generator.to(watch.ranks.device).batch_size_override = settings.trainer.sampling_batch
    with sampling_precision(generator, watch.ranks):
        per_batch = watch.per_call(lambda: generator.sample_batch(0, 0))
    return fit, per_batch / generator.sampling_batch_size, *sizes
