"""Opens a pool of finished images: a released one, or the user's."""

from pathlib import Path

from gda_lightning.data.config import DataSettings
from gda_lightning.data.download import download_released_pool
from gda_lightning.data.npz import member_names
from gda_lightning.data.reading import read_like
from gda_lightning.data.resizing import resized, within
from gda_lightning.data.sources.listing import is_npz
from gda_lightning.data.sources.options import ReadOptions
from gda_lightning.data.splits import Dataset
from gda_lightning.generators.sources import Source
from gda_lightning.pools.pool import Pool, open_pool
from gda_lightning.pools.provenance import Provenance
from gda_lightning.store.files import content_digest
from gda_lightning.store.run_folder import warn_of_earlier_faults

MAX_IMAGES_HASHED = 200_000  # Hashes show which real images a pool of unknown origin holds.


def released_pool(real: Dataset, cache: Path) -> Source:
    path = download_released_pool(real.name, cache)
    pool = Pool(open_pool(path, cache).samples, Provenance.released(real.name))
    pool.check_fits(real.train.shape, real.classes, str(path))
    return Source(content_digest(path), pool, real)


def _read_pool(
    path: Path, real: Dataset, cache: Path, options: ReadOptions, resize_arrays: bool
) -> Pool:
    if is_npz(path) and "gda_header" in member_names(path):  # It records its own origin.
        return open_pool(path, cache)
    samples, notes = read_like(
        path, cache, options, real.preparation, real.classes, resize_arrays=resize_arrays
    )
    seen = samples.subset(slice(MAX_IMAGES_HASHED)).fingerprints()
    return Pool(samples, Provenance(seen), notes=notes)


def users_pool(
    path: Path, real: Dataset, cache: Path, options: ReadOptions, data: DataSettings
) -> Source:
    """Open a pool in any layout that real images may have."""
    warn_of_earlier_faults(path.parent)
    pool = _read_pool(path, real, cache, options, resize_arrays=data.size is not None)
    shape = pool.samples.shape
    # A pool that is smaller than the data is enlarged later, as a generator's images are.
    if data.decodes_at_the_models_side and shape == within(real.train.shape, max(shape[:2])):
        real = resized(real, shape, cache)
    pool.check_fits(real.train.shape, real.classes, str(path))
    pool = pool.without_variations_of(real.validation, real.test)
    return Source(content_digest(path) if is_npz(path) else pool.samples.digest(), pool, real)
