"""Times a few steps of each kind of work on this machine."""

import logging
import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter

import torch

from gda_lightning.datamodules.splits import Dataset
from gda_lightning.generators import Generator
from gda_lightning.runtime.fitting import Session
from gda_lightning.runtime.ranks import Ranks
from gda_lightning.runtime.trainers import quiet_lightning
from gda_lightning.settings.run import RunSettings
from gda_lightning.system.devices import TrainerSettings
from gda_lightning.workflows.precision import for_a_new_run
from gda_lightning.workflows.recipe import build_classifier, fit_classifier, mix, predict

FEW, MORE = 2, 10  # steps
BYTES_PER_PARAMETER = 12  # The weights, and a checkpoint with them and their momentum.


@contextmanager
def as_one_worker(settings: RunSettings, data: Dataset, workers: int) -> Iterator[Session]:
    """Quietly, with one worker's share of the cores and a cell's precision."""
    threads, messages = torch.get_num_threads(), logging.getLogger("gda_lightning")
    level, precision = messages.level, for_a_new_run(settings, data.train.shape)
    with tempfile.TemporaryDirectory(prefix="gda-") as folder, quiet_lightning():
        device = TrainerSettings(accelerator=settings.trainer.accelerator, precision=precision)
        torch.set_num_threads(max(1, threads // workers))
        messages.setLevel(logging.ERROR)
        try:
            yield Session(Ranks(device), Path(folder))
        finally:
            torch.set_num_threads(threads)
            messages.setLevel(level)


def _seconds(work: Callable[[], object]) -> float:
    start = perf_counter()
    work()
    return perf_counter() - start


def _per_step(train: Callable[[int], object]) -> float:
    """Warm up, then time a short and a longer run. Their difference leaves out the set-up."""
    _, few, more = (_seconds(lambda steps=steps: train(steps)) for steps in (FEW, FEW, MORE))  # type: ignore[misc]
    return max(more - few, more / MORE) / (MORE - FEW)


def classifier_costs(
    settings: RunSettings, data: Dataset, session: Session
) -> tuple[float, float, int]:
    """Seconds for a step and for passing one image through the network, and bytes."""

    def train(steps: int) -> None:
        short = settings.for_steps(steps)
        fit_classifier(short, data, mix(short, data), session, "Timing")

    at_once, classifier = settings.model.is_solved_at_once, build_classifier(settings, data)
    probe = data.test.subset(slice(16 if at_once else 256))
    per_image = _seconds(lambda: predict(classifier, probe, session.ranks.device)) / len(probe)
    size = sum(x.numel() * (4 if at_once else BYTES_PER_PARAMETER) for x in classifier.parameters())
    return 0.0 if at_once else _per_step(train), per_image, size


def generator_costs(
    settings: RunSettings, data: Dataset, session: Session
) -> tuple[float, float, int, int]:
    """Seconds, then bytes, for the fit and for one image. A user's own fit is not timed."""
    source = settings.open_source(data)
    if source is None or not isinstance(generator := source.origin, Generator):
        return 0.0, 0.0, 0, 0

    def train(steps: int) -> None:
        arguments = {**generator.settings, "steps": steps}
        generator.create(generator.task, arguments, {}).fit(source.real.train, session)

    stepped = source.unfitted and generator.kind and "steps" in generator.settings
    fit = _per_step(train) * generator.settings["steps"] if stepped else 0.0
    generator.to(session.ranks.device)
    per_image = _seconds(lambda: generator.sample_batch(0, 0)) / generator.batch_size
    weights = sum(x.nbytes for x in generator.state_dict().values())
    return fit, per_image, weights, math.prod(generator.task.shape)
