"""From image files or arrays to uint8 arrays of one shape, made once and mapped from the cache."""

import json
import math
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from gda_lightning.data.images import ImageSet
from gda_lightning.data.intensity import measure_range, spread_sample, to_bytes
from gda_lightning.data.npz import Streamed, map_member, write_npz
from gda_lightning.data.preparation import Preparation, prepare, prepare_file
from gda_lightning.data.sources.formats import Header, Unreadable, read_header, read_pixels
from gda_lightning.data.sources.options import Range, ReadOptions
from gda_lightning.data.sources.walking import identity
from gda_lightning.engine.console import progress_bar
from gda_lightning.engine.hardware import cuda_device_count, usable_cores
from gda_lightning.store.files import FORMAT, digest, intact, locked
from gda_lightning.store.limits import check_free_space

T = TypeVar("T")
Size = tuple[int, int]  # height, width
LARGEST_KEPT_SIDE, SIDE_ON_CPU, SIDE_ON_GPU, SMALLEST_SIDE = 64, 32, 64, 8
MOST_THREADS, FILES_PER_TASK = 8, 8
THREADED_FROM = 128**2  # pixels; for smaller files, threads only wait for the interpreter
IN_MEMORY_BELOW = 2**24  # bytes


@dataclass(frozen=True)
class Target:
    """All that decides how a set is prepared, before its images are seen."""

    size: Size | None
    largest_side: int
    fit: str
    range: Range | None

    @classmethod
    def of(cls, options: ReadOptions, preferred_side: int | None = None) -> "Target":
        usual = SIDE_ON_GPU if cuda_device_count() else SIDE_ON_CPU
        largest = preferred_side or usual
        size = (options.size, options.size) if options.size else None
        return cls(size, 0 if size else largest, options.fit, options.range)

    def size_for(self, sizes: Sequence[Size]) -> Size:
        """Small images of one size keep it. Others become square, and are not enlarged."""
        if self.size or (len(set(sizes)) == 1 and max(sizes[0]) <= LARGEST_KEPT_SIDE):
            return self.size or sizes[0]
        kept = min if self.fit == "crop" else max
        side = int(
            np.clip(np.median(list(map(kept, sizes)) or 0), SMALLEST_SIDE, self.largest_side)
        )
        return side, side


@dataclass(frozen=True)
class Decoded:
    """`headers` is None, and the image black, for each row of `failures`, which says why."""

    images: np.ndarray
    preparation: Preparation
    headers: list[Header | None]
    failures: dict[int, str]


