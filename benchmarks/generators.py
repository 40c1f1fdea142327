"""Trains a classifier on each generator's samples alone, and scores it on real test images."""

import sys

from common import print_table, start

import gda_lightning

GENERATORS = ("none", "gaussian", "cdcgan", "stylegan2_ada", "edm")


def row(results: dict) -> list[object]:
    accuracy = f"{results['test']['accuracy']:.1%}"
    quality = results["quality"]
    if not quality:
        return ["real images", accuracy, *[""] * 6]
    return [
        f"`{results['generator']}`",
        accuracy,
        *(f"{results['seconds'][stage]:.0f} s" for stage in ("fit", "sample")),
        f"{quality['kid']:.3f}",
        *(f"{quality[key]:.2f}" for key in ("precision", "recall", "copy_rate")),
    ]


if __name__ == "__main__":
    folder = start("generators")
    settings = ["real_fraction=0", f"cache={folder}", "monitor.evaluations=1", *sys.argv[1:]]
    runs = [gda_lightning.train(*settings, generator=x, out=folder / x) for x in GENERATORS]
    header = [
        "Trained on",
        "Test accuracy",
        "Fit",
        "Sample",
        "KID",
        "Precision",
        "Recall",
        "Copies",
    ]
    print_table(header, [row(results) for results in runs])
