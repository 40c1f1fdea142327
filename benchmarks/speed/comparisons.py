"""Loading, training, evaluation and Figure 1's trials, each in turns with the baseline."""

from collections import deque
from itertools import islice

import numpy as np
import torch
from common import print_table
from gda_lightning.commands.train.recipe import build_classifier, fit_classifier, mix

from gda_lightning.callbacks import GapMonitor
from gda_lightning.commands.simulate.command import FIGURE_1, measure_point
from gda_lightning.commands.simulate.config import SimulateSettings
from speed import baseline
from speed.bench import Bench, TakeTurns, in_turns, noise_data, noise_images, rate_of, written

PAPER_BATCH, CPU_BATCH = 512, 128  # A CPU takes half a minute for one of the paper's.
PAPER_IMAGES = {"train": 100 * 1_050_000, "eval": 100 * 40_000}  # m_G = 1M, for 100 epochs


def _drain(batches) -> None:
    deque(batches, 0)


def _batch_size(bench: Bench) -> int:
    if bench.token:
        return 2
    return PAPER_BATCH if bench.on_gpu else CPU_BATCH // (1 + bench.quick)


def _data(bench: Bench) -> dict:
    data, pool = noise_data(5_000, 0), noise_images(100_000)
    config, theirs_a_round = bench.config("cifar10", steps=10**6), 10 * max(1, baseline.workers())
    mixed = mix(config, data, pool)
    mixed.trainer = bench.session(config).ranks.trainer()
    ours, ours_a_round = iter(mixed.train_dataloader()), 400
    theirs = baseline.loader([data.train, pool], PAPER_BATCH, bench.device, theirs_a_round)
    return in_turns(
        lambda: rate_of(lambda: _drain(islice(ours, ours_a_round)), ours_a_round * PAPER_BATCH),
        lambda: rate_of(lambda: _drain(theirs), theirs_a_round * PAPER_BATCH),
        2 * bench.rounds - 1,
    )


def training(bench: Bench) -> dict:
    size, steps = _batch_size(bench), 200 if bench.on_gpu else 2
    data, pool = noise_data(5_000, 0), noise_images(100 if bench.token else 100_000)
    budget = steps * (bench.rounds + 1)
    # The paper's budget is long enough for compile=auto, and this one is not.
    keys = {"compile": bench.on_gpu, "optim.lr": 0.01}
    config = bench.config("cifar10", steps=budget, batch_size=size, **keys)
    network = baseline.resnet18(bench.device)
    optimizer = torch.optim.SGD(network.parameters(), 0.01, 0.9, weight_decay=5e-4)
    theirs = baseline.loader([data.train, pool], size, bench.device, steps)
    turns = TakeTurns(
        steps,
        steps * size,
        lambda: baseline.training_rate(network, optimizer, theirs, bench.device),
    )
    fit_classifier(config, data, mix(config, data, pool), bench.session(config), "", [turns])
    return turns.result


def evaluation(bench: Bench) -> dict:
    config, count = bench.config("cifar10"), 10_000 if bench.on_gpu else _batch_size(bench)
    data, pool, spare = noise_data(count, count), noise_images(count), noise_images(count, seed=9)
    mixed = mix(config, data, pool, spare)
    trainer = mixed.trainer = bench.session(config).ranks.trainer()
    classifier = build_classifier(config, data).to(bench.device)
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
    trials = 2 if bench.quick else 5  # Its loop takes as long for each further one.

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
    """From our rates under `train` and `eval`."""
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
            [f"`{name}`", written(x["ours"]), written(x["baseline"]), written(x["ratio"], "x")]
            for name, x in found.items()
        ],
    )
    figures = {"ratios": {name: x["ratio"]["median"] for name, x in found.items()}}
    if bench.on_gpu:
        minutes = paper_minutes(found)
        print(f"\nResNet18 at m_G = 1M for 100 epochs: {minutes:.0f} min (estimate)")
        figures["estimated_paper_minutes"] = minutes
    return {**figures, "comparisons": found}
