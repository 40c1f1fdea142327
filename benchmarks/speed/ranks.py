"""Times training on all devices against one, at a fixed batch on each. A CPU device is a core."""

import os
from unittest.mock import patch

from common import print_table

from gda_lightning.engine.hardware import cuda_device_count, usable_cores
from gda_lightning.engine.launch import launch
from speed.bench import Bench, TakeTurns, format_spread, noise_data, noise_images, quietly

MAX_CPU_RANKS = 4


def train(bench: Bench, count: int) -> dict[str, float]:
    size, steps = (512 * count, 100) if bench.on_gpu else (32 * count, 2)
    keys = {"trainer.devices": count, "optim.lr": 0.01, "compile": bench.on_gpu}
    keys |= {"steps": steps * (bench.rounds + 1), "batch_size": size}
    data, turns = noise_data(5_000, 0), TakeTurns(steps, steps * size)
    with quietly():
        learner = bench.learner("cifar10", data, **keys)
        session = bench.session(learner)
        learner.fit(data, learner.mix(data, noise_images(50_000)), session, "", [turns])
    session.ranks.leave()
    return turns.result["ours"]


def _rate(bench: Bench, devices: int) -> dict[str, float]:
    with patch.dict(os.environ, OMP_NUM_THREADS="1"):
        return launch(devices, "speed.ranks:train", bench, devices)


def measure(bench: Bench) -> dict:
    count = cuda_device_count() if bench.on_gpu else min(usable_cores(), MAX_CPU_RANKS)
    if count == 1:
        print("\nScaling is not measured, as there is one device.")
        return {"ranks": None}
    one, several = _rate(bench, 1), _rate(bench, count)
    fraction = several["median"] / one["median"] / count
    print_table(
        ["Images a second on 1 device", f"On {count}", "Of linear scaling"],
        [[format_spread(one), format_spread(several), f"{fraction:.0%}"]],
    )
    return {"ranks": {"devices": count, "one": one, "several": several, "of_linear": fraction}}
