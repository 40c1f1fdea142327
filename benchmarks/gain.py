"""Test accuracy with and without synthetic data, at equal steps, over five paired seeds."""

import sys

import numpy as np
from common import print_table, right_on_test, start

import gda_lightning
from gda_lightning.studies.intervals import PairedGain

SEEDS = range(5)
DEFAULTS = ["data=digits", "augment=none", "generator=edm", "mG=3000"]

if __name__ == "__main__":
    folder, right = start("gain"), {}
    for name, changes in (("real only", ["mG=0"]), ("augmented", [])):
        settings = [*DEFAULTS, *sys.argv[1:], *changes, f"cache={folder}"]
        runs = [gda_lightning.train(*settings, seed=x, out=folder / f"{name}-{x}") for x in SEEDS]
        right[name] = np.array([right_on_test(run["out"]) for run in runs])
    accuracy = {name: 100 * x.mean(1) for name, x in right.items()}
    accuracy["gain"] = accuracy["augmented"] - accuracy["real only"]
    print_table(
        ["", *(f"seed {seed}" for seed in SEEDS), "mean ± sd"],
        [
            [name, *(f"{x:.1f}" for x in row), f"{row.mean():.1f} ± {row.std(ddof=1):.1f}"]
            for name, row in accuracy.items()
        ],
    )
    gain = PairedGain.of(right["augmented"] - right["real only"]).interval(0.025)
    print(
        f"\n{runs[0]['steps']} steps; 95% interval of the gain, over seeds and test images: "
        f"{100 * gain.gain_low:.1f} to {100 * gain.gain_high:.1f} points"
    )