def attempts(
    read: Callable[[str], T], files: Sequence[str], threaded: bool = True
) -> Iterator[T | Unreadable]:
    """In order, and never more than a few files ahead."""

    def task(some: Sequence[str]) -> list[T | Unreadable]:
        results: list[T | Unreadable] = []
        for file in some:
            try:
                results.append(read(file))
            except Unreadable as error:
                results.append(Unreadable(str(error)))  # without the pixels that its cause holds
        return results

    threads = min(MOST_THREADS, usable_cores()) if threaded else 1
    waiting: deque[Future[list[T | Unreadable]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(files), FILES_PER_TASK):
            if threads == 1:
                yield from task(files[start : start + FILES_PER_TASK])
                continue
            waiting.append(pool.submit(task, files[start : start + FILES_PER_TASK]))
            if len(waiting) > 2 * threads:
                yield from waiting.popleft().result()
        while waiting:
            yield from waiting.popleft().result()


def measure_files(files: Sequence[str], where: str) -> Range | None:
    """The range of deep image files, one in memory at a time. None if none can be read."""
    found = (x for file in files for x in attempts(read_pixels, [file], False))
    images = (x for x in found if isinstance(x, np.ndarray))
    first = next(images, None)
    return None if first is None else measure_range(chain([first], images), where)


def _range_of(files: Sequence[str], deep: list[int], training: np.ndarray) -> Range | None:
    rows = np.intersect1d(deep, training).tolist() or deep
    return measure_files([files[row] for row in spread_sample(rows)], "the training images")


def _plan(
    files: Sequence[str], headers: list[Header | None], training: np.ndarray, target: Target
) -> Preparation:
    known = [header for header in headers if header]
    deep = [row for row, header in enumerate(headers) if header and header.depth != "8-bit"]
    span = target.range if deep else None
    if deep and not span:
        span = _range_of(files, deep, training)
    channels = 1 if all(header.grey for header in known) else 3
    return Preparation((*target.size_for([x[:2] for x in known]), channels), target.fit, span)


def _write_decoded(files: Sequence[str], training: np.ndarray, target: Target, path: Path) -> None:
    headers = [x if isinstance(x, Header) else None for x in attempts(read_header, files, False)]
    preparation = _plan(files, headers, training, target)
    shape, colour = preparation.shape, False
    failures: dict[int, str] = {}
    needed = len(files) * math.prod(shape)
    check_free_space(path.parent, needed, f"{len(files):,} images", "Lower data.size")
    large = np.mean([x.height * x.width for x in headers if x] or 0) >= THREADED_FROM

    def images() -> Iterator[np.ndarray]:
        nonlocal colour
        decoded = attempts(partial(prepare_file, preparation=preparation), files, bool(large))
        with progress_bar("Reading images", len(files), "files") as bar:
            for row, image in enumerate(decoded):
                if isinstance(image, Unreadable):
                    image, failures[row], headers[row] = np.zeros(shape, np.uint8), str(image), None
                colour = colour or bool((image != image[..., :1]).any())
                bar.update()
                yield image

    def arrays() -> Iterator[tuple[str, np.ndarray | Streamed]]:
        yield "image", Streamed((len(files), *shape), images())
        found = replace(preparation, shape=(*shape[:2], 3 if colour else 1))
        facts = json.dumps([found.to_json(), headers, list(failures.items())])
        yield "facts", np.frombuffer(facts.encode(), np.uint8)

    write_npz(path, arrays())


def _open_decoded(path: Path, cache: Path) -> Decoded:
    stored, headers, failures = json.loads(map_member(path, "facts", cache).tobytes())
    preparation = Preparation.from_json(stored)
    images = map_member(path, "image", cache)[..., : preparation.shape[2]]
    return Decoded(images, preparation, [x and Header(*x) for x in headers], dict(failures))


def decode_all(files: Sequence[str], training: np.ndarray, target: Target, cache: Path) -> Decoded:
    """With one channel if no image has colour. The `training` rows give the intensity range."""
    stamps = list(map(identity, files))
    name = digest(FORMAT, Header._fields, repr(target), stamps, training.tolist())
    with (
        locked(path := cache / "decoded" / f"{name}.npz"),
        warnings.catch_warnings(action="ignore"),
    ):
        if intact(path):
            found = _open_decoded(path, cache)
            # A failure can end with no change to the file: a disk is back, or a codec installed.
            read = partial(prepare_file, preparation=found.preparation)
            retried = attempts(read, [files[row] for row in found.failures], False)
            if all(isinstance(result, Unreadable) for result in retried):
                return found
        _write_decoded(files, training, target, path)
        return _open_decoded(path, cache)


def _prepared_pieces(images: np.ndarray, preparation: Preparation) -> Iterable[np.ndarray]:
    if images.shape[1:] != preparation.shape or preparation.range is None:
        return (prepare(image, preparation)[None] for image in images)
    size = max(1, 2**20 // math.prod(preparation.shape))
    starts = range(0, len(images), size)
    return (to_bytes(images[start : start + size], preparation.range) for start in starts)


def gathered(pixels: Streamed, cache: Path, stamp: Any, source_bytes: int = 0) -> np.ndarray:
    """In memory if that is little work, and otherwise written to the cache once, and mapped."""
    count, needed = pixels.shape[0], math.prod(pixels.shape)
    if max(source_bytes, needed) < IN_MEMORY_BELOW:
        return np.concatenate([np.empty((0, *pixels.shape[1:]), np.uint8), *pixels.pieces])
    with locked(path := cache / "decoded" / f"{digest(FORMAT, stamp)}.npz"):
        if not intact(path):
            check_free_space(cache, needed, f"{count:,} images", "Lower data.size")
            write_npz(path, [("image", pixels)])
    return map_member(path, "image", cache)


def prepare_array(
    images: np.ndarray, preparation: Preparation, cache: Path, stamp: Any
) -> np.ndarray:
    """(N, H, W, C) of any type. `stamp` must change when `images` does."""
    shape = (len(images), *preparation.shape)
    if images.shape == shape and images.dtype == np.uint8:
        return images
    pixels = Streamed(shape, _prepared_pieces(images, preparation))
    return gathered(pixels, cache, [stamp, repr(preparation)], images.nbytes)


def prepare_set(images: ImageSet, preparation: Preparation, cache: Path | None = None) -> ImageSet:
    """The set in another shape. With `cache`, a large result is mapped from there."""
    if images.shape == preparation.shape:
        return images
    shape = (len(images), *preparation.shape)
    pieces = (prepare(image, preparation)[None] for block in images.blocks() for image in block)
    if cache:
        result = gathered(Streamed(shape, pieces), cache, [images.digest(), repr(preparation)])
    else:
        result = np.empty(shape, np.uint8)
        for row, piece in enumerate(pieces):
            result[row] = piece[0]
    return ImageSet.with_rows_of([images], result)
