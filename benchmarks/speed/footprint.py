"""Measures peak private memory with ten times the photographs, samples or files."""

import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from common import print_table
from PIL import Image

from speed.bench import Bench, noise_images
from speed.photos import RESOLUTION, write_dinov2, write_photos

DISTINCT_FILES = 5000
FLOWERS = {"train": 500, "val": 300, "test": 600}
# This gives as many features as the default backbone, for a fiftieth of its work.
SHALLOW = {"num_hidden_layers": 4, "patch_size": 56}


def _private_megabytes(process: int) -> float:
    found = re.search(r"^RssAnon:\s+(\d+) kB", Path(f"/proc/{process}/status").read_text(), re.M)
    return int(found[1]) * 1024 / 1e6 if found else 0.0


def _write_pool(folder: Path, count: int) -> Path:
    """Write class folders of the digits' size. Links to a few thousand files stand for the rest."""
    images = noise_images(DISTINCT_FILES, (8, 8, 1)).images[..., 0]
    for row in range(count):
        file = folder / str(row % 10) / f"{row}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        if row < DISTINCT_FILES:
            Image.fromarray(images[row]).save(file)
        else:
            file.hardlink_to(file.with_name(f"{row % DISTINCT_FILES}.png"))
    return folder


def _peak(bench: Bench, *keys: str) -> float:
    command = [sys.executable, "-m", "gda_lightning", "train", *keys, f"cache={bench.folder}"]
    with (bench.folder / "log.txt").open("w") as log:
        process, peak = subprocess.Popen(command, cwd=bench.folder, stdout=log, stderr=log), 0.0
    while process.poll() is None:
        with suppress(OSError):  # It may have ended meanwhile.
            peak = max(peak, _private_megabytes(process.pid))
        time.sleep(0.05)
    if process.returncode:
        sys.exit((bench.folder / "log.txt").read_text())
    return peak


def measure(bench: Bench) -> dict:
    backbone, found = write_dinov2(bench.folder / "backbone", **SHALLOW), {}
    for times in (1, 10):
        photos, total = bench.folder / f"photos-{times}", times * sum(FLOWERS.values())
        for seed, (split, count) in enumerate(FLOWERS.items(), 1):
            write_photos(photos / split, times * count, seed)
        peak = _peak(bench, f"data.path={photos}", "model=frozen", f"model.name={backbone}", "mG=0")
        found[f"`model=frozen` on {total:,} photographs"] = total * 3 * RESOLUTION**2 / 1e6, peak
    for m_G in (100_000, 1_000_000):
        keys = "data=digits", "generator=gaussian", "steps=50", f"mG={m_G}"
        found[f"50 steps on {m_G:,} synthetic digits"] = m_G * 64 / 1e6, _peak(bench, *keys)
    for count in (50_000, 500_000):
        source = f"generator.source={_write_pool(bench.folder / f'pool-{count}', count)}"
        peak = _peak(bench, "data=digits", "generator=pool", source, "steps=50", "mG=2000")
        found[f"2,000 images from a pool of {count:,} files"] = count * 64 / 1e6, peak
    print_table(
        ["Run", "Its pixels, MB", "Peak private memory, MB"],
        [[name, *(f"{x:,.0f}" for x in figures)] for name, figures in found.items()],
    )
    return {"footprint": found}
