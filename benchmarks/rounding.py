"""Whether bfloat16 costs accuracy: the same runs under trainer.precision=32 and bf16-mixed.

The arguments are a generator's file, and then the keys of the data and the budget.
"""

import sys

import numpy as np
from common import print_table, start

import gda_lightning

PRECISIONS, SEEDS = (32, "bf16-mixed"), range(3)

if __name__ == "__main__":
    folder, (generator, *keys), rows = start("rounding"), sys.argv[1:], []
    keys += [f"cache={folder}", "brief=true", "monitor.evaluations=1", "monitor.samples=80"]
    samples = ["generator=edm", f"generator.source={generator}", "quality.samples=80"]
    cases = {"Real images": {"mG": 0}, "Samples alone": {"real_fraction": 0}}
    for name, own in cases.items():
        found = np.empty((len(PRECISIONS), len(SEEDS)))
        for row, seed in np.ndindex(found.shape):
            chosen = {"trainer.precision": PRECISIONS[row], "seed": seed, **own}
            out = folder / f"{len(rows)}-{row}-{seed}"
            results = gda_lightning.train(*keys, *samples, **chosen, out=out)
            found[row, seed] = 100 * results["test"]["accuracy"]
        rows.append([name, *(f"{x.mean():.1f} ± {x.std(ddof=1):.1f}" for x in found)])
    print_table(["Trained on", "float32", "bfloat16"], rows)
