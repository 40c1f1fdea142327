"""Which values of deep and float images are black and white."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np

from gda_lightning.data.notes import Note
from gda_lightning.data.sources.options import Range
from gda_lightning.errors import InputError

T = TypeVar("T")
FLOAT_RANGES, INTEGER_RANGES = ((0, 1), (-1, 1), (0, 255), (0, 65535)), ((0, 255), (0, 65535))
IMAGES_SAMPLED, VALUES_SAMPLED = 256, 4096
TAIL = 0.005  # the share of values at either end that may be hot pixels or padding
OVERSHOOT = 0.15  # of a float range, as resampling leaves
ROUNDING = 1e-3
LARGEST_12_BIT = 4095


def spread_sample(items: Sequence[T]) -> list[T]:
    places = np.linspace(0, len(items) - 1, min(len(items), IMAGES_SAMPLED))
    return [items[round(place)] for place in places]


def measure_range(images: Iterable[np.ndarray], where: str) -> Range:
    """A usual range, such as 0..1, if the values fill half of it. Otherwise their own."""
    samples: list[np.ndarray] = []
    ends, floats = [], False
    for image in images:
        floats |= image.dtype.kind in "bf"
        if len(values := image[np.isfinite(image)]):
            picks = np.random.RandomState(len(samples)).randint(len(values), size=VALUES_SAMPLED)
            samples.append((values if len(values) <= VALUES_SAMPLED else values[picks]) + 0.0)
            ends += [float(values.min()), float(values.max())]
    if not samples:
        raise InputError(f"the pixels of {where} are all nan or infinite.")
    low, high = map(float, np.quantile(np.concatenate(samples).astype(float), (TAIL, 1 - TAIL)))
    if low == high:  # Nearly blank images: the rare values are all that they show.
        low, high = min(ends), max(ends)
    reach = (high - low) / 2
    black = min(ends) if min(ends) >= low - reach else low - reach / 2
    white = max(ends) if max(ends) <= high + reach else high + reach / 2
    for start, stop in FLOAT_RANGES if floats else INTEGER_RANGES:
        slack = OVERSHOOT * (stop - start) * floats
        filled = low == high or 2 * (white - black) >= stop - start
        if start - slack <= low and high <= stop + slack and filled:
            return float(start), float(stop)
    return (black, white) if black < white else (black - 1, white + 1)


def usual_range(low: float, high: float, dtypes: Sequence[np.dtype]) -> Range | None:
    """The first usual range that holds these values."""
    ranges: Sequence[Range] = INTEGER_RANGES[:1]
    if any(dtype.kind in "bf" for dtype in dtypes):
        ranges = FLOAT_RANGES[:3]
    elif all(dtype == np.uint16 for dtype in dtypes):
        ranges = INTEGER_RANGES
    return next((x for x in ranges if x[0] - ROUNDING <= low and high <= x[1] + ROUNDING), None)


def range_of_stranger(image: np.ndarray) -> Range:
    """For one deep image that meets a classifier of 8-bit images."""
    black, white = span = measure_range([image], "the image")
    if span in FLOAT_RANGES:
        return span
    usual = usual_range(max(black, np.nanmin(image)), min(white, np.nanmax(image)), [image.dtype])
    if usual and (usual[1] <= 255 or white > LARGEST_12_BIT):
        return usual
    raise InputError(
        f"an image's values run from {black:g} to {white:g}, and the classifier learnt from 8-bit "
        "images, so black and white are unknown. Scale it to 0..255 or 0..1."
    )


def in_same_units(measured: Range, stored: Range | None) -> bool:
    """Whether the stored range would show these values as more than a blank."""
    if stored is None:
        return False
    shared = min(measured[1], stored[1]) - max(measured[0], stored[0])
    return 20 * shared > max(measured[1] - measured[0], stored[1] - stored[0])


def to_bytes(values: np.ndarray, span: Range) -> np.ndarray:
    """Values outside the range are clipped, and nan is black."""
    black, white = span
    with np.errstate(all="ignore"):
        scaled = (values.astype(float) - black) * 255 / (white - black)
    return np.nan_to_num(scaled, copy=False).round().clip(0, 255).astype(np.uint8)


def range_notes(span: Range | None, given: Range | None) -> list[Note]:
    if span is None:
        return [Note("data.range is not used: every image has 8 bits.", True)] if given else []
    source = "as data.range says" if given else "from the training images; data.range sets another"
    return [Note(f"Intensity range: {span[0]:g} is black and {span[1]:g} is white, {source}.")]
