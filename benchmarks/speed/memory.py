"""Measures `gda train` on ever larger pools that are not in the page cache. It needs Linux."""

import itertools
import math
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from common import print_table

from gda_lightning.data.npz import Streamed, write_npz
from speed.bench import CIFAR_SHAPE, CLASSES, Bench, noise_images

RANKS_BY_POOL_SIZE = {100_000: (1, 2), 1_000_000: (1, 2), 5_000_000: (1,)}
BLOCK = 10_000
TRAIN = "generator=pool model.width=4 batch_size=512 steps=20 checkpoint_every=1"
FIGURES = ("first_step_seconds", "private_mb", "mapped_mb", "held_mb")


def _write_pool(path: Path, count: int) -> None:
    """Write a pool like the published ones, which are sorted by class and lack our header."""
    pixels = Streamed((count, *CIFAR_SHAPE), [noise_images(BLOCK).images] * (count // BLOCK))
    write_npz(path, [("image", pixels), ("label", np.arange(count) * CLASSES // count)])


def _megabytes(field: str, text: str) -> float:
    return sum(map(int, re.findall(rf"^{field}:\s+(\d+) kB", text, re.M))) * 1024 / 1e6


def _of_each_process(process: int, name: str) -> list[str]:
    children = Path(f"/proc/{process}/task/{process}/children").read_text().split()
    return [Path(f"/proc/{number}/{name}").read_text() for number in (process, *children)]


def private_memory(process: int) -> dict[str, float]:
    sizes = (_megabytes("RssAnon", status) for status in _of_each_process(process, "status"))
    return {"private_mb": max(sizes)}


def _pool_pages(process: int, pool: Path) -> dict[str, float]:
    """Pss counts a page once, however many processes map it."""
    maps = "".join(_of_each_process(process, "smaps"))
    of_pool = "".join(part.partition("VmFlags")[0] for part in maps.split(f"{pool}\n")[1:])
    return {"mapped_mb": _megabytes("Rss", of_pool), "held_mb": _megabytes("Pss", of_pool)}


def _train(bench: Bench, real: Path, pool: Path, count: int, ranks: int) -> dict[str, float]:
    with pool.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    out = bench.folder / f"run-{count}-{ranks}"
    keys = {"data.path": real, "generator.source": pool, "mG": count, "out": out}
    keys |= {"cache": bench.folder, "trainer.devices": ranks, "trainer.accelerator": "cpu"}
    keys["monitor.evaluations"] = 2
    command = [sys.executable, "-m", "gda_lightning", "train", *TRAIN.split()]
    command += [f"{key}={value}" for key, value in keys.items()]
    found, began = dict.fromkeys(FIGURES, 0.0), time.monotonic()
    with (bench.folder / "log.txt").open("w") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log)
    for tick in itertools.count():
        if process.poll() is not None:
            break
        training = (out / "checkpoints" / "last.ckpt").exists()
        now = {} if training else {"first_step_seconds": time.monotonic() - began}
        with suppress(OSError):  # It may have ended meanwhile.
            now |= private_memory(process.pid)
            if training and tick % 30 == 0:  # Reading the maps slows the run.
                now |= _pool_pages(process.pid, pool)
        found |= {key: max(value, found[key]) for key, value in now.items()}
        time.sleep(0.1)
    if process.returncode:
        sys.exit((bench.folder / "log.txt").read_text())
    return found


def measure(bench: Bench) -> dict:
    images, real, found = noise_images(5_000, seed=1), bench.folder / "real.npz", []
    write_npz(real, [("image", images.images), ("label", images.labels)])
    for count, rank_counts in list(RANKS_BY_POOL_SIZE.items())[: 2 if bench.quick else None]:
        if shutil.disk_usage(bench.folder).free < 1.2 * count * math.prod(CIFAR_SHAPE):
            print(f"\nA pool of {count:,} images is not measured, as the disk has no room.")
            continue
        pool = bench.folder / "pool.npz"
        _write_pool(pool, count)
        for ranks in rank_counts:
            found.append({"pool": count, "ranks": ranks, **_train(bench, real, pool, count, ranks)})
        pool.unlink()
    header = ["Pool", "Ranks", "To the first step, s", "Private memory of a rank, MB"]
    print_table(
        [*header, "Pool pages mapped, MB", "Held for them, MB"],
        [[f"{value:,.0f}" for value in row.values()] for row in found],
    )
    return {"memory": found}
