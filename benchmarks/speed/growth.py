"""Checks that ten times the images take ten times as long to read and to sample."""

import tempfile
from functools import partial
from pathlib import Path

from common import print_table
from PIL import Image

from gda_lightning.run.config import RunSettings
from gda_lightning.run.inputs import load_data
from speed.bench import Bench, format_spread, in_turns, noise_images, rate_of
from speed.sampling import pool_rate, untrained

FILES = 2_000
SAMPLES = 10_000
ROUNDS = 3


def _photos(folder: Path, count: int) -> Path:
    images = noise_images(count)
    for row, (pixels, label) in enumerate(zip(images.images, images.labels, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / str(label) / f"{row}.jpg")
    return folder


def _read_and_check(photos: Path, cache: Path) -> None:
    load_data(RunSettings.read({"data.path": str(photos), "cache": str(cache)})).notes()


def _reading(bench: Bench, count: int):
    photos = _photos(bench.folder / str(count), count)

    def rate() -> float:
        with tempfile.TemporaryDirectory(dir=bench.folder) as cache:
            return rate_of(partial(_read_and_check, photos, Path(cache)), count)

    return rate


def measure(bench: Bench) -> dict:
    sampling = partial(pool_rate, bench, *untrained(bench, "gaussian", "small"))
    pairs = {
        f"Reading {FILES:,} JPEG files": (_reading(bench, FILES), _reading(bench, 10 * FILES)),
        f"Sampling {SAMPLES:,} from `gaussian`": (
            partial(sampling, SAMPLES),
            partial(sampling, 10 * SAMPLES),
        ),
    }
    found = {}
    for name, rates in pairs.items():
        small, large, ratio = in_turns(*rates, ROUNDS).values()
        times = {key: 10 * value for key, value in ratio.items()}
        found[name] = {"rate": small, "rate_at_ten_times": large, "times_as_long": times}
    print_table(
        ["Work", "Images a second", "With ten times as many", "Times as long"],
        [[name, *map(format_spread, figures.values())] for name, figures in found.items()],
    )
    return {"growth": found}
