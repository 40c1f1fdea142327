"""Compares the feature networks on blurred images and samples. Give the data's keys."""

import sys

import torch
from common import describe_hardware, print_table, read_settings
from scipy.ndimage import gaussian_filter

from gda_lightning.datamodules import ImageSet
from gda_lightning.generators import Task
from gda_lightning.generators.gaussian.generator import Gaussian
from gda_lightning.generators.vary.generator import Vary
from gda_lightning.pools.features import RANDOM_CONV, Features
from gda_lightning.pools.quality import assess
from gda_lightning.run.inputs import load_data

SAMPLES = 300
RELATIVE_BLUR = 1 / 32  # The blur's standard deviation is this fraction of the image's height.

if __name__ == "__main__":
    data = load_data(read_settings(sys.argv[1:]))
    real, task = data.train, Task(data.train.shape, tuple(data.class_counts.tolist()))
    gaussian, vary = Gaussian(task), Vary(task, mirror=True)
    for generator in (gaussian, vary):
        generator.fit(real)
    blurred = gaussian_filter(real.images, RELATIVE_BLUR * real.shape[0], axes=(1, 2))
    pools = {
        "The training images": real,
        "The same, blurred": ImageSet(blurred, real.labels),
        "`gaussian`": gaussian.sample(SAMPLES),
        "`vary`": vary.start_from(real, (0.5, 1)).sample(SAMPLES),
    }
    networks = [
        Features.for_images(real.shape, x, torch.device("cpu")) for x in (RANDOM_CONV, "auto")
    ]
    rows = []
    for name, pool in pools.items():
        found = [assess(pool, real, data.heldout, data.classes, x, SAMPLES) for x in networks]
        rows.append([name, *(f"{x.kid:.2f}, {x.precision:.2f}, {x.recall:.2f}" for x in found)])
    print(describe_hardware())
    print_table(["KID, precision, recall", *(f"`{x.name}`" for x in networks)], rows)
