"""Times frozen features on a CPU, from JPEG files to the cache, against a plain timm loop."""

import tempfile
from pathlib import Path

import timm
import torch
from common import print_table
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

from gda_lightning.data.reading import read_images
from gda_lightning.data.sources.options import ReadOptions
from speed import baseline
from speed.arithmetic import count_operations, format_fraction_of_peak, fractions_of_peak
from speed.bench import CLASSES, Bench, format_spread, in_turns, noise_data, rate_of
from speed.photos import RESOLUTION, write_dinov2, write_photos, write_resnet18

PLAIN_BATCH = 32
DINOV2 = write_dinov2, "vit_small_patch14_dinov2", {"img_size": RESOLUTION}, 32
# Each has the function that writes ours, timm's name and arguments, the files in a round, and
# whether they are synthetic.
BACKBONES = {
    "DINOv2-small": (*DINOV2, False),
    "DINOv2-small, samples": (*DINOV2, True),
    "ResNet18": (write_resnet18, "resnet18", {}, 128, False),
}


@torch.no_grad()
def _compare(bench: Bench, name: str) -> dict:
    write, timms_name, arguments, count, of_samples = BACKBONES[name]
    photos = write_photos(bench.folder / f"{name} photos", count)
    data = noise_data(CLASSES, 0, (RESOLUTION, RESOLUTION, 3))
    keys = {"model": "frozen", "model.name": write(bench.folder / name)}
    learner = bench.learner("digits", data, **keys)
    network = learner.build(data)
    if of_samples:
        network = learner.for_samples(network)
    plain = timm.create_model(timms_name, num_classes=0, **arguments).eval()
    files = ImageFolder(photos, timm.data.create_transform(RESOLUTION, interpolation="bicubic"))
    workers = baseline.workers()
    loader = DataLoader(files, PLAIN_BATCH, num_workers=workers, persistent_workers=workers > 0)

    def ours() -> float:
        with tempfile.TemporaryDirectory(dir=bench.folder) as cache:
            network.attach_cache(Path(cache))
            read = Path(cache), ReadOptions(), RESOLUTION
            return rate_of(lambda: network.fill_cache(read_images(photos, *read).train), count)

    def theirs() -> None:
        torch.save(torch.cat([plain(images) for images, _ in loader]), bench.folder / "plain.pt")

    found = in_turns(ours, lambda: rate_of(theirs, count), bench.rounds)
    bfloat16 = {"ours": network.backbone.in_bfloat16, "baseline": False}
    per_image = count_operations(lambda: plain(torch.zeros(1, 3, RESOLUTION, RESOLUTION)))
    return found | {
        "of_peak": fractions_of_peak(
            {x: (found[x]["median"], bfloat16[x]) for x in bfloat16}, per_image
        )
    }


def measure(bench: Bench) -> dict:
    found = {name: _compare(bench, name) for name in BACKBONES}
    rows = [
        [
            name,
            *(
                f"{format_spread(x[who])}, {format_fraction_of_peak(x['of_peak'][who])}"
                for who in x["of_peak"]
            ),
            format_spread(x["ratio"], "x"),
        ]
        for name, x in found.items()
    ]
    print_table(["Features", "Ours, a second", "The timm loop's", "Ratio"], rows)
    return {"features": found}
