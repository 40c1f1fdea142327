"""Samples a generator into a cached pool, which grows when more images are asked for."""

import hashlib
import logging
import math
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from gda_lightning.data.images import ImageSet
from gda_lightning.data.npz import map_member, write_npz
from gda_lightning.engine.config import TrainerSettings
from gda_lightning.engine.console import progress_bar
from gda_lightning.engine.memory import halve, memory_advice
from gda_lightning.engine.ranks import Ranks
from gda_lightning.engine.trainers import resolve_precision
from gda_lightning.generators.base import Generator, Task
from gda_lightning.pools.pool import Pool, open_pool, write_pool
from gda_lightning.store.files import intact
from gda_lightning.store.limits import check_free_space

log = logging.getLogger(__name__)

POOL_FILE = "pool.npz"
BYTES_PER_LABEL = 8


def _pool_bytes(count: int, task: Task) -> int:
    return count * (math.prod(task.shape) + BYTES_PER_LABEL)


def pool_is_cached(folder: Path, count: int, task: Task) -> bool:
    """Tell from the files' sizes, without opening them, whether a pool has `count` images."""
    files = [*folder.glob(POOL_FILE), *folder.glob(f"sampler-*/{POOL_FILE}")]
    return any(file.stat().st_size >= _pool_bytes(count, task) for file in files)


def check_pool_fits_on_disk(folder: Path, count: int, task: Task) -> None:
    """Refuse a pool that the disk cannot hold, unless it is cached already."""
    if not pool_is_cached(folder, count, task):
        # The batch files and the pool that joins them exist together for a moment.
        needed = 2 * _pool_bytes(count, task)
        check_free_space(folder, needed, f"{count:,} synthetic images", "Lower mG")


def in_bfloat16(generator: Generator, trainer: TrainerSettings) -> bool:
    """Tell whether the generator runs under bfloat16 autocast.

    It never runs in float16, in which StyleGAN's demodulation overflows without an error.
    """
    return generator.tolerates_bfloat16 and str(resolve_precision(trainer)).startswith("bf16")


def sampling_precision(generator: Generator, ranks: Ranks) -> AbstractContextManager[object]:
    """Return the autocast context that this run samples in."""
    if in_bfloat16(generator, ranks.settings):
        return torch.autocast(ranks.device.type, torch.bfloat16)
    return nullcontext()


def _cached_samples(folder: Path, ranks: Ranks) -> ImageSet | None:
    """Open the folder's pool on rank 0, whose disk decides what is cached."""
    path = folder / POOL_FILE
    return open_pool(path, folder).samples if ranks.leads and intact(path) else None


def _sampler_folder(generator: Generator, count: int, folder: Path, ranks: Ranks) -> Path:
    """Choose the folder of a pool so that it never mixes two versions of a sampler.

    An earlier version's pool is used for as long as it is large enough, so that a stopped run
    continues on the same images. A larger one is sampled from the start, in a subfolder.
    """
    current = generator._sampler_version(in_bfloat16(generator, ranks.settings))
    *earlier_folders, current_folder = [
        folder if version == 1 else folder / f"sampler-{version}"
        for version in range(1, current + 1)
    ]
    for earlier in earlier_folders:
        cached_count = ranks.share(len(_cached_samples(earlier, ranks) or ()))
        if cached_count >= count:
            log.info(
                "Reusing images that an earlier version of the sampler cached. To sample them "
                "again, delete %s",
                earlier,
            )
            return earlier
        if cached_count:
            log.info("The pool in %s is from an earlier sampler, so it is not extended.", earlier)
    return current_folder


