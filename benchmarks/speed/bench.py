"""The settings, stand-in images and clocks that the parts share."""

import logging
import os
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter, process_time

import numpy as np
import torch
from gda_lightning.commands.train.precision import for_a_new_run
from pytorch_lightning import Callback

from gda_lightning.data.images import Shape
from gda_lightning.data.splits import Dataset
from gda_lightning.datamodules import ImageSet
from gda_lightning.engine.fitting import Session
from gda_lightning.engine.ranks import Ranks
from gda_lightning.engine.trainers import quiet_lightning
from gda_lightning.run.config import RunSettings

CIFAR_SHAPE, CLASSES = (32, 32, 3), 10
Rate = Callable[[], float]  # Does one round of work, and returns how much it did in a second.


@dataclass(frozen=True)
class Bench:
    folder: Path
    device: str
    quick: bool
    token: bool = False  # So small that it only shows that the code still runs.

    @property
    def on_gpu(self) -> bool:
        return self.device == "cuda"

    @property
    def rounds(self) -> int:
        return 1 if self.token else 3 if self.quick else 5

    def config(self, data: str, **keys: object) -> RunSettings:
        """What `gda train` makes of these keys."""
        fixed = {"cache": str(self.folder), "trainer.accelerator": self.device}
        return RunSettings.read({"data": data, **fixed, **keys})

    def session(self, config: RunSettings, shape: Shape = CIFAR_SHAPE) -> Session:
        (ranks := Ranks(config.trainer)).use_precision(for_a_new_run(config, shape))
        return Session(ranks, self.folder, 0, config.checkpoint_every)


@contextmanager
def quietly() -> Iterator[None]:
    logging.getLogger("gda_lightning").setLevel(logging.WARNING)
    with quiet_lightning():
        yield


def noise_images(count: int, shape: tuple[int, ...] = CIFAR_SHAPE, seed: int = 0) -> ImageSet:
    """No speed here depends on what the images show."""
    pixels = np.random.default_rng(seed).integers(0, 256, (count, *shape), np.uint8)
    return ImageSet(pixels, np.arange(count) % CLASSES)


def noise_data(m_S: int, heldout: int, shape: tuple[int, ...] = CIFAR_SHAPE) -> Dataset:
    splits = (noise_images(n, shape, seed) for seed, n in enumerate((m_S, heldout, heldout), 1))
    return Dataset("noise", list(map(str, range(CLASSES))), *splits)


_clock = perf_counter


def count_one_cores_time() -> None:
    """From now on, and in child processes. For Linux."""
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


def written(figure: dict[str, float], unit: str = "") -> str:
    digits = 0 if figure["median"] >= 100 else 1 if figure["median"] >= 10 else 2
    median, low, high = (f"{figure[key]:,.{digits}f}" for key in ("median", "low", "high"))
    return f"{median}{unit} ({low} to {high})"


def compared(rounds: list[tuple[float, float]]) -> dict[str, dict[str, float]]:
    """From pairs of rates, ours first. Pairing the rounds cancels a machine's drift."""
    ours, baseline = map(list, zip(*rounds, strict=True))
    ratios = [mine / theirs for mine, theirs in rounds]
    return {"ours": spread(ours), "baseline": spread(baseline), "ratio": spread(ratios)}


def in_turns(ours: Rate, baseline: Rate, rounds: int) -> dict[str, dict[str, float]]:
    """The first turn of each warms up, and is not counted."""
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
