"""Times sampling from each built-in generator into a pool on disk. The weights are untrained."""

import math
import tempfile
from functools import partial
from pathlib import Path

from common import print_table

from gda_lightning.engine.ranks import Ranks
from gda_lightning.generators import Generator
from gda_lightning.generators.sampling import cached_pool
from gda_lightning.run.inputs import open_source
from speed.bench import CIFAR_SHAPE, Bench, format_spread, noise_data, rate_of, spread

GENERATORS = ("gaussian", "cdcgan", "stylegan2_ada", "edm")
SHAPES = {"tiny": (8, 8, 1), "small": CIFAR_SHAPE, "paper": CIFAR_SHAPE}
SECONDS_A_ROUND = 1.5
ROUNDS = 3


def untrained(bench: Bench, name: str, preset: str) -> tuple[Generator, Ranks]:
    data = noise_data(1000, 0, SHAPES[preset])
    learner = bench.learner("digits", data, generator=name, **{"generator.preset": preset})
    generator = open_source(learner.settings, data).origin
    return generator.to(bench.device), bench.session(learner).ranks


def pool_rate(bench: Bench, generator: Generator, ranks: Ranks, count: int) -> float:
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        return rate_of(lambda: cached_pool(generator, count, 0, Path(folder), [], ranks), count)


def _rates(bench: Bench, name: str, preset: str) -> dict[str, float]:
    generator, ranks = untrained(bench, name, preset)
    rate, size = partial(pool_rate, bench, generator, ranks), generator.batch_size
    rate(size)
    count = size * math.ceil(SECONDS_A_ROUND * rate(size) / size)
    return spread([rate(count) for _ in range(ROUNDS)])


def measure(bench: Bench) -> dict:
    presets = ("small", "paper") if bench.on_gpu else ("tiny", "small")
    found = {name: {x: _rates(bench, name, x) for x in presets} for name in GENERATORS}
    print_table(
        ["Images a second", *(f"`{x}`, {'x'.join(map(str, SHAPES[x]))}" for x in presets)],
        [[f"`{name}`", *map(format_spread, rates.values())] for name, rates in found.items()],
    )
    return {"sampling": found}
