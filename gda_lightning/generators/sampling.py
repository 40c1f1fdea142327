"""Cached pools, which grow when more images are asked for."""

import math
import shutil
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch

from gda_lightning.datamodules.npz import map_member, write_npz
from gda_lightning.datamodules.pool import Pool, open_pool, write_pool
from gda_lightning.files.integrity import intact
from gda_lightning.files.limits import check_free_space
from gda_lightning.generators.base import Generator, Task
from gda_lightning.runtime.ranks import Ranks
from gda_lightning.runtime.trainers import resolve_precision
from gda_lightning.system.console import progress_bar
from gda_lightning.system.devices import TrainerSettings
from gda_lightning.system.memory import halve, memory_advice


def check_room(folder: Path, count: int, task: Task) -> None:
    """Refuse a pool that the disk cannot hold, unless it is there already."""
    size, pool = count * (math.prod(task.shape) + 8), folder / "pool.npz"
    if not pool.exists() or pool.stat().st_size < size:
        # The batches and the pool that joins them exist together for a moment.
        check_free_space(folder, 2 * size, f"{count:,} synthetic images", "Lower mG")


def in_bfloat16(generator: Generator, trainer: TrainerSettings) -> bool:
    """Never float16, in which StyleGAN's demodulation overflows without a sign of it."""
    return generator.tolerates_bfloat16 and str(resolve_precision(trainer)).startswith("bf16")


def _sample_missing(generator: Generator, files: dict[int, Path], seed: int, ranks: Ranks) -> None:
    """Leave each of these batches in its file on rank 0's disk."""
    missing = ranks.share([x for x, file in files.items() if ranks.leads and not intact(file)])
    size, group = generator.images_at_once, ranks.world_size
    with (
        progress_bar("Sampling", len(missing) * size, "images") as bar,
        memory_advice("Sampling", halve("trainer.sampling_batch", size)),
        torch.autocast(ranks.device.type, torch.bfloat16)
        if in_bfloat16(generator, ranks.settings)
        else nullcontext(),
    ):
        for start in range(0, len(missing), group):
            turn = missing[start : start + group]
            made = [{x: generator.sample_batch(x, seed) for x in turn[ranks.rank :: group]}]
            if ranks.several_nodes:
                everyones = ranks.gather(made[0])
                made = everyones if ranks.leads else []
            for index, images in (pair for batch in made for pair in batch.items()):
                write_npz(files[index], [("image", images)])
            bar.update(len(turn) * size)
    ranks.barrier()


def cached_pool(
    generator: Generator, count: int, seed: int, folder: Path, classes: list[str], ranks: Ranks
) -> Pool:
    """A pool that starts with images 0..count. Only the missing ones are sampled."""
    generator.asked_batch_size = ranks.settings.sampling_batch
    path, size = folder / "pool.npz", generator.to(ranks.device).images_at_once
    with ranks.locking(path):
        old = open_pool(path, folder).samples if ranks.leads and intact(path) else None
        if (have := ranks.share(len(old or ()))) < count:
            check_room(folder, count, generator.task)
            batches = range(have // size, -(-count // size))
            files = {x: folder / "batches" / f"{x * size}-{(x + 1) * size}.npz" for x in batches}
            _sample_missing(generator, files, seed, ranks)

            def pieces() -> Iterator[np.ndarray]:
                if old:
                    yield from (chunk.numpy() for chunk in old.chunks())
                for index, file in files.items():
                    yield map_member(file, "image", folder)[max(0, have - index * size) :]

            if ranks.leads:
                labels = generator.task.labels(0, batches.stop * size)
                write_pool(
                    path, pieces(), labels, generator.task.shape, generator.provenance, classes
                )
                shutil.rmtree(folder / "batches")
        ranks.distribute(path)
        return open_pool(path, folder)
