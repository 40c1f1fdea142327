"""Sampling from the `small` EDM at 32x32 on a CPU, in turns with release 0.1."""

from functools import partial

from common import print_table

from speed import release
from speed.bench import Bench, in_turns, written
from speed.sampling import pool_rate, untrained

IMAGES = 64


def measure(bench: Bench) -> dict:
    ours = partial(pool_rate, bench, *untrained(bench, "edm", "small"), IMAGES)
    with release.rival(bench, "sampling", IMAGES) as released:
        found = in_turns(ours, released, 2 * bench.rounds - 1)
    print_table(
        ["Sampling", "Ours, a second", "Release 0.1's", "Ratio"],
        [["`edm`, `small`, 32x32x3", *map(written, found.values(), ["", "", "x"])]],
    )
    return {"edm": found}
