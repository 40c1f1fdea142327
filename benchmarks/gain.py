"""Test accuracy with and without synthetic data, at equal steps, over five paired seeds."""

import sys

import numpy as np
from common import print_table, start
from scipy import stats

import gda_lightning

SEEDS = range(5)
DEFAULTS = ["data=digits", "augment=none", "generator=edm", "mG=3000"]

if __name__ == "__main__":
    folder, accuracy = start("gain"), {}
    for name, changes in (("real only", ["mG=0"]), ("augmented", [])):
        settings = [*DEFAULTS, *sys.argv[1:], *changes, f"cache={folder}"]
        runs = [gda_lightning.train(*settings, seed=x, out=folder / f"{name}-{x}") for x in SEEDS]
        accuracy[name] = np.array([100 * run["test"]["accuracy"] for run in runs])
    accuracy["gain"] = accuracy["augmented"] - accuracy["real only"]
    print_table(
        ["", *(f"seed {seed}" for seed in SEEDS), "mean ± sd"],
        [
            [name, *(f"{x:.1f}" for x in row), f"{row.mean():.1f} ± {row.std(ddof=1):.1f}"]
            for name, row in accuracy.items()
        ],
    )
    low, high = stats.ttest_1samp(accuracy["gain"], 0).confidence_interval()
    print(f"\n{runs[0]['steps']} steps; 95% t-interval of the gain: {low:.1f} to {high:.1f} points")
