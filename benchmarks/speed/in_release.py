"""Runs with release 0.1's modules. For each line that it reads, it times one round of a job."""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F

from gda_lightning.classifier.resnet.network import ResNet
from speed.bench import Bench, quietly
from speed.sampling import pool_rate, untrained


def training(count: int) -> Callable[[], object]:
    """One bare step on a ready batch, which spares the release its framework's time."""
    network = ResNet("resnet18", 10).to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(network.parameters(), 0.01, 0.9, weight_decay=5e-4, foreach=True)
    images, labels = torch.randn(count, 32, 32, 3).permute(0, 3, 1, 2), torch.arange(count) % 10

    def step() -> None:
        optimizer.zero_grad()
        F.cross_entropy(network(images), labels).backward()
        optimizer.step()

    return step


def sampling(count: int) -> Callable[[], object]:
    bench = Bench(Path.cwd(), "cpu", quick=False)
    return partial(pool_rate, bench, *untrained(bench, "edm", "small"), count)


if __name__ == "__main__":
    from gda_lightning.runtime.process import tune_own_process

    tune_own_process()
    job, amount, clock_name = sys.argv[1:]
    clock = getattr(time, clock_name)
    with quietly():
        work = {"training": training, "sampling": sampling}[job](int(amount))
        print(flush=True)
        for _ in sys.stdin:
            began = clock()
            work()
            print(clock() - began, flush=True)
