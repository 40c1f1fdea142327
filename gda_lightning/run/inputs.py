"""Loads what a run's settings point to: the real images, and the source of synthetic ones."""

from typing import TYPE_CHECKING

from gda_lightning.data.images import Shape
from gda_lightning.data.loading import load_dataset
from gda_lightning.data.reading import Portion
from gda_lightning.data.resizing import resized, within
from gda_lightning.data.splits import Dataset
from gda_lightning.generators.pool.config import PoolSettings
from gda_lightning.run.config import RunSettings
from gda_lightning.store.limits import MAX_RESOLUTION

if TYPE_CHECKING:
    from gda_lightning.generators.sources import Source

RESOLUTION_ON_CPU = 32
RESOLUTION_ON_GPU = 64
MAX_GENERATOR_RESOLUTION = 64


def _usual_resolution(settings: RunSettings) -> int:
    return RESOLUTION_ON_GPU if settings.trainer.on_gpu else RESOLUTION_ON_CPU


def decoding_resolution(settings: RunSettings) -> int | None:
    """Return the resolution that photographs are decoded at. Other data keeps its own."""
    if not settings.data.decodes_at_the_models_side:
        return None
    return min(settings.model.preferred_side() or _usual_resolution(settings), MAX_RESOLUTION)


def load_data(settings: RunSettings) -> Dataset:
    resolution = decoding_resolution(settings)
    return load_dataset(
        settings.data, settings.cache, settings.m_S_to_load, settings.seed, resolution
    )


def reduced_resolution(settings: RunSettings, shape: Shape) -> int | None:
    """Return a generator's usual resolution, if the images are large only for the model's sake."""
    for_the_model = settings.data.decodes_at_the_models_side and settings.model.preferred_side()
    is_large = max(shape[:2]) > MAX_GENERATOR_RESOLUTION
    return _usual_resolution(settings) if for_the_model and is_large else None


def _needed(settings: RunSettings) -> Portion | None:
    """Return how much of a pool the run reads, or None if it must choose among all of it."""
    if settings.tops_up_classes or settings.sampled_classes:
        return None
    learner = settings.model.learner()
    spare = min(settings.monitor.samples, learner.max_heldout_synthetic or settings.mG)
    return Portion(settings.mG + spare, is_balanced=learner.caches_features)


def open_source(settings: RunSettings, real: Dataset) -> "Source | None":
    """Return the pool or the unfitted generator, or None for a run on real images alone."""
    generator, resolution = settings.generator, settings.generator_size
    if not resolution and not generator.keeps_its_own_size:
        resolution = reduced_resolution(settings, real.train.shape)
    if resolution and generator.makes_images:
        real = resized(real, within(real.train.shape, resolution), settings.cache)
    if isinstance(generator, PoolSettings):
        return generator.open(real, settings.data, settings.cache, settings.seed, _needed(settings))
    return generator.open(real, settings.data, settings.cache, settings.seed)
