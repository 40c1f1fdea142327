"""Turns a table's images into uint8 arrays of one shape, made once and mapped from the cache."""

import json
import math
import warnings
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from gda_lightning.data import intensity
from gda_lightning.data.images import ImageSet
from gda_lightning.data.npz import Streamed, map_member, write_npz
from gda_lightning.data.preparation import (
    Preparation,
    fit_to_shape,
    load_array,
    prepare_file,
    prepare_pixels,
)
from gda_lightning.data.sources.formats import (
    Header,
    Unreadable,
    has_transparent_pixels,
    read_header,
    read_pixels,
)
from gda_lightning.data.sources.image_table import ImageArrays, ImageFiles
from gda_lightning.data.sources.options import Range, ReadOptions
from gda_lightning.data.sources.walking import identity
from gda_lightning.engine.console import progress_bar
from gda_lightning.engine.hardware import cuda_device_count, usable_cores
from gda_lightning.errors import InputError, counted
from gda_lightning.store.files import FORMAT, digest, intact, locked
from gda_lightning.store.limits import check_free_space

T = TypeVar("T")
Size = tuple[int, int]  # The height and the width.
MAX_KEPT_RESOLUTION = 64
MIN_RESOLUTION = 8
CPU_RESOLUTION = 32
GPU_RESOLUTION = 64
MAX_THREADS = 8
FILES_PER_TASK = 8
MIN_PIXELS_FOR_THREADS = 128**2  # For smaller files, threads only wait for the interpreter.
MAX_BYTES_IN_MEMORY = 2**24
IMAGES_SAMPLED_PER_DEPTH = 64


@dataclass(frozen=True)
class Target:
    """Everything that decides how a set is prepared, before its images are seen.

    Attributes:
        size: The height and width to decode at. Without it, they follow from the images.
        max_resolution: Without `size`, larger images are scaled down to this resolution.
        like: The preparation of the real images, if these are to be used beside them.
        section: The section of the keys that a message should name.
    """

    size: Size | None
    max_resolution: int
    fit: str
    range: Range | None
    bands: tuple[int, ...] | None
    like: Preparation | None
    section: str

    @classmethod
    def of(
        cls,
        options: ReadOptions,
        preferred_resolution: int | None = None,
        size: Size | None = None,
        like: Preparation | None = None,
    ) -> "Target":
        if options.size and not size:
            size = options.size, options.size
        max_resolution = 0
        if not size:
            usual = GPU_RESOLUTION if cuda_device_count() else CPU_RESOLUTION
            max_resolution = preferred_resolution or usual
        fit = like.fit if like else options.fit
        return cls(size, max_resolution, fit, options.range, options.bands, like, options.section)

    def size_for(self, sizes: Sequence[Size]) -> Size:
        """Small images of one size keep it. Others become square, and are not enlarged."""
        if self.size:
            return self.size
        if len(set(sizes)) == 1 and max(sizes[0]) <= MAX_KEPT_RESOLUTION:
            return sizes[0]
        lengths = [min(size) if self.fit == "crop" else max(size) for size in sizes]
        resolution = int(np.clip(np.median(lengths or 0), MIN_RESOLUTION, self.max_resolution))
        return resolution, resolution


@dataclass(frozen=True)
class Decoded:
    """The prepared images of a table, and what was seen of them as they were stored.

    Attributes:
        arrays: The images as (N, H, W, C) uint8, in one array or several consecutive ones.
        positions: Where each of the table's rows lies in the arrays.
        headers: Each file's header, or None if the file cannot be read. Arrays have no headers.
        failures: Why each of these rows cannot be read.
        transparent: The number of images laid over white. It is only counted with `Target.like`.
    """

    arrays: list[np.ndarray]
    positions: np.ndarray
    preparation: Preparation
    sizes: Counter[Size]
    depths: Counter[str]
    formats: Counter[str]
    headers: list[Header | None] = field(default_factory=list)
    failures: dict[int, str] = field(default_factory=dict)
    transparent: int = 0

    def take(self, rows: np.ndarray, cache: Path) -> ImageSet:
        """Return the images of these ascending rows, all with label 0."""
        parts, positions = [], self.positions[rows]
        for array in self.arrays:
            inside = positions[(positions >= 0) & (positions < len(array))]
            whole = ImageSet(array, np.zeros(len(array), np.int64))
            parts.append(whole if len(inside) == len(array) else whole.subset(inside))
            positions = positions - len(array)
        parts = [part for part in parts if len(part)] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        pixels = Streamed((len(rows), *parts[0].shape), chain(*(part.blocks() for part in parts)))
        stamp = [part.digest() for part in parts]
        return ImageSet.with_rows_of(parts, _gather(pixels, cache, stamp))


