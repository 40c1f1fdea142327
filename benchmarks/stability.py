"""Computes the stability bound on 5,000 Fashion-MNIST images. Give the original files' folder."""

import sys
from pathlib import Path

import numpy as np
from common import print_table, start

import gda_lightning
from gda_lightning.data.sources.public_sets import read_public_set
from gda_lightning.engine.seeding import lasting_permutation

RECIPE = (
    "route=stability data=fashion_mnist mS=5000 mG=100k model.name=resnet18.a1_in1k model.size=56"
)
DECLARATION = {"certify.declare": "trained on ImageNet-1k only"}
# The backbone, the ridge and the ramp's width were chosen on these, so they cannot certify.
TUNING_ROWS = lasting_permutation(60_000, 0, "certificate")[5000:20_000]


def write_idx(file: Path, values: np.ndarray) -> None:
    header = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes()
    file.write_bytes(header + values.astype(np.uint8).tobytes())


if __name__ == "__main__":
    folder = start("stability")
    parts = read_public_set("fashion_mnist", Path(sys.argv[1]), folder)
    unused = parts.train.subset(np.setdiff1d(np.arange(len(parts.train)), TUNING_ROWS))
    for name, images in (("train", unused), ("t10k", parts.test)):
        write_idx(folder / f"{name}-images-idx3-ubyte", images.images[..., 0])
        write_idx(folder / f"{name}-labels-idx1-ubyte", images.labels)
    settings = [*RECIPE.split(), f"data.path={folder}", *sys.argv[2:]]
    rows = gda_lightning.certify(*settings, **DECLARATION, out=folder / "run")["sizes"]
    print_table(
        ["m_G", "beta", "Ramp loss", "Stability", "Sampling", "Bound", "Test error"],
        [
            [f"{x['m_G']:,}", f"{x['beta']:.2g}"]
            + [
                f"{y:.3f}"
                for y in (*x["bound"]["terms"].values(), x["bound"]["total"], x["test_error"])
            ]
            for x in rows
        ],
    )
