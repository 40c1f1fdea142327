"""Synthetic data against real-only training with standard augmentation, each arm tuned alike.

Arguments: the data set's name below, and then settings such as data.path.
The recipes were chosen on validation images at seeds 10 to 12, so these seeds are fresh.
"""

import sys

import numpy as np
from common import print_table, right_on_test, start

import gda_lightning
from gda_lightning.report.study_words import interval, points
from gda_lightning.studies.intervals import PairedGain

SEEDS = range(100, 105)
SHARED = "model.width=8 steps=600 monitor.evaluations=1 monitor.samples=200 quality.samples=200"
# The data, the baseline's recipe and the augmented one.
RECIPES = {
    "digits": (
        "data=digits mS=100",
        "mG=0 optim.weight_decay=0.015",
        "generator=edm mG=3000 finish_on_real=0.3 optim.weight_decay=0.005",
    ),
    "fashion": (
        "data=fashion_mnist mS=500",
        "mG=0 optim.weight_decay=0.0005",
        "generator=gaussian mG=10k finish_on_real=0.5 optim.weight_decay=0.0005",
    ),
    "cifar": (
        "data=files mS=500",
        "mG=0 optim.weight_decay=0.015",
        "generator=gaussian mG=10k finish_on_real=0.3 optim.weight_decay=0.005",
    ),
}

if __name__ == "__main__":
    folder, (data, *arms), right = start("standard"), RECIPES[sys.argv[1]], []
    for number, arm in enumerate(arms):
        settings = [*f"{SHARED} {data} {arm}".split(), f"cache={folder}", *sys.argv[2:]]
        runs = [gda_lightning.train(*settings, seed=x, out=folder / f"{number}-{x}") for x in SEEDS]
        right.append(np.array([right_on_test(run["out"]) for run in runs]))
    gain = vars(PairedGain.of(right[1] - right[0]).interval(0.025))
    means = [f"{100 * x.mean():.1f} ± {100 * x.mean(1).std(ddof=1):.1f}" for x in right]
    print_table(
        ["Data", "Real only", "With synthetic", "Gain", "95% interval"],
        [[sys.argv[1], *means, points(gain["gain"]), interval(gain)]],
    )
