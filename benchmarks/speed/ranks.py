"""Training on all devices against one, at a fixed batch on each. A CPU device is one core."""

import os
from unittest.mock import patch

from common import print_table
from gda_lightning.commands.train.recipe import fit_classifier, mix

from gda_lightning.engine.hardware import cuda_device_count, usable_cores
from gda_lightning.engine.launch import launch
from speed.bench import Bench, TakeTurns, noise_data, noise_images, quietly, written

MOST_CPU_RANKS = 4


def train(bench: Bench, count: int) -> dict[str, float]:
    size, steps = (512 * count, 100) if bench.on_gpu else (32 * count, 2)
    keys = {"trainer.devices": count, "optim.lr": 0.01, "compile": bench.on_gpu}
    config = bench.config("cifar10", steps=steps * (bench.rounds + 1), batch_size=size, **keys)
    data, turns = noise_data(5_000, 0), TakeTurns(steps, steps * size)
    with quietly():
        session = bench.session(config)
        fit_classifier(config, data, mix(config, data, noise_images(50_000)), session, "", [turns])
    session.ranks.leave()
    return turns.result["ours"]


def _rate(bench: Bench, devices: int) -> dict[str, float]:
    with patch.dict(os.environ, OMP_NUM_THREADS="1"):
        return launch(devices, "speed.ranks:train", bench, devices)


def measure(bench: Bench) -> dict:
    count = cuda_device_count() if bench.on_gpu else min(usable_cores(), MOST_CPU_RANKS)
    if count == 1:
        print("\nScaling is not measured, as there is one device.")
        return {"ranks": None}
    one, several = _rate(bench, 1), _rate(bench, count)
    share = several["median"] / one["median"] / count
    print_table(
        ["Images a second on 1 device", f"On {count}", "Of linear scaling"],
        [[written(one), written(several), f"{share:.0%}"]],
    )
    return {"ranks": {"devices": count, "one": one, "several": several, "of_linear": share}}
