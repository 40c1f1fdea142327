"""Cached pools, which grow when more images are asked for."""

import hashlib
import math
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from gda_lightning.data.npz import map_member, write_npz
from gda_lightning.engine.config import TrainerSettings
from gda_lightning.engine.console import progress_bar
from gda_lightning.engine.memory import halve, memory_advice
from gda_lightning.engine.ranks import Ranks
from gda_lightning.engine.trainers import resolve_precision
from gda_lightning.generators.base import Generator, Task
from gda_lightning.pools.partial import partly_stored
from gda_lightning.pools.pool import Pool, open_pool, write_pool
from gda_lightning.store.files import intact
from gda_lightning.store.limits import check_free_space


def _bytes(count: int, task: Task) -> int:
    return count * (math.prod(task.shape) + 8)


def pool_is_cached(folder: Path, count: int, task: Task) -> bool:
    pool = folder / "pool.npz"
    return pool.exists() and pool.stat().st_size >= _bytes(count, task)


def check_pool_fits_on_disk(folder: Path, count: int, task: Task) -> None:
    """Refuse a pool that the disk cannot hold, unless it is there already."""
    if not pool_is_cached(folder, count, task):
        # The batches and the pool that joins them exist together for a moment.
        check_free_space(folder, 2 * _bytes(count, task), f"{count:,} synthetic images", "Lower mG")


def in_bfloat16(generator: Generator, trainer: TrainerSettings) -> bool:
    """Never float16, in which StyleGAN's demodulation overflows without a sign of it."""
    return generator.tolerates_bfloat16 and str(resolve_precision(trainer)).startswith("bf16")


def sampling_precision(generator: Generator, ranks: Ranks) -> AbstractContextManager[object]:
    rounded = in_bfloat16(generator, ranks.settings)
    return torch.autocast(ranks.device.type, torch.bfloat16) if rounded else nullcontext()


def _sample_missing(
    generator: Generator, files: dict[int, Path], batch: Callable[[int], np.ndarray], ranks: Ranks
) -> None:
    """Leave each of these batches in its file on rank 0's disk."""
    missing = ranks.share([x for x, file in files.items() if ranks.leads and not intact(file)])
    size, group = generator.sampling_batch_size, ranks.world_size
    with (
        progress_bar("Sampling", len(missing) * size, "images") as bar,
        memory_advice("Sampling", halve("trainer.sampling_batch", size)),
        sampling_precision(generator, ranks),
    ):
        for start in range(0, len(missing), group):
            turn = missing[start : start + group]
            made = [{x: batch(x) for x in turn[ranks.rank :: group]}]
            if ranks.several_nodes:
                everyones = ranks.gather(made[0])
                made = everyones if ranks.leads else []
            for index, images in (pair for some in made for pair in some.items()):
                write_npz(files[index], [("image", images)])
            bar.update(len(turn) * size)
    ranks.barrier()


def cached_pool(
    generator: Generator,
    count: int,
    seed: int,
    folder: Path,
    classes: list[str],
    ranks: Ranks,
    rows: np.ndarray | None = None,
) -> Pool:
    """A pool that starts with images 0..count, or `rows`. Only the missing ones are sampled."""
    generator.batch_size_override = ranks.settings.sampling_batch
    path, size = folder / "pool.npz", generator.to(ranks.device).sampling_batch_size

    def batch(index: int) -> np.ndarray:
        if rows is None:
            return generator.sample_batch(index, seed)
        return generator.sample_rows(rows[index * size : (index + 1) * size], seed)

    with ranks.locking(path):
        old = open_pool(path, folder).samples if ranks.leads and intact(path) else None
        if (have := ranks.share(len(old or ()))) < count:
            check_pool_fits_on_disk(folder, count, generator.task)
            batches = range(have // size, -(-count // size))
            files = {x: folder / "batches" / f"{x * size}-{(x + 1) * size}.npz" for x in batches}
            _sample_missing(generator, files, batch, ranks)

            def pieces() -> Iterator[np.ndarray]:
                if old:
                    yield from (chunk.numpy() for chunk in old.chunks())
                for index, file in files.items():
                    yield map_member(file, "image", folder)[max(0, have - index * size) :]

            if ranks.leads:
                stop = batches.stop * size if rows is None else rows[-1] + 1
                labels = generator.task.labels(0, stop)[slice(None) if rows is None else rows]
                write_pool(
                    path, pieces(), labels, generator.task.shape, generator.provenance, classes
                )
                shutil.rmtree(folder / "batches")
        ranks.distribute(path)
        return open_pool(path, folder)


def partial_pool(
    generator: Generator,
    count: int,
    seed: int,
    folder: Path,
    classes: list[str],
    ranks: Ranks,
    rows: np.ndarray,
) -> Pool:
    """Images 0..count, of which `rows` are sampled now and cached, and any other when read."""
    part = folder / f"rows-{hashlib.blake2b(rows.tobytes(), digest_size=8).hexdigest()}"
    pool = cached_pool(generator, len(rows), seed, part, classes, ranks, rows)

    def make(others: np.ndarray) -> np.ndarray:
        size = generator.to(ranks.device).sampling_batch_size
        batches = np.split(others, range(size, len(others), size))
        with sampling_precision(generator, ranks):
            return np.concatenate([generator.sample_rows(batch, seed) for batch in batches])

    labels = generator.task.labels(0, count)
    return replace(pool, samples=partly_stored(labels, rows, pool.samples, make))
