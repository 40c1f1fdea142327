"""Fits the generator once, and samples the images that the cache lacks."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gda_lightning.data.classes import match_names
from gda_lightning.data.images import ImageSet, describe_shape
from gda_lightning.data.notes import quoted, tell
from gda_lightning.data.splits import Dataset, in_turn
from gda_lightning.datamodules.mixing import check_pool_size, draw_rows
from gda_lightning.engine.fitting import seeded
from gda_lightning.errors import InputError
from gda_lightning.generators import Generator, Task
from gda_lightning.generators.loading import restore
from gda_lightning.generators.sampling import (
    cached_pool,
    check_pool_fits_on_disk,
    in_bfloat16,
    partial_pool,
    pool_is_cached,
)
from gda_lightning.generators.sources import Source
from gda_lightning.metrics.scores import balancing_frequencies
from gda_lightning.pools.pool import Pool
from gda_lightning.pools.provenance import Provenance
from gda_lightning.run.config import RunSettings
from gda_lightning.run.inputs import open_source
from gda_lightning.run.labelling import choose_rows, labelled_pool
from gda_lightning.run.lazy_sampling import rows_to_sample
from gda_lightning.run.run import Run
from gda_lightning.store.files import digest

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Synthetic:
    """The m_G images, spare ones that never train, and the generator's file if it was fitted."""

    images: ImageSet
    spare: ImageSet
    provenance: Provenance
    file: Path | None = None


def _fit_once(run: Run, generator: Generator, real: ImageSet, file: Path) -> None:
    session = run.session(file.parent)
    with run.ranks.cache_entry(file) as missing:
        if missing:
            with run.timed("fit"), seeded(run.settings.seed, "generator fit"):
                generator.fit(real, session)
            generator.record_fit(Provenance.fitted_on(real, run.resampling))
            if run.ranks.leads:
                generator.save(file)
        else:
            log.info("Reusing the fitted generator in %s", file.parent)
    if run.ranks.leads:
        session.remove_checkpoints()
    restore(generator, file)


def _generator_folder(settings: RunSettings, identity: str) -> Path:
    return Path(settings.cache, "generators", identity)


def _pool_folder(settings: RunSettings, identity: str, generator: Generator, rounded: bool) -> Path:
    task, rounding = generator.task, ["bfloat16"] if rounded else []
    starts = [generator.start_images.digest()] if generator.start_images else []
    about = settings.seed, task.shape, task.class_counts, *rounding, *starts
    name = digest(generator.sampling, *about)
    return _generator_folder(settings, identity) / f"pool-{name}"


def check_can_supply(settings: RunSettings, source: Source, m_G: int) -> None:
    """Refuse more images than the pool has, or than the disk can hold."""
    if isinstance(origin := source.origin, Pool):
        # How many are screened out differs between folds, so a run then takes what is left.
        if m_G > origin.size + origin.screened_out:
            tell(origin.notes)  # The files that were left out may explain the shortage.
            check_pool_size(origin.size, m_G)
    else:
        # The precision is decided later, so a pool in either one passes. Sampling checks again.
        folders = [_pool_folder(settings, source.identity, origin, x) for x in (False, True)]
        check_pool_fits_on_disk(max(folders, key=Path.exists), m_G, origin.task)


def checked_source(settings: RunSettings, data: Dataset) -> Source | None:
    if source := open_source(settings, data):
        check_can_supply(settings, source, settings.mG)
    return source


def wanted_classes(settings: RunSettings, data: Dataset) -> np.ndarray:
    """Mark the classes to sample."""
    if not (names := settings.sampled_classes):
        return np.ones(len(data.classes), bool)
    labels = match_names(names, data.classes)
    for name in names:
        if name not in labels or not data.class_counts[labels[name]]:
            known = quoted(np.array(data.classes)[data.class_counts > 0].tolist())
            raise InputError(f"classes names '{name}', and the training images have {known}.")
    return np.isin(np.arange(len(data.classes)), list(labels.values()))


def _balancing_counts(run: Run) -> tuple[int, ...] | None:
    """Return how many of the m_G images each class gets, if they are to even out the real ones."""
    if not run.settings.tops_up_classes:
        return None
    m_G, counts = run.settings.mG, run.data.class_counts * wanted_classes(run.settings, run.data)
    edges = np.round(m_G * balancing_frequencies(counts, m_G).cumsum())
    return tuple(np.diff(edges, prepend=0).astype(int).tolist())


def classes_in_turn(pool: ImageSet) -> ImageSet:
    """Order the pool so that any prefix is class-balanced, as far as the pool allows.

    The order depends only on the pixels. So every seed and fold takes the same images first, even
    if it screens a few others out.
    """
    by_pixels = np.argsort(pool.fingerprints(), kind="stable")
    return pool.subset(by_pixels[in_turn(pool.labels[by_pixels])])


def _of_wanted_classes(run: Run, samples: ImageSet) -> ImageSet:
    if not run.settings.sampled_classes:
        return samples
    rows = np.flatnonzero(wanted_classes(run.settings, run.data)[samples.labels])
    if not len(rows):
        raise InputError(f"the pool has no images of {quoted(run.settings.sampled_classes)}.")
    return samples.subset(rows)


