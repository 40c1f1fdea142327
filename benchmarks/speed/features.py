"""Frozen features on a CPU, from JPEG files into the cache, in turns with a plain timm loop."""

import tempfile
from pathlib import Path

import timm
import torch
from common import print_table
from gda_lightning.commands.train.precision import for_a_new_run
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

from gda_lightning.data.reading import read_images
from gda_lightning.data.sources.options import ReadOptions
from speed import baseline
from speed.arithmetic import operations, shares, written_share
from speed.bench import Bench, in_turns, rate_of, written
from speed.photos import CLASSES, SIDE, write_dinov2, write_photos, write_resnet18

SHAPE, PLAIN_BATCH = (SIDE, SIDE, 3), 32
# Ours, timm's name and arguments for the same network, and the files in a round.
BACKBONES = {
    "DINOv2 small": (write_dinov2, "vit_small_patch14_dinov2", {"img_size": SIDE}, 32),
    "ResNet18": (write_resnet18, "resnet18", {}, 128),
}


@torch.no_grad()
def _compare(bench: Bench, name: str) -> dict:
    write, timms_name, arguments, count = BACKBONES[name]
    photos = write_photos(bench.folder / f"{name} photos", count)
    config = bench.config("digits", model="frozen", **{"model.name": write(bench.folder / name)})
    network = config.model.computing_in(for_a_new_run(config, SHAPE)).build(SHAPE, CLASSES)
    network.to(memory_format=torch.channels_last)  # As its Classifier does.
    plain = timm.create_model(timms_name, num_classes=0, **arguments).eval()
    files = ImageFolder(photos, timm.data.create_transform(SIDE, interpolation="bicubic"))
    workers = baseline.workers()
    loader = DataLoader(files, PLAIN_BATCH, num_workers=workers, persistent_workers=workers > 0)

    def ours() -> float:
        with tempfile.TemporaryDirectory(dir=bench.folder) as cache:
            network.attach_cache(Path(cache))
            read = Path(cache), ReadOptions(), SIDE
            return rate_of(lambda: network.fill_cache(read_images(photos, *read).train), count)

    def theirs() -> None:
        torch.save(torch.cat([plain(images) for images, _ in loader]), bench.folder / "plain.pt")

    found = in_turns(ours, lambda: rate_of(theirs, count), bench.rounds)
    rounded = {"ours": network.backbone.in_bfloat16, "baseline": False}
    per_image = operations(lambda: plain(torch.zeros(1, 3, SIDE, SIDE)))
    return found | {
        "of_peak": shares({x: (found[x]["median"], rounded[x]) for x in rounded}, per_image)
    }


def measure(bench: Bench) -> dict:
    found = {name: _compare(bench, name) for name in BACKBONES}
    rows = [
        [
            name,
            *(f"{written(x[side])}, {written_share(x['of_peak'][side])}" for side in x["of_peak"]),
            written(x["ratio"], "x"),
        ]
        for name, x in found.items()
    ]
    print_table(["Features", "Ours, a second", "The timm loop's", "Ratio"], rows)
    return {"features": found}
