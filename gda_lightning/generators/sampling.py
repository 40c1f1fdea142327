"""Cached pools, which grow when more images are asked for."""

import math
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gda_lightning.console import progress_bar
from gda_lightning.datamodules.pool import Pool, open_pool, write_pool
from gda_lightning.errors import InputError
from gda_lightning.generators.base import Generator, Task
from gda_lightning.runtime.ranks import Ranks
from gda_lightning.storage import atomic


def check_room(folder: Path, count: int, task: Task) -> None:
    """Refuse a pool that the disk cannot hold, unless it is there already."""
    folder.mkdir(parents=True, exist_ok=True)
    size, pool = count * (math.prod(task.shape) + 8), folder / "pool.npz"
    if pool.exists() and pool.stat().st_size >= size:
        return
    needed = 2 * size  # The batches and the pool that joins them exist together for a moment.
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"{count:,} synthetic images need {needed / 1e9:,.1f} GB in {folder}, which has "
            f"{free / 1e9:,.1f} GB free. Lower mG, or set cache= to a larger disk."
        )


def _batch_file(folder: Path, index: int, size: int) -> Path:
    return folder / "batches" / f"{index * size}-{(index + 1) * size}.npy"


def cached_pool(
    generator: Generator, count: int, seed: int, folder: Path, classes: list[str], ranks: Ranks
) -> Pool:
    """A pool that starts with images 0..count. Only the missing ones are sampled."""
    path, size = folder / "pool.npz", generator.to(ranks.device).batch_size
    with ranks.owning(path):
        old = open_pool(path, folder).samples if path.exists() else None
        have = len(old) if old else 0
        if have < count:
            check_room(folder, count, generator.task)
            batches = range(have // size, -(-count // size))
            with progress_bar("Sampling", batches.stop * size, "images", have) as bar:
                for index in batches[ranks.rank :: ranks.world_size]:
                    if not (file := _batch_file(folder, index, size)).exists():
                        with atomic(file) as temporary:
                            np.save(temporary, generator.sample_batch(index, seed))
                    bar.update(min(size * ranks.world_size, bar.total - bar.n))
            ranks.barrier()

            def pieces() -> Iterator[np.ndarray]:
                if old:
                    yield from (chunk.numpy() for chunk in old.chunks())
                for index in batches:
                    yield np.load(_batch_file(folder, index, size))[max(0, have - index * size) :]

            if ranks.leads:
                labels = generator.task.labels(0, batches.stop * size)
                write_pool(
                    path, pieces(), labels, generator.task.shape, generator.provenance, classes
                )
                shutil.rmtree(folder / "batches")
            ranks.barrier()
        return open_pool(path, folder)
