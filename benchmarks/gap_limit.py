"""Measures the gap and its limit on 100 digits with 400 validation images."""

import numpy as np
from common import print_table, start
from sklearn.datasets import load_digits

import gda_lightning

SHARED = (
    "mS=100 data.validation=400 data.flip=false steps=600 model.width=8 optim.weight_decay=0.005"
)
NOISE_IMAGES = 5000

if __name__ == "__main__":
    folder, digits, rows = start("gap_limit"), load_digits(), []
    pixels = np.round(digits.images * 255 / 16).astype(np.uint8)
    np.savez(folder / "digits", image=pixels, label=digits.target)
    noise = np.random.default_rng(0).integers(0, 256, (NOISE_IMAGES, 8, 8), dtype=np.uint8)
    np.savez(folder / "noise", image=noise, label=np.arange(NOISE_IMAGES) % 10)
    pool = ["generator=pool", f"generator.source={folder / 'noise.npz'}", "monitor.declare=noise"]
    arms = {"none": ["mG=0"], "edm": ["generator=edm", "mG=3000"], "noise": [*pool, "mG=3000"]}
    for name, arm in arms.items():
        for seed in range(1 if name == "noise" else 3):
            settings = [*SHARED.split(), *arm, f"data.path={folder / 'digits.npz'}"]
            run = gda_lightning.train(
                *settings, seed=seed, cache=folder, out=folder / f"{name}{seed}"
            )
            gap, limit = run["gap"], run["gap_limit"]
            figures = 1 - run["test"]["accuracy"], gap["gap"], gap["divergence"], limit["value"]
            theorem = f"{run['bound']['total']:.0f}"
            rows.append([name, seed, *(f"{x:.3f}" for x in figures), limit["label"], theorem])
    header = [
        "Synthetic",
        "Seed",
        "Test error",
        "Gap",
        "Divergence",
        "Limit",
        "Label",
        "Theorem 3.1",
    ]
    print_table(header, rows)
