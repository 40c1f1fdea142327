"""Opens a pool of finished images: a released one, or the user's."""

from dataclasses import replace
from pathlib import Path
from typing import cast

from gda_lightning.data.config import DataSettings
from gda_lightning.data.download import download_released_pool
from gda_lightning.data.npz import member_names
from gda_lightning.data.preparation import Preparation
from gda_lightning.data.reading import Portion, read_like
from gda_lightning.data.resizing import resized, within
from gda_lightning.data.screening import screen
from gda_lightning.data.sources.listing import is_npz
from gda_lightning.data.sources.options import ReadOptions
from gda_lightning.data.splits import Dataset
from gda_lightning.engine.reuse import reused
from gda_lightning.errors import InputError
from gda_lightning.generators.sources import Source
from gda_lightning.pools.class_order import check_class_order, order_is_ambiguous
from gda_lightning.pools.pool import Pool, open_pool
from gda_lightning.pools.provenance import Provenance
from gda_lightning.store.files import content_digest, digest
from gda_lightning.store.run_folder import warn_of_earlier_faults

MARGIN = 1.1  # A few of the files may be screened out.
MIN_PORTION = 2500  # Smaller requests all read the same files, and so share their features.


def released_pool(real: Dataset, cache: Path) -> Source:
    path = download_released_pool(real.name, cache)
    pool = Pool(open_pool(path, cache).samples, Provenance.released(real.name))
    pool.check_fits(real.train.shape, real.classes, str(path))
    return Source(content_digest(path), pool, real)


@reused
def _read_pool(
    path: Path,
    cache: Path,
    options: ReadOptions,
    like: Preparation,
    classes: tuple[str, ...],
    resize_arrays: bool,
    portion: Portion | None,
) -> Pool:
    if is_npz(path) and "gda_header" in member_names(path):  # It records its own origin.
        return open_pool(path, cache)
    found = read_like(path, cache, options, like, classes, "train", resize_arrays, portion)
    return Pool(found.images, Provenance(), notes=found.notes, unread=found.unread)


def _screened(pool: Pool, real: Dataset, cache: Path, path: Path) -> Pool:
    # A generator whose record shows that it saw no held-out image can have copied none. That
    # record is only comparable if it holds some training image, resized as today.
    seen = {name: pool.provenance.count_seen(x, None, True) for name, x in real.splits.items()}
    saw_none = seen["train"] and seen["validation"] == seen["test"] == 0
    samples, notes = screen(pool.samples, real, cache, is_vouched_for=bool(saw_none))
    if not len(samples) and not pool.unread:
        reasons = " ".join(note.text for note in notes)
        raise InputError(f"none of the images in {path} can be used. {reasons}")
    left_out = len(pool.samples) - len(samples)
    return replace(pool, samples=samples, notes=[*pool.notes, *notes], screened_out=left_out)


def users_pool(
    path: Path,
    real: Dataset,
    cache: Path,
    options: ReadOptions,
    data: DataSettings,
    needed: Portion | None = None,
) -> Source:
    """Open a pool in any layout that real images may have, and decode little more than `needed`."""
    warn_of_earlier_faults(path.parent)
    portion = needed and needed._replace(files=max(MIN_PORTION, round(MARGIN * needed.files)))
    while True:
        source = _opened(path, real, cache, options, data, portion)
        pool = cast(Pool, source.origin)
        if not (portion and needed and pool.unread) or len(pool.samples) >= needed.files:
            return source
        portion = portion._replace(files=2 * portion.files)


def _opened(
    path: Path,
    real: Dataset,
    cache: Path,
    options: ReadOptions,
    data: DataSettings,
    portion: Portion | None,
) -> Source:
    how = real.preparation, tuple(real.classes), data.size is not None
    pool = _read_pool(path, cache, options, *how, portion)
    shape = pool.samples.shape
    # A pool that is smaller than the data is enlarged later, as a generator's images are.
    if data.decodes_at_the_models_side and shape == within(real.train.shape, max(shape[:2])):
        real = resized(real, shape, cache)
    pool = pool.in_order_of(real.classes)
    pool.check_fits(real.train.shape, real.classes, str(path))
    identity = content_digest(path) if is_npz(path) else pool.samples.digest()
    screened = _screened(pool, real, cache, path)
    if screened.screened_out:
        identity = digest(identity, screened.samples.digest())
    if pool.classes is None and order_is_ambiguous(pool.notes, real.classes):
        check_class_order(screened.samples, real, str(path))
    return Source(identity, screened, real)
