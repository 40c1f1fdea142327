"""Compares the certificate from a pool's data-free prior with the best that real images give.

    python benchmarks/run.py certificates $CIFAR $POOL

Every certificate is for a linear head on DINOv2-small, and holds alone with 95% confidence.
"""

import sys
from pathlib import Path

import numpy as np
from common import describe_hardware, print_table
from outside import draw_folder, pool_folder

import gda_lightning

SIZES = (50, 100, 200, 500)
SEEDS = range(3)
PRIOR_SHARES = (0.3, 0.5, 0.7)


def main(cifar: str, source: str) -> None:
    out = Path("runs/outside")
    folder, pool = draw_folder(Path(cifar), 50, 0, out), pool_folder(Path(source), Path(cifar), out)
    rows = []
    for size in SIZES:
        found = []
        for seed in SEEDS:
            # Two of the 500 files are near copies of test images, and are left out.
            keys = {"data.path": folder, "mS": size if size < 500 else None, "seed": seed}
            keys |= {"model": "frozen", "certify.declare": "taken as unseen, for this comparison"}
            with_pool = gda_lightning.certify(
                f"generator.source={pool}", generator="pool", **keys, **{"certify.draws": 3000}
            )
            real_only = [
                gda_lightning.certify(f"certify.prior_share={share}", route="sensitivity", **keys)
                for share in PRIOR_SHARES
            ]
            # The real-only side gets the best of all its certificates for nothing.
            bounds = [(name, x) for run in real_only for name, x in run["bounds"].items()]
            randomised = min(x["total"] for name, x in bounds if name != "held_out")
            held_out = min(x["total"] for name, x in bounds if name == "held_out")
            found.append(
                (with_pool["risk_bound"], randomised, with_pool["test_set_bound"], held_out)
            )
        means, spreads = 100 * np.mean(found, 0), 100 * np.std(found, 0, ddof=1)
        figures = [f"{mean:.1f} ± {sd:.1f}" for mean, sd in zip(means, spreads, strict=True)]
        rows.append([with_pool["n"], *figures])
    print(describe_hardware())
    header = ["PAC-Bayes, pool", "PAC-Bayes, mG=0", "Held out, pool", "Held out, mG=0"]
    print_table(["Real images", *header], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
