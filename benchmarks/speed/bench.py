"""The settings, stand-in images and clocks that the parts share."""

import logging
import os
import statistics
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter, process_time

import numpy as np
import torch
from pytorch_lightning import Callback

from gda_lightning.classifier import Classifier
from gda_lightning.classifier.learner import Learner
from gda_lightning.classifier.sgd import Sgd
from gda_lightning.data.splits import Dataset
from gda_lightning.datamodules import ImageSet
from gda_lightning.engine.fitting import Session
from gda_lightning.engine.ranks import Ranks
from gda_lightning.engine.trainers import quiet_lightning
from gda_lightning.run.config import RunSettings
from gda_lightning.run.plan import learner_for, make_plan

CIFAR_SHAPE = (32, 32, 3)
CLASSES = 10
Rate = Callable[[], float]  # It does one round of work, and returns the amount per second.


@dataclass(frozen=True)
class Bench:
    """Where and how long a part runs. `smoke_test` only shows that its code still works."""

    folder: Path
    device: str
    quick: bool
    smoke_test: bool = False

    @property
    def on_gpu(self) -> bool:
        return self.device == "cuda"

    @property
    def rounds(self) -> int:
        return 1 if self.smoke_test else 3 if self.quick else 5

    def learner(self, preset: str, data: Dataset, **keys: object) -> Learner:
        """Return the learner that `gda train data=preset` would plan for these images."""
        fixed = {"data": preset, "cache": str(self.folder), "trainer.accelerator": self.device}
        settings = RunSettings.read(fixed | keys)
        return learner_for(settings, make_plan(settings, data))

    def classifier(self, learner: Sgd, data: Dataset) -> Classifier:
        """Return the learner's untrained LightningModule, on the device."""
        recipe = learner.recipe(data, learner.mix(data))
        return learner.module(learner.build(data), recipe).to(self.device)

    def session(self, learner: Learner) -> Session:
        """Return a session in the learner's precision. It has a new folder, so nothing resumes."""
        settings = learner.settings
        ranks = Ranks(settings.trainer).in_precision(learner.plan.precision)
        folder = Path(ranks.share(tempfile.mkdtemp(dir=self.folder)))
        return Session(ranks, folder, 0, settings.checkpoint_every)


@contextmanager
def quietly() -> Iterator[None]:
    logger = logging.getLogger("gda_lightning")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        with quiet_lightning():
            yield
    finally:
        logger.setLevel(level)


def noise_images(count: int, shape: tuple[int, ...] = CIFAR_SHAPE, seed: int = 0) -> ImageSet:
    """Return random images, since no speed here depends on what the images show."""
    pixels = np.random.default_rng(seed).integers(0, 256, (count, *shape), np.uint8)
    return ImageSet(pixels, np.arange(count) % CLASSES)


def noise_data(m_S: int, heldout: int, shape: tuple[int, ...] = CIFAR_SHAPE) -> Dataset:
    splits = (noise_images(n, shape, seed) for seed, n in enumerate((m_S, heldout, heldout), 1))
    return Dataset("noise", list(map(str, range(CLASSES))), *splits)


_clock = perf_counter


def count_one_cores_time() -> None:
    """Pin this process and its children to one core, and count CPU time. It needs Linux."""
    global _clock
    _clock, os.environ["OMP_NUM_THREADS"] = process_time, "1"
    torch.set_num_threads(1)
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])


def counts_cpu_time() -> bool:
    return _clock is process_time


def now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return _clock()


def rate_of(work: Callable[[], object], amount: float) -> float:
    began = now()
    work()
    return amount / (now() - began)


def spread(values: list[float]) -> dict[str, float]:
    return {"median": statistics.median(values), "low": min(values), "high": max(values)}


def format_spread(figure: dict[str, float], unit: str = "") -> str:
    digits = 0 if figure["median"] >= 100 else 1 if figure["median"] >= 10 else 2
    median, low, high = (f"{figure[key]:,.{digits}f}" for key in ("median", "low", "high"))
    return f"{median}{unit} ({low} to {high})"


def compared(rounds: list[tuple[float, float]]) -> dict[str, dict[str, float]]:
    """Summarise pairs of rates, ours first. Pairing the rounds cancels a machine's drift."""
    ours, baseline = map(list, zip(*rounds, strict=True))
    ratios = [mine / theirs for mine, theirs in rounds]
    return {"ours": spread(ours), "baseline": spread(baseline), "ratio": spread(ratios)}


def in_turns(ours: Rate, baseline: Rate, rounds: int) -> dict[str, dict[str, float]]:
    """Alternate between the two. The first turn of each warms up, and is not counted."""
    return compared([(ours(), baseline()) for _ in range(rounds + 1)][1:])


class TakeTurns(Callback):
    """Times a Trainer's steps in rounds, and lets the baseline take a round after each."""

    def __init__(self, steps: int, amount: float, baseline: Rate = lambda: 1.0) -> None:
        self.steps, self.amount, self.baseline = steps, amount, baseline
        self.rounds: list[tuple[float, float]] = []

    def on_train_start(self, *_: object) -> None:
        self.began = now()

    def on_train_batch_end(self, trainer, module, outputs, batch, index: int) -> None:
        if (index + 1) % self.steps == 0:
            self.rounds.append((self.amount / (now() - self.began), self.baseline()))
            self.began = now()

    @property
    def result(self) -> dict[str, dict[str, float]]:
        return compared(self.rounds[1:])
