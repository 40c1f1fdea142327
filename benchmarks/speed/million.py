"""A short run on a million synthetic digits, by release 0.1 and by this one."""

import json

import numpy as np
from common import print_table

from speed.bench import Bench
from speed.running import now_and_released


def measure(bench: Bench) -> dict:
    runs = now_and_released(bench, "train data=digits generator=edm mG=1e6 out=run")
    found = {}
    for name, ran in zip(("Now", "Release 0.1"), runs, strict=True):
        (pool,) = (ran.folder / "cache").rglob("pool.npz")
        with np.load(pool) as stored:
            sampled = len(stored["label"])
        accuracy = json.loads((ran.folder / "run/results.json").read_text())["test"]["accuracy"]
        found[name] = {"sampled": sampled, "seconds": ran.seconds, "accuracy": accuracy}
    ratio = runs[1].seconds / runs[0].seconds
    print_table(
        ["`generator=edm mG=1e6`", "Images sampled", "Seconds", "Test accuracy"],
        [
            [x, f"{y['sampled']:,}", f"{y['seconds']:.0f}", f"{y['accuracy']:.1%}"]
            for x, y in found.items()
        ],
    )
    print(f"\nRatio: {ratio:.2f}x")
    return {"million": found | {"ratio": ratio}}
