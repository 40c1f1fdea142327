"""Times a few steps or calls, from which a study forecasts its trials."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import median
from time import perf_counter

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule
from pytorch_lightning.callbacks import LambdaCallback

from gda_lightning.engine.fitting import Batches, Session

WARM_UP_STEPS = 3
TIMED_STEPS = 7
# A first call that takes more seconds than this is mostly real work, and too slow to repeat.
LONGEST_WARM_UP = {"cpu": 2, "cuda": 30, "mps": 30}


def _seconds(work: Callable[[], object]) -> float:
    start = perf_counter()
    work()
    return perf_counter() - start


@dataclass(frozen=True)
class Stopwatch(Session):
    """A session that records when each step of a fit ends."""

    step_ends: list[float] = field(default_factory=list)

    def _record(self, *_: object) -> None:
        if (device := self.ranks.device).type != "cpu":
            torch.get_device_module(device).synchronize()
        self.step_ends.append(perf_counter())

    def fit(
        self,
        module: LightningModule,
        data: Batches,
        name: str,
        epochs: int = 1,
        callbacks: Sequence[Callback] = (),
        for_generator: bool = True,
    ) -> int:
        recording = LambdaCallback(on_train_batch_end=self._record)
        resumed = super().fit(module, data, name, epochs, [*callbacks, recording], for_generator)
        self.remove_checkpoints()  # The next fit that is timed must start afresh.
        return resumed

    def per_step(self, train: Callable[[int], object]) -> float:
        """Time the steps of `train(steps)`, but not the first, which compile and choose kernels."""
        self.step_ends.clear()
        train(WARM_UP_STEPS + TIMED_STEPS)
        return median(np.diff(self.step_ends[WARM_UP_STEPS - 1 :]).tolist())

    def per_call(self, work: Callable[[], object]) -> float:
        first = _seconds(work)
        return _seconds(work) if first < LONGEST_WARM_UP[self.ranks.device.type] else first
