"""Times a few steps of each kind of work on this machine."""

import logging
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule
from pytorch_lightning.callbacks import LambdaCallback

from gda_lightning.commands.train.config import RunSettings
from gda_lightning.commands.train.precision import for_a_new_run
from gda_lightning.commands.train.recipe import build_classifier, fit_classifier, mix, predict
from gda_lightning.data.splits import Dataset
from gda_lightning.datamodules import GDADataModule
from gda_lightning.engine import gpus
from gda_lightning.engine.fitting import Session
from gda_lightning.engine.ranks import Ranks
from gda_lightning.engine.trainers import quiet_lightning
from gda_lightning.generators import Generator
from gda_lightning.generators.sampling import sampling_precision

WARM_UP, TIMED = 3, 7  # steps
BYTES_PER_PARAMETER = 12  # The weights, and a checkpoint with them and their momentum.
# Seconds. A call that takes longer is mostly real work, and too slow to repeat.
LONGEST_WARM_UP = {"cpu": 2, "cuda": 30, "mps": 30}


@dataclass(frozen=True)
class Stopwatch(Session):
    """Notes when each step of a fit ends."""

    ends: list[float] = field(default_factory=list)

    def _note(self, *_: object) -> None:
        if (device := self.ranks.device).type != "cpu":
            torch.get_device_module(device).synchronize()
        self.ends.append(perf_counter())

    def fit(
        self,
        module: LightningModule,
        data: GDADataModule,
        name: str,
        epochs: int = 1,
        callbacks: Sequence[Callback] = (),
        for_generator: bool = True,
    ) -> int:
        noting = LambdaCallback(on_train_batch_end=self._note)
        return super().fit(module, data, name, epochs, [*callbacks, noting], for_generator)

    def per_step(self, train: Callable[[int], object]) -> float:
        """Without the set-up, and the first steps, which compile and choose kernels."""
        self.ends.clear()
        train(WARM_UP + TIMED)
        return median(np.diff(self.ends[WARM_UP - 1 :]).tolist())

    def per_call(self, work: Callable[[], object]) -> float:
        first = _seconds(work)
        return _seconds(work) if first < LONGEST_WARM_UP[self.ranks.device.type] else first


def can_be_timed(settings: RunSettings) -> bool:
    """A login node's CPU would take minutes over a GPU's steps, and say nothing of them."""
    return not settings.trainer.on_gpu or bool(gpus.survey().usable)


@contextmanager
def as_one_worker(settings: RunSettings, data: Dataset, workers: int) -> Iterator[Stopwatch]:
    """Quietly, with one worker's share of the cores and a cell's precision."""
    threads, messages = torch.get_num_threads(), logging.getLogger("gda_lightning")
    level, precision = messages.level, for_a_new_run(settings, data.train.shape)
    with tempfile.TemporaryDirectory(prefix="gda-") as folder, quiet_lightning():
        device = replace(settings.trainer, devices=1, sync_batchnorm=False, precision=precision)
        torch.set_num_threads(max(1, threads // workers))
        messages.setLevel(logging.ERROR)
        try:
            yield Stopwatch(Ranks(device), Path(folder))
        finally:
            torch.set_num_threads(threads)
            messages.setLevel(level)


def _seconds(work: Callable[[], object]) -> float:
    start = perf_counter()
    work()
    return perf_counter() - start


def classifier_costs(
    settings: RunSettings, data: Dataset, watch: Stopwatch | None
) -> tuple[float, float, int]:
    """Seconds for a step and for passing one image through the network, and bytes."""
    if watch:
        settings = replace(
            settings, model=settings.model.computing_in(watch.ranks.settings.precision)
        )
    at_once, classifier = settings.model.is_solved_at_once, build_classifier(settings, data)
    size = sum(x.numel() * (4 if at_once else BYTES_PER_PARAMETER) for x in classifier.parameters())
    if not watch:
        return 0.0, 0.0, size

    def train(steps: int) -> None:
        short = settings.for_steps(steps)
        fit_classifier(short, data, mix(short, data), watch, "Timing")

    probe = data.test.subset(slice(16 if at_once else 256))
    per_image = watch.per_call(lambda: predict(classifier, probe, watch.ranks.device)) / len(probe)
    return 0.0 if at_once else watch.per_step(train), per_image, size


def generator_costs(
    settings: RunSettings, data: Dataset, watch: Stopwatch | None
) -> tuple[float, float, int, int]:
    """Seconds, then bytes, for the fit and for one image. A user's own fit is not timed."""
    source = settings.open_source(data)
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
