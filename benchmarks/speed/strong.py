"""Times `augment=strong` against the same transforms in torchvision, and a training step."""

from collections.abc import Callable
from functools import partial

import numpy as np
import timm
import torch
from common import print_table
from torchvision.transforms import v2

from gda_lightning.classifier.resnet.network import ResNet
from gda_lightning.data.images import to_float
from gda_lightning.datamodules import StrongAugment
from gda_lightning.datamodules.loaders import VALUES_IN_A_BURST
from gda_lightning.engine.hardware import cpu_has_bfloat16
from speed.baseline import bare_step
from speed.bench import CLASSES, Bench, format_spread, in_turns, noise_images, rate_of

TORCHVISION = v2.Compose(
    [
        v2.RandomHorizontalFlip(),
        v2.RandomAffine(20, (0.125, 0.125), (0.77, 1.3), 10, v2.InterpolationMode.BILINEAR),
        v2.ColorJitter(0.3, 0.3, 0.3, 0.033),
        v2.RandomErasing(0.25),
    ]
)
# Each resolution has the batch size and the network that a CPU trains by default.
CASES = {
    8: (64, partial(ResNet, "resnet18", CLASSES, 3, 8)),
    32: (64, partial(ResNet, "resnet18", CLASSES, 3, 16)),
    224: (32, partial(timm.create_model, "resnet18", num_classes=CLASSES)),
}


def _compare(bench: Bench, size: int) -> dict:
    (count, build), strong, rng = CASES[size], StrongAugment(), np.random.default_rng(0)
    pixels = torch.from_numpy((images := noise_images(count, (size, size, 3))).images)
    planes = pixels.permute(0, 3, 1, 2).contiguous()
    step = bare_step(build().to(memory_format=torch.channels_last), size > 8 and cpu_has_bfloat16())
    batch = to_float(pixels), torch.from_numpy(images.labels)

    def rate(augment: Callable[[], object]) -> float:
        burst = max(1, VALUES_IN_A_BURST // pixels.numel())  # The training loader does the same.
        return rate_of(lambda: [augment() for _ in range(burst)], burst * count)

    ours = partial(rate, lambda: strong.apply(pixels, strong.draw(count, rng)))
    theirs = partial(rate, lambda: torch.stack([TORCHVISION(x) for x in planes]))
    of_step = in_turns(lambda: 100 * rate_of(lambda: step(*batch), count), ours, bench.rounds)
    return in_turns(ours, theirs, 2 * bench.rounds - 1) | {"percent_of_a_step": of_step["ratio"]}


def measure(bench: Bench) -> dict:
    found = {f"{size}x{size}": _compare(bench, size) for size in CASES}
    print_table(
        ["`augment=strong`", "Images a second", "torchvision's", "Ratio", "Of a training step"],
        [[name, *map(format_spread, x.values(), ["", "", "x", "%"])] for name, x in found.items()],
    )
    return {"strong": found}