def _topping_up(run: Run, shuffled: ImageSet, m_G: int, spare: int) -> tuple[ImageSet, ImageSet]:
    wanted = Task(shuffled.shape, _balancing_counts(run) or ()).labels(0, m_G + spare)
    rows = choose_rows(wanted, shuffled.labels)
    if (rows[:m_G] < 0).any():
        short = [run.data.classes[label] for label in np.unique(wanted[:m_G][rows[:m_G] < 0])]
        raise InputError(
            f"the pool holds too few images of {short} for balance=synthetic. Lower mG, or use "
            "balance=weights."
        )
    return shuffled.subset(rows[:m_G]), shuffled.subset(rows[m_G:][rows[m_G:] >= 0])


def _from_pool(run: Run, pool: Pool, spare: int) -> tuple[ImageSet, ImageSet]:
    samples, seed = _of_wanted_classes(run, pool.samples), run.settings.seed
    m_G, in_order = min(run.settings.mG, len(samples)), run.learner.caches_features
    if run.settings.tops_up_classes:
        shuffled = classes_in_turn(samples) if in_order else draw_rows(samples, 0, seed)[1]
        return _topping_up(run, shuffled, m_G, spare)
    if in_order:
        shuffled = classes_in_turn(samples)
        return shuffled.subset(slice(m_G)), shuffled.subset(slice(m_G, m_G + spare))
    images, rest = draw_rows(samples, m_G, seed)
    return images, rest.subset(slice(spare))


def _saw_training_images(run: Run, source: Source) -> bool:
    """Tell whether every sample may owe something to every training image."""
    provenance, public_set = source.origin.provenance, run.settings.data.public_name
    return source.unfitted or bool(provenance.count_seen(source.real.train, public_set, True))


def _with_sources(run: Run, pool: Pool, real: ImageSet, rows: np.ndarray) -> Pool:
    """Record the real images in each sample, which count as seen whatever the generator saw."""
    fingerprints, provenance = real.fingerprints(), pool.provenance
    pool.samples.parents = rows
    pool.samples.sources = fingerprints[rows[:, 0] if rows.shape[1] == 1 else rows]
    if not len(provenance.fingerprints):
        provenance = replace(provenance, resampling=run.resampling)
    seen = np.union1d(provenance.fingerprints, fingerprints)
    return replace(pool, provenance=replace(provenance, fingerprints=seen))


def _sampled(run: Run, generator: Generator, spare: int, folder: Path, lazily: bool) -> Pool:
    settings, count = run.settings, run.settings.mG + spare
    wanted = generator, count, settings.seed, folder, run.data.classes, run.ranks
    if lazily and not run.ranks.share(pool_is_cached(folder, count, generator.task)):
        rows = rows_to_sample(run, generator.task, spare)
        if rows is not None:
            run.tell(
                f"Training and the measurements touch {len(rows) - spare:,} of the "
                f"{settings.mG:,} synthetic images, so only those are sampled."
            )
            return partial_pool(*wanted, rows)
    return cached_pool(*wanted)


def synthesise(run: Run, source: Source, spare: int = 0, lazily: bool = False) -> Synthetic:
    """Return the images at the generator's size. `lazily` skips those that will not be read."""
    m_G, origin = run.settings.mG, source.origin
    if (shape := source.real.train.shape) != run.data.train.shape:
        log.info(
            "The synthetic images are %s, and are enlarged to the classifier's %s, so they lack "
            "its fine detail. generator_size sets the size that a generator works at.",
            *map(describe_shape, (shape, run.data.train.shape)),
        )
    for note in source.warnings:
        run.warn(note.kind, note.text)
    if isinstance(origin, Pool):
        for note in origin.notes:
            if note.warning:
                run.warn(f"pool_{note.kind}", f"in the pool: {note.text}")
            else:
                run.tell(f"In the pool: {note.text}")
        images, rest = _from_pool(run, origin, spare)
        if _saw_training_images(run, source):
            images.parents = None
        return Synthetic(images, rest, origin.provenance)
    file, spare = None, min(spare, m_G)  # Measuring should not cost more than training does.
    if source.unfitted:
        file = _generator_folder(run.settings, source.identity) / "generator.safetensors"
        _fit_once(run, origin, source.real.train, file)
    usual_counts = np.array(origin.task.class_counts) * wanted_classes(run.settings, run.data)
    counts = _balancing_counts(run) or tuple(usual_counts.tolist())
    origin.task = replace(origin.task, class_counts=counts)
    rounded = in_bfloat16(origin, run.ranks.settings)
    folder = _pool_folder(run.settings, source.identity, origin, rounded)
    with run.timed("sample"):
        if origin.conditional or origin.start_images:
            pool = _sampled(run, origin, spare, folder, lazily)
        else:
            pool = labelled_pool(run, origin, m_G + spare, folder)
    origin.release()
    pool.samples.parents = np.full((len(pool.samples), 1), -1)
    if parents := origin.parents(len(pool.samples), run.settings.seed):
        pool = _with_sources(run, pool, *parents)
    images = pool.samples.subset(slice(m_G))
    if _saw_training_images(run, source) or pool.provenance.model_labelled:
        images.parents = None
    return Synthetic(images, pool.samples.subset(slice(m_G, m_G + spare)), pool.provenance, file)