def read_each(
    read: Callable[[str], T], files: Sequence[str], threaded: bool = True
) -> Iterator[T | Unreadable]:
    """Yield each file's result or error, in order and never more than a few files ahead."""

    def task(chunk: Sequence[str]) -> list[T | Unreadable]:
        results: list[T | Unreadable] = []
        for file in chunk:
            try:
                results.append(read(file))
            except Unreadable as error:
                results.append(Unreadable(str(error)))  # The error's cause may hold many pixels.
        return results

    threads = min(MAX_THREADS, usable_cores()) if threaded else 1
    waiting: deque[Future[list[T | Unreadable]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(files), FILES_PER_TASK):
            chunk = files[start : start + FILES_PER_TASK]
            if threads == 1:
                yield from task(chunk)
                continue
            waiting.append(pool.submit(task, chunk))
            if len(waiting) > 2 * threads:
                yield from waiting.popleft().result()
        while waiting:
            yield from waiting.popleft().result()


def read_headers(files: Sequence[str]) -> list[Header | None]:
    results = read_each(read_header, files, threaded=False)
    return [result if isinstance(result, Header) else None for result in results]


def _with_range(
    preparation: Preparation,
    target: Target,
    load: Callable[[int], np.ndarray | None],
    deep_rows: dict[int | None, np.ndarray],
    training_rows: np.ndarray,
) -> Preparation:
    """Decide black and white, from a sample of the deep training images unless a key says.

    Args:
        load: Returns a row's stored values, or None if they cannot be read.
        deep_rows: The rows of the deep images, by their declared bits.
    """
    like = target.like
    if not deep_rows:
        if like and like.deep_only:  # These may be the real images' values in another type.
            return replace(preparation, range=like.range, deep_only=True)
        return preparation
    all_deep = np.sort(np.concatenate(list(deep_rows.values())))
    deep_training = np.intersect1d(all_deep, training_rows)
    preparation = replace(preparation, deep_only=len(deep_training) == len(training_rows))
    if target.range:
        return replace(preparation, range=target.range)

    def sample(rows: np.ndarray, size: int) -> Iterator[tuple[np.ndarray, int | None]]:
        for row in rows[intensity.spread_sample(range(len(rows)), size)]:
            image = load(row)
            if image is not None:
                yield image, next(bits for bits, its in deep_rows.items() if row in its)

    by_depth = (sample(rows, IMAGES_SAMPLED_PER_DEPTH) for rows in deep_rows.values())
    is_mixed = intensity.has_mixed_bit_depths(chain(*by_depth))
    rows = deep_training if len(deep_training) else all_deep
    images = (
        intensity.to_16_bit_scale(image, bits) if is_mixed else image
        for image, bits in sample(rows, intensity.IMAGES_SAMPLED)
    )
    first = next(images, None)
    if first is None:
        return preparation
    measured = intensity.measure_range(chain([first], images), "the training images")
    if like and like.range:
        is_window = not like.range_is_measured and measured not in intensity.FLOAT_RANGES
        if is_window or intensity.in_same_units(measured, like.range):
            is_mixed = is_mixed or like.mixed_bit_depths
            return replace(preparation, range=like.range, mixed_bit_depths=is_mixed)
    return replace(preparation, range=measured, range_is_measured=True, mixed_bit_depths=is_mixed)


def _check_bands(headers: Sequence[Header], target: Target) -> None:
    """Stop once for all files that need other bands. They are not damaged, so none is skipped."""
    key = f"{target.section}.bands"
    for (bands, has_alpha), count in Counter((x.bands, x.has_alpha) for x in headers).items():
        found = f"found {counted(count, 'file')} with {counted(bands, 'band')}"
        if target.bands and max(target.bands) >= bands + has_alpha:
            raise InputError(
                f"{found}, but {key} asks for band {max(target.bands)}, counted from 0."
            )
        if not target.bands and bands not in (1, 3):
            example = ",".join(map(str, range(min(bands, 3))))
            raise InputError(f"{found}. Choose up to three of them, as in {key}=[{example}].")


def _plan_files(
    files: Sequence[str], headers: list[Header | None], training_rows: np.ndarray, target: Target
) -> Preparation:
    readable = [header for header in headers if header]
    _check_bands(readable, target)
    is_grey = len(target.bands) == 1 if target.bands else all(x.grey for x in readable)
    size = target.size_for([(header.height, header.width) for header in readable])
    deep_rows = defaultdict(list)
    for row, header in enumerate(headers):
        if header and header.depth != "8-bit":
            deep_rows[header.bits].append(row)

    def load(row: int) -> np.ndarray | None:
        try:
            return np.asarray(read_pixels(files[row], None, target.bands))
        except Unreadable:
            return None

    return _with_range(
        Preparation((*size, 1 if is_grey else 3), target.fit, bands=target.bands),
        target,
        load,
        {bits: np.array(rows) for bits, rows in deep_rows.items()},
        np.array([row for row in training_rows if headers[row]], np.int64),
    )


def _write_decoded(
    files: Sequence[str], training_rows: np.ndarray, target: Target, path: Path
) -> None:
    headers = read_headers(files)
    preparation = _plan_files(files, headers, training_rows, target)
    shape, has_colour = preparation.shape, False
    failures: dict[int, str] = {}
    needed_bytes = len(files) * math.prod(shape)
    check_free_space(path.parent, needed_bytes, counted(len(files), "image"), "Lower data.size")
    mean_pixels = np.mean([header.height * header.width for header in headers if header] or 0)
    threaded = bool(mean_pixels >= MIN_PIXELS_FOR_THREADS)

    def images() -> Iterator[np.ndarray]:
        nonlocal has_colour
        decoded = read_each(partial(prepare_file, preparation=preparation), files, threaded)
        with progress_bar("Reading images", len(files), "files") as bar:
            for row, image in enumerate(decoded):
                if isinstance(image, Unreadable):
                    failures[row], headers[row] = str(image), None
                    image = np.zeros(shape, np.uint8)
                has_colour = has_colour or bool((image != image[..., :1]).any())
                bar.update()
                yield image

    def members() -> Iterator[tuple[str, np.ndarray | Streamed]]:
        yield "image", Streamed((len(files), *shape), images())
        transparent = 0
        if target.like and not target.bands:
            with_alpha = [file for file, x in zip(files, headers, strict=True) if x and x.has_alpha]
            results = read_each(has_transparent_pixels, with_alpha, threaded)
            transparent = sum(result is True for result in results)
        final = replace(preparation, shape=(*shape[:2], 3 if has_colour else 1))
        facts = json.dumps([final.to_json(), headers, list(failures.items()), transparent])
        yield "facts", np.frombuffer(facts.encode(), np.uint8)

    write_npz(path, members())


def _open_decoded(path: Path, cache: Path) -> Decoded:
    facts = json.loads(map_member(path, "facts", cache).tobytes())
    stored_preparation, stored_headers, failures, transparent = facts
    preparation = Preparation.from_json(stored_preparation)
    images = map_member(path, "image", cache)[..., : preparation.shape[2]]
    headers = [fields and Header(*fields) for fields in stored_headers]
    readable = [header for header in headers if header]
    return Decoded(
        [images],
        np.arange(len(images)),
        preparation,
        sizes=Counter((header.height, header.width) for header in readable),
        depths=Counter(header.depth for header in readable),
        formats=Counter(header.format for header in readable),
        headers=headers,
        failures=dict(failures),
        transparent=transparent,
    )


def _decode_files(
    files: Sequence[str], training_rows: np.ndarray, target: Target, cache: Path
) -> Decoded:
    stamps = list(map(identity, files))
    name = digest(FORMAT, Header._fields, repr(target), stamps, training_rows.tolist())
    path = cache / "decoded" / f"{name}.npz"
    with locked(path), warnings.catch_warnings(action="ignore"):
        if intact(path):
            cached = _open_decoded(path, cache)
            # A failure can end with no change to the file: a disk is back, or a codec installed.
            read = partial(prepare_file, preparation=cached.preparation)
            retried = read_each(read, [files[row] for row in cached.failures], threaded=False)
            if all(isinstance(result, Unreadable) for result in retried):
                return cached
        _write_decoded(files, training_rows, target, path)
        return _open_decoded(path, cache)


def _gather(pixels: Streamed, cache: Path, stamp: Any, source_bytes: int = 0) -> np.ndarray:
    """Collect the pieces in memory if that is little work, and otherwise in the cache, once."""
    needed_bytes = math.prod(pixels.shape)
    if max(source_bytes, needed_bytes) < MAX_BYTES_IN_MEMORY:
        return np.concatenate([np.empty((0, *pixels.shape[1:]), np.uint8), *pixels.pieces])
    path = cache / "decoded" / f"{digest(FORMAT, stamp)}.npz"
    with locked(path):
        if not intact(path):
            what = counted(pixels.shape[0], "image")
            check_free_space(cache, needed_bytes, what, "Lower data.size")
            write_npz(path, [("image", pixels)])
    return map_member(path, "image", cache)


def _prepare_array(
    images: np.ndarray, preparation: Preparation, cache: Path, stamp: Any
) -> np.ndarray:
    """Prepare (N, H, W, C) values of any type. `stamp` must change whenever they do."""
    if images.dtype == np.uint8:  # The images of one array are all in the same units.
        sample = images[intensity.spread_sample(range(len(images)))] if preparation.range else None
        if sample is None or not preparation.range_of_bytes(sample):
            preparation = replace(preparation, range=None)
    shape = (len(images), *preparation.shape)
    needs_only_scaling = images.shape == shape and not (
        preparation.bands or preparation.mixed_bit_depths
    )
    pieces: Iterable[np.ndarray]
    if not needs_only_scaling:
        pieces = (prepare_pixels(load_array(x, preparation), preparation)[None] for x in images)
    elif preparation.range:
        step = max(1, 2**20 // math.prod(preparation.shape))
        blocks = (images[start : start + step] for start in range(0, len(images), step))
        pieces = (intensity.to_bytes(block, preparation.range) for block in blocks)
    else:
        return images
    return _gather(Streamed(shape, pieces), cache, [stamp, repr(preparation)], images.nbytes)


def _decode_arrays(
    images: ImageArrays, training_rows: np.ndarray, target: Target, cache: Path
) -> Decoded:
    height, width, channels = images.shape
    if target.bands:
        channels = 1 if len(target.bands) == 1 else 3
    shape = (*target.size_for([(height, width)]), channels)
    arrays = list(images.arrays.values())
    lengths = list(map(len, arrays))
    is_deep = np.repeat([array.dtype != np.uint8 for array in arrays], lengths)[images.positions]

    def load(row: int) -> np.ndarray:
        return images[row][..., list(target.bands)] if target.bands else images[row]

    preparation = _with_range(
        Preparation(shape, target.fit, bands=target.bands),
        target,
        load,
        {None: np.flatnonzero(is_deep)} if is_deep.any() else {},
        training_rows,
    )
    depths: Counter[str] = Counter()
    prepared = []
    for key, array in images.arrays.items():
        depths["float" if array.dtype.kind == "f" else f"{8 * array.itemsize}-bit"] += len(array)
        prepared.append(_prepare_array(array, preparation, cache, [identity(images.file), key]))
    sizes, formats = Counter({(height, width): sum(lengths)}), Counter(npz=sum(lengths))
    return Decoded(prepared, images.positions, preparation, sizes, depths, formats)


def decode(
    images: ImageFiles | ImageArrays, training_rows: np.ndarray, target: Target, cache: Path
) -> Decoded:
    """Prepare all images alike. Only the training rows have a say in the intensity range.

    Files get one channel if none of them has any colour.
    """
    if isinstance(images, ImageArrays):
        return _decode_arrays(images, training_rows, target, cache)
    return _decode_files(images.files.tolist(), training_rows, target, cache)


def prepare_set(images: ImageSet, preparation: Preparation, cache: Path | None = None) -> ImageSet:
    """Bring a set to the preparation's shape. With `cache`, a large result is mapped from there."""
    if images.shape == preparation.shape:
        return images
    shape = (len(images), *preparation.shape)
    pieces = (
        fit_to_shape(image, preparation.shape, preparation.fit)[None]
        for block in images.blocks()
        for image in block
    )
    if cache:
        result = _gather(Streamed(shape, pieces), cache, [images.digest(), shape, preparation.fit])
    else:
        result = np.empty(shape, np.uint8)
        for row, piece in enumerate(pieces):
            result[row] = piece[0]
    return ImageSet.with_rows_of([images], result)
