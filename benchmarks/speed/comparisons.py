"""Times loading, training, evaluation and Figure 1's trials, in turns with the baseline."""

from collections import deque
from itertools import islice

import numpy as np
import torch
from common import print_table

from gda_lightning.callbacks import GapMonitor
from gda_lightning.commands.simulate.command import FIGURE_1, measure_point
from gda_lightning.commands.simulate.config import SimulateSettings
from speed import baseline
from speed.bench import Bench, TakeTurns, format_spread, in_turns, noise_data, noise_images, rate_of

PAPER_BATCH = 512
CPU_BATCH = 128  # A CPU would take half a minute for one of the paper's batches.
# The paper's run with m_G = 1M for 100 epochs trains on and evaluates this many images.
PAPER_IMAGES = {"train": 100 * 1_050_000, "eval": 100 * 40_000}


def _drain(batches) -> None:
    deque(batches, 0)


def _batch_size(bench: Bench) -> int:
    if bench.smoke_test:
        return 2
    return PAPER_BATCH if bench.on_gpu else CPU_BATCH // (1 + bench.quick)


def _data(bench: Bench) -> dict:
    data, pool = noise_data(5_000, 0), noise_images(100_000)
    learner = bench.learner("cifar10", data, steps=10**6)
    mixed = learner.mix(data, pool)
    mixed.trainer = bench.session(learner).ranks.trainer()
    our_batches, their_batches = 400, 10 * max(1, baseline.workers())
    ours = iter(mixed.train_dataloader())
    theirs = baseline.loader([data.train, pool], PAPER_BATCH, bench.device, their_batches)
    return in_turns(
        lambda: rate_of(lambda: _drain(islice(ours, our_batches)), our_batches * PAPER_BATCH),
        lambda: rate_of(lambda: _drain(theirs), their_batches * PAPER_BATCH),
        2 * bench.rounds - 1,
    )


def training(bench: Bench) -> dict:
    size, steps = _batch_size(bench), 200 if bench.on_gpu else 2
    data, pool = noise_data(5_000, 0), noise_images(100 if bench.smoke_test else 100_000)
    budget = steps * (bench.rounds + 1)
    # The paper's budget is long enough for compile=auto, and this one is not.
    keys = {"compile": bench.on_gpu, "optim.lr": 0.01}
    learner = bench.learner("cifar10", data, steps=budget, batch_size=size, **keys)
    network = baseline.resnet18(bench.device)
    optimizer = torch.optim.SGD(network.parameters(), 0.01, 0.9, weight_decay=5e-4)
    theirs = baseline.loader([data.train, pool], size, bench.device, steps)
    turns = TakeTurns(
        steps,
        steps * size,
        lambda: baseline.training_rate(network, optimizer, theirs, bench.device),
    )
    learner.fit(data, learner.mix(data, pool), bench.session(learner), "", [turns])
    return turns.result


def evaluation(bench: Bench) -> dict:
    count = 10_000 if bench.on_gpu else _batch_size(bench)
    data, pool, spare = noise_data(count, count), noise_images(count), noise_images(count, seed=9)
    learner = bench.learner("cifar10", data)
    mixed = learner.mix(data, pool, spare)
    trainer = mixed.trainer = bench.session(learner).ranks.trainer()
    classifier = bench.classifier(learner, data)
    monitor, network = GapMonitor(samples=count, data=mixed), baseline.resnet18(bench.device)
    sets = [data.train, pool, data.validation, spare]
    theirs = baseline.loader(sets, _batch_size(bench), bench.device)
    return in_turns(
        lambda: rate_of(lambda: monitor.evaluate(trainer, classifier), 4 * count),
        lambda: rate_of(lambda: baseline.errors(network, theirs, bench.device), 4 * count),
        bench.rounds,
    )


def _bgmm(bench: Bench) -> dict:
    config, rng = SimulateSettings.read({}), np.random.default_rng(0)
    trials = 2 if bench.quick else 5  # The baseline's rate does not depend on this number.

    def theirs() -> None:
        for point in FIGURE_1 * trials:
            baseline.mixture_gap(point.d, point.m_S, point.m_G, rng)

    def ours() -> None:
        for point in FIGURE_1:
            measure_point(point, config)

    return in_turns(
        lambda: rate_of(ours, len(FIGURE_1) * config.trials),
        lambda: rate_of(theirs, len(FIGURE_1) * trials),
        bench.rounds,
    )


def paper_minutes(found: dict) -> float:
    """Estimate the minutes of the paper's run from our rates under `train` and `eval`."""
    return sum(n / found[name]["ours"]["median"] for name, n in PAPER_IMAGES.items()) / 60


def measure(bench: Bench) -> dict:
    found = {
        "data": _data(bench),
        "train": training(bench),
        "eval": evaluation(bench),
        "bgmm": _bgmm(bench),
    }
    print_table(
        ["Work", "Ours, a second", "Baseline, a second", "Ratio"],
        [
            [
                f"`{name}`",
                format_spread(x["ours"]),
                format_spread(x["baseline"]),
                format_spread(x["ratio"], "x"),
            ]
            for name, x in found.items()
        ],
    )
    figures = {"ratios": {name: x["ratio"]["median"] for name, x in found.items()}}
    if bench.on_gpu:
        minutes = paper_minutes(found)
        print(f"\nResNet18 at m_G = 1M for 100 epochs: {minutes:.0f} min (estimate)")
        figures["estimated_paper_minutes"] = minutes
    return {**figures, "comparisons": found}
