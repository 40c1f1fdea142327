"""Opens a pool of finished images: a released one, or the user's."""

from pathlib import Path

from gda_lightning.data.download import download_released_pool
from gda_lightning.data.resizing import resized, within
from gda_lightning.data.sources.user_files import is_table_or_folder, read_user_pool
from gda_lightning.data.splits import Dataset
from gda_lightning.generators.sources import Source
from gda_lightning.pools.pool import Pool, open_pool
from gda_lightning.pools.provenance import Provenance
from gda_lightning.store.files import content_digest
from gda_lightning.store.upgrade import warn_of_wrong_levels


def released_pool(real: Dataset, cache: Path) -> Source:
    path = download_released_pool(real.name, cache)
    pool = Pool(open_pool(path, cache).samples, Provenance.released(real.name))
    pool.check_fits(real.train.shape, real.classes, str(path))
    return Source(content_digest(path), pool, real)


def users_pool(
    path: Path, real: Dataset, cache: Path, resize: bool, skip: bool, may_be_smaller: bool
) -> Source:
    warn_of_wrong_levels(path.parent)
    pool = read_user_pool(path, real.preparation, real.classes, cache, resize, skip)
    if may_be_smaller and pool.samples.shape == within(
        real.train.shape, max(pool.samples.shape[:2])
    ):
        real = resized(real, pool.samples.shape, cache)
    pool.check_fits(real.train.shape, real.classes, str(path))
    pool = pool.without_variations_of(real.validation, real.test)
    return Source(
        pool.samples.digest() if is_table_or_folder(path) else content_digest(path), pool, real
    )
