"""Compares EDM's two solvers on one fitted denoiser. No test image is used."""

import sys
from pathlib import Path

import numpy as np
from common import print_table, start

import gda_lightning

SOLVERS = [("heun", 32), ("heun", 8), ("heun", 5), ("multistep", 15), ("multistep", 9)]


def pixels(results: dict) -> np.ndarray:
    with np.load(Path(results["out"]) / "samples.npz") as pool:
        return pool["image"].astype(float)


if __name__ == "__main__":
    folder, rows = start("samplers"), []
    settings = ["data=digits", "generator=edm", "mG=1000", f"cache={folder}", *sys.argv[1:]]
    runs = [
        gda_lightning.sample(
            *settings,
            f"generator.sampling.solver={solver}",
            f"generator.sampling.steps={steps}",
            out=folder / f"{solver}-{steps}",
        )
        for solver, steps in SOLVERS
    ]
    for (solver, steps), results in zip(SOLVERS, runs, strict=True):
        calls = 2 * steps - 1 if solver == "heun" else steps
        error = np.sqrt(np.mean((pixels(results) - pixels(runs[0])) ** 2))
        figures = (f"{results['quality'][key]:.3f}" for key in ("kid", "precision", "recall"))
        rows.append([f"`{solver}`", steps, calls, f"{error:.1f}", *figures])
    header = ["Solver", "Steps", "Calls", "RMS pixel distance from the first row"]
    print_table([*header, "KID", "Precision", "Recall"], rows)
