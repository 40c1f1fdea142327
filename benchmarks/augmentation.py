"""Images a CPU second of `StrongAugment`, beside torchvision's same moves on each image."""

import statistics
import time
import timeit
from collections.abc import Callable

import numpy as np
import torch
from torchvision.transforms import v2

from gda_lightning.datamodules import StrongAugment

BATCH_SIZE, REPEATS = 64, 9
STRONG = StrongAugment()
TORCHVISION = v2.Compose(
    [
        v2.RandomHorizontalFlip(),
        v2.RandomAffine(20, (0.125, 0.125), (0.77, 1.3), 10, v2.InterpolationMode.BILINEAR),
        v2.ColorJitter(0.3, 0.3, 0.3, 0.033),
        v2.RandomErasing(0.25),
    ]
)


def images_a_second(augment_batch: Callable[[], object]) -> float:
    seconds = timeit.repeat(augment_batch, timer=time.process_time, number=1, repeat=REPEATS)
    return BATCH_SIZE / statistics.median(seconds)


def compare(side: int) -> str:
    rng = np.random.default_rng(0)
    pixels = torch.from_numpy(rng.integers(256, size=(BATCH_SIZE, side, side, 3), dtype=np.uint8))
    images = pixels.permute(0, 3, 1, 2).contiguous()
    ours = images_a_second(lambda: STRONG.apply(pixels, STRONG.draw(BATCH_SIZE, rng)))
    theirs = images_a_second(lambda: torch.stack([TORCHVISION(image) for image in images]))
    return f"{side}x{side}: {ours:,.0f} against {theirs:,.0f}, or {ours / theirs:.1f} times"


if __name__ == "__main__":
    torch.set_num_threads(1)
    for side in (8, 32, 224):
        print(compare(side))
