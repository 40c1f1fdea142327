"""Decides which values are black and white in deep images: floats, or integers of over 8 bits."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np

from gda_lightning.data.sources.options import Range
from gda_lightning.errors import InputError

T = TypeVar("T")
FLOAT_RANGES = ((0, 1), (-1, 1), (0, 255), (0, 65535))
INTEGER_RANGES = ((0, 255), (0, 65535))
IMAGES_SAMPLED = 256
VALUES_SAMPLED = 4096
OUTLIER_FRACTION = 0.005  # This many values at either end may be hot pixels or padding.
OVERSHOOT = 0.15  # Resampling can leave values this far outside a float range.
ROUNDING_ERROR = 1e-3
MAX_12_BIT = 4095
MAX_16_BIT = 65535


def spread_sample(items: Sequence[T], size: int = IMAGES_SAMPLED) -> list[T]:
    """Pick up to `size` items at even intervals."""
    positions = np.linspace(0, len(items) - 1, min(len(items), size))
    return [items[round(position)] for position in positions]


def _sample_values(finite_values: np.ndarray, seed: int) -> np.ndarray:
    if len(finite_values) > VALUES_SAMPLED:
        picks = np.random.RandomState(seed).randint(len(finite_values), size=VALUES_SAMPLED)
        finite_values = finite_values[picks]
    return finite_values.astype(float)


def _without_outliers(values: np.ndarray) -> Range:
    low, high = np.quantile(values, (OUTLIER_FRACTION, 1 - OUTLIER_FRACTION))
    return float(low), float(high)


def extent_of(image: np.ndarray) -> Range:
    """Return an image's lowest and highest values, without outliers."""
    values = image[np.isfinite(image)]
    return _without_outliers(_sample_values(values, 0)) if len(values) else (0.0, 0.0)


def measure_range(images: Iterable[np.ndarray], where: str) -> Range:
    """Return a usual range, such as 0..1, if the values fill half of it, or else their own."""
    samples: list[np.ndarray] = []
    extremes, has_floats = [], False
    for image in images:
        has_floats |= image.dtype.kind in "bf"
        values = image[np.isfinite(image)]
        if len(values):
            samples.append(_sample_values(values, seed=len(samples)))
            extremes += [float(values.min()), float(values.max())]
    if not samples:
        raise InputError(f"the pixels of {where} are all nan or infinite.")
    low, high = _without_outliers(np.concatenate(samples))
    if low == high:  # In nearly blank images, the rare values are all that there is to see.
        low, high = min(extremes), max(extremes)
    margin = (high - low) / 2
    black = min(extremes) if min(extremes) >= low - margin else low - margin / 2
    white = max(extremes) if max(extremes) <= high + margin else high + margin / 2
    for start, stop in FLOAT_RANGES if has_floats else INTEGER_RANGES:
        slack = OVERSHOOT * (stop - start) if has_floats else 0
        is_filled = low == high or 2 * (white - black) >= stop - start
        if start - slack <= low and high <= stop + slack and is_filled:
            return float(start), float(stop)
    return (black, white) if black < white else (black - 1, white + 1)


def guess_range(image: np.ndarray) -> Range:
    """Find the usual range that one deep image is in, for a classifier of 8-bit images."""
    black, white = measure_range([image], "the image")
    if (black, white) in FLOAT_RANGES:
        return black, white
    low, high = max(black, np.nanmin(image)), min(white, np.nanmax(image))
    candidates: list[Range] = [(0, 255)]
    if image.dtype.kind in "bf":
        candidates = list(FLOAT_RANGES[:3])
    elif image.dtype == np.uint16 and white > MAX_12_BIT:
        candidates.append((0, MAX_16_BIT))
    for start, stop in candidates:
        if start - ROUNDING_ERROR <= low and high <= stop + ROUNDING_ERROR:
            return start, stop
    raise InputError(
        f"an image's values run from {black:g} to {white:g}, and the classifier was trained on "
        "8-bit images, so black and white are unknown. Give data.range=[black,white], or scale "
        "the image to 0..255."
    )


def in_same_units(measured: Range, stored: Range) -> bool:
    """Tell whether the stored range would show the measured values as more than a blank."""
    overlap = min(measured[1], stored[1]) - max(measured[0], stored[0])
    return 20 * overlap > max(measured[1] - measured[0], stored[1] - stored[0])


def to_bytes(values: np.ndarray, value_range: Range) -> np.ndarray:
    """Scale a range to 0..255. Values outside it are clipped, and nan is black."""
    black, white = value_range
    with np.errstate(all="ignore"):
        scaled = (values.astype(float) - black) * 255 / (white - black)
    return np.nan_to_num(scaled, copy=False).round().clip(0, 255).astype(np.uint8)


def _bits_used(image: np.ndarray, declared_bits: int | None) -> int:
    """Cameras and converters store 12 bits in 16 without saying so."""
    if declared_bits and 8 < declared_bits < 16:
        return declared_bits
    return 12 if np.nanmax(image) <= MAX_12_BIT else 16


def to_16_bit_scale(image: np.ndarray, declared_bits: int | None) -> np.ndarray:
    """Scale a deep image so that the largest value of its bit depth becomes 65535."""
    return image * (MAX_16_BIT / (2 ** _bits_used(image, declared_bits) - 1))


def has_mixed_bit_depths(images: Iterable[tuple[np.ndarray, int | None]]) -> bool:
    """Tell whether deep images, each with its declared bits, fill different bit depths.

    That is so for 12-bit X-rays beside 16-bit ones. It is not so for CT slices, which are in the
    same units whatever their depth, nor for a set whose brightness just varies widely.
    """
    facts = [
        (_bits_used(image, declared), declared or 16, np.nanmin(image), np.nanmax(image))
        for image, declared in images
        if np.isfinite(image).any()
    ]
    bits, declared_bits, lows, peaks = np.array(facts, float).reshape(-1, 4).T
    is_shallow = bits < bits.max(initial=0)
    if not is_shallow.any() or lows.min() < 0:
        return False
    filled = peaks / 2**bits
    if min(np.median(filled[is_shallow]), np.median(filled[~is_shallow])) <= 1 / 4:
        return False
    if (declared_bits[is_shallow] < 16).all():
        return bool(np.median(peaks[~is_shallow]) > 2.5 * np.median(peaks[is_shallow]))
    # With nothing declared, only a gap in brightness shows that there are two kinds of image.
    return bool(peaks[~is_shallow].min() > 2 * peaks[is_shallow].max())