def _sample_missing_batches(
    generator: Generator,
    batch_files: dict[int, Path],
    sample_batch: Callable[[int], np.ndarray],
    ranks: Ranks,
) -> None:
    """Share the batches that have no file yet among the ranks, and write them to rank 0's disk."""
    missing = [index for index, file in batch_files.items() if ranks.leads and not intact(file)]
    missing = ranks.share(missing)
    batch_size = generator.sampling_batch_size
    advice = f"{halve('trainer.sampling_batch', batch_size)} {generator.memory_advice}".strip()
    with (
        progress_bar("Sampling", len(missing) * batch_size, "images") as bar,
        memory_advice("Sampling", advice),
        sampling_precision(generator, ranks),
    ):
        for start in range(0, len(missing), ranks.world_size):
            indices = missing[start : start + ranks.world_size]
            own_indices = indices[ranks.rank :: ranks.world_size]
            batches = {index: sample_batch(index) for index in own_indices}
            if ranks.several_nodes:  # The other nodes may not share rank 0's disk.
                gathered = ranks.gather(batches)
                batches = {}
                if ranks.leads:
                    batches = {index: part[index] for part in gathered for index in part}
            for index, images in batches.items():
                write_npz(batch_files[index], [("image", images)])
            bar.update(len(indices) * batch_size)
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
    """Return a pool of at least `count` images, and sample only those that the cache lacks.

    Args:
        rows: The indices of the samples that the pool is to hold. The default is 0, 1, 2, ...
    """
    generator.to(ranks.device)
    generator.batch_size_override = ranks.settings.sampling_batch
    batch_size = generator.sampling_batch_size
    folder = _sampler_folder(generator, count, folder, ranks)
    path = folder / POOL_FILE

    def sample_batch(index: int) -> np.ndarray:
        if rows is None:
            return generator.sample_batch(index, seed)
        return generator.sample_rows(rows[index * batch_size : (index + 1) * batch_size], seed)

    with ranks.locking(path):
        cached = _cached_samples(folder, ranks)
        cached_count = ranks.share(len(cached or ()))
        if cached_count < count:
            check_pool_fits_on_disk(folder, count, generator.task)
            indices = range(cached_count // batch_size, math.ceil(count / batch_size))
            # Each batch has a file of its own, so that interrupted sampling can continue.
            batch_files = {
                index: folder / "batches" / f"{index * batch_size}-{(index + 1) * batch_size}.npz"
                for index in indices
            }
            _sample_missing_batches(generator, batch_files, sample_batch, ranks)

            def all_pixels() -> Iterator[np.ndarray]:
                if cached:
                    yield from (chunk.numpy() for chunk in cached.chunks())
                for index, file in batch_files.items():
                    already_cached = max(0, cached_count - index * batch_size)
                    yield map_member(file, "image", folder)[already_cached:]

            if ranks.leads:
                task = generator.task
                if rows is None:
                    labels = task.labels(0, indices.stop * batch_size)
                else:
                    labels = task.labels(0, rows[-1] + 1)[rows]
                write_pool(path, all_pixels(), labels, task.shape, generator.provenance, classes)
                shutil.rmtree(folder / "batches")
        ranks.distribute(path)
        # The generator's record can have fields that a pool's header lacked when it was cached.
        return replace(open_pool(path, folder), provenance=generator.provenance)


@dataclass(frozen=True)
class _LazyPixels:
    """Stands in for a pool's pixel array, and samples the rows that are not stored when read."""

    stored_rows: np.ndarray  # They are in ascending order.
    stored: ImageSet
    sample_rows: Callable[[np.ndarray], np.ndarray]

    @property
    def shape(self) -> tuple[None, int, int, int]:
        return None, *self.stored.shape

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        positions = self.stored_rows.searchsorted(rows).clip(max=len(self.stored_rows) - 1)
        pixels = self.stored.pixels(positions)
        absent = self.stored_rows[positions] != rows
        if absent.any():
            pixels[absent] = self.sample_rows(rows[absent])
        return pixels


def partial_pool(
    generator: Generator,
    count: int,
    seed: int,
    folder: Path,
    classes: list[str],
    ranks: Ranks,
    rows: np.ndarray,
) -> Pool:
    """Return a pool of `count` images of which only `rows` are sampled now and cached.

    Any other image is sampled when it is read.
    """
    subfolder = folder / f"rows-{hashlib.blake2b(rows.tobytes(), digest_size=8).hexdigest()}"
    pool = cached_pool(generator, len(rows), seed, subfolder, classes, ranks, rows)

    def sample_rows(wanted: np.ndarray) -> np.ndarray:
        batch_size = generator.to(ranks.device).sampling_batch_size
        batches = np.split(wanted, range(batch_size, len(wanted), batch_size))
        with sampling_precision(generator, ranks):
            return np.concatenate([generator.sample_rows(batch, seed) for batch in batches])

    # ImageSet's constructor takes only real arrays, so it is given one that takes no memory.
    placeholder = np.broadcast_to(np.uint8(0), (count, *pool.samples.shape))
    samples = ImageSet(placeholder, generator.task.labels(0, count))
    vars(samples).update(
        _array=_LazyPixels(rows, pool.samples, sample_rows), _rows=np.arange(count)
    )
    return replace(pool, samples=samples)
