"""Measures whether bfloat16 costs accuracy, by the same runs in float32 and in bf16-mixed.

The arguments are a generator's file, and then the keys of the data and the budget.
"""

import sys

import numpy as np
from common import print_table, start

import gda_lightning

PRECISIONS = (32, "bf16-mixed")
SEEDS = range(3)

if __name__ == "__main__":
    folder = start("rounding")
    generator, *keys = sys.argv[1:]
    rows = []
    keys += [f"cache={folder}", "brief=true", "monitor.evaluations=1", "monitor.samples=80"]
    samples = ["generator=edm", f"generator.source={generator}", "quality.samples=80"]
    cases = {"Real images": {"mG": 0}, "Samples alone": {"real_fraction": 0}}
    for name, case_keys in cases.items():
        found = np.empty((len(PRECISIONS), len(SEEDS)))
        for row, seed in np.ndindex(found.shape):
            chosen = {"trainer.precision": PRECISIONS[row], "seed": seed, **case_keys}
            out = folder / f"{len(rows)}-{row}-{seed}"
            results = gda_lightning.train(*keys, *samples, **chosen, out=out)
            found[row, seed] = 100 * results["test"]["accuracy"]
        rows.append([name, *(f"{x.mean():.1f} ± {x.std(ddof=1):.1f}" for x in found)])
    print_table(["Trained on", "float32", "bfloat16"], rows)
