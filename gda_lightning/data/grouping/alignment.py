"""Lays one thumbnail over another, and measures how well their fine detail agrees.

Two photographs of similar things share their outlines and lighting. Only two photographs of one
thing also share its fine detail, and that shows only once they are aligned.

Thumbnails are (N, S, S, C) uint8. Positions are (x, y) in -1..1 across a thumbnail. A warp is a
3x3 affine matrix that takes a position in the first image of a pair to the same spot in the
second. Only the inscribed disc is compared, since turning an image leaves its corners blank.
"""

from functools import cache

import numpy as np

COARSE_RESOLUTION = 16
MEDIUM_RESOLUTION = 32
ITERATIONS = 3
PAIRS_PER_BATCH = 64  # The arrays of a batch then stay in the processor's cache.
DISC_RADIUS = 0.93
BLANK_TOLERANCE = 4
MAX_BLANK_RIM = 0.25  # With more of the rim blank, the blank is a background and no corner.
MIN_OVERLAP = 0.35
MAX_STRETCH = 1.4
# These are the standard deviations of Gaussian blurs, in pixels.
NOISE_BLUR = 0.6
DETAIL_BLUR = 1.5
CONTRAST_BLUR = 3.0


def pixel_centres(resolution: int) -> np.ndarray:
    """Return the positions of a row of pixels."""
    return ((np.arange(resolution) + 0.5) * 2 / resolution - 1).astype(np.float32)


@cache
def _blur_matrix(old: int, new: int, sigma: float) -> np.ndarray:
    """Return the matrix that resamples a row of pixels. `sigma` is in the new pixels."""
    distances = (pixel_centres(new)[:, None] - pixel_centres(old)) * new / 2
    weights = np.exp(-0.5 * (distances / sigma) ** 2)
    weights[weights < 1e-6] = 0  # Denormal numbers would slow the products down many times.
    return weights / weights.sum(1, keepdims=True)


def _blurred(planes: np.ndarray, sigma: float, resolution: int) -> np.ndarray:
    """Blur (..., S, S) planes with a Gaussian, and resample them to `resolution`."""
    matrix = _blur_matrix(planes.shape[-1], resolution, sigma)
    rows = planes.reshape(-1, planes.shape[-1]) @ matrix.T
    return matrix @ rows.reshape(*planes.shape[:-1], resolution)


@cache
def _nearest_in_disc(resolution: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat index of the disc's nearest pixel for each pixel, and those of its rim."""
    x, y = np.meshgrid(pixel_centres(resolution), pixel_centres(resolution))
    scale = np.maximum(1, np.hypot(x, y) / (1 - 1.5 / resolution))
    columns, rows = (((axis / scale + 1) * resolution / 2).astype(np.intp) for axis in (x, y))
    nearest = (rows * resolution + columns).ravel()
    return nearest, np.unique(nearest[scale.ravel() > 1])


def as_planes(thumbnails: np.ndarray) -> np.ndarray:
    """Return thumbnails as (N, C, S, S) float32, with any blank corners painted over.

    The edges of a turned image's blank corners would otherwise drown the detail beside them.
    """
    planes = np.ascontiguousarray(thumbnails.transpose(0, 3, 1, 2), np.float32)
    flat, resolution = planes.reshape(*planes.shape[:2], -1), planes.shape[-1]
    nearest, rim = _nearest_in_disc(resolution)
    is_blank = (
        np.abs(flat[..., [resolution - 1, -resolution, -1, *rim]] - flat[..., :1]) < BLANK_TOLERANCE
    ).all(1)
    turned = is_blank[:, :3].all(1) & (is_blank[:, 3:].mean(1) < MAX_BLANK_RIM)
    flat[turned] = flat[turned][..., nearest]
    return planes


def detail(planes: np.ndarray, resolution: int) -> np.ndarray:
    """Return the band-pass detail of (N, C, S, S) planes, with its contrast evened out.

    Even contrast keeps one strong edge from deciding a comparison, and cancels the exposure.
    """
    smooth = _blurred(planes, NOISE_BLUR, resolution)
    fine = smooth - _blurred(smooth, DETAIL_BLUR, resolution)
    energy = _blurred(np.square(fine).mean(1, keepdims=True), CONTRAST_BLUR, resolution)
    return fine / np.sqrt(energy + 0.05 * energy.mean((2, 3), keepdims=True) + 1e-3)


@cache
def disc(resolution: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat indices and the (3, P) homogeneous positions of the inscribed disc."""
    x, y = np.meshgrid(pixel_centres(resolution), pixel_centres(resolution))
    inside = np.flatnonzero(np.hypot(x, y) < DISC_RADIUS)
    return inside, np.stack([x.ravel(), y.ravel(), np.ones(x.size, np.float32)])[:, inside]


def _within_disc(planes: np.ndarray) -> np.ndarray:
    return planes.reshape(*planes.shape[:2], -1).take(disc(planes.shape[-1])[0], axis=2)


def _warped(planes: np.ndarray, warps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sample the planes at the warped disc, as (N, C, P), and mark what lies in the image."""
    count, channels, resolution, _ = planes.shape
    positions = warps[:, :2] @ disc(resolution)[1]
    overlap = (np.abs(positions) < 1).all(1, keepdims=True)
    pixels = np.clip((positions + 1) * (resolution / 2) - 0.5, 0, resolution - 1.001)
    corners = np.floor(pixels)
    right, down = (pixels - corners).transpose(1, 0, 2)[:, :, None]
    starts = np.arange(count * channels).reshape(count, channels, 1) * resolution**2
    at = (corners[:, 1] * resolution + corners[:, 0]).astype(np.intp)[:, None] + starts
    flat = planes.reshape(-1)
    top, bottom = flat.take(at), flat[resolution:].take(at)
    top += (flat[1:].take(at) - top) * right
    bottom += (flat[resolution + 1 :].take(at) - bottom) * right
    return (top + (bottom - top) * down) * overlap, overlap


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ncp,ncp->n", first, second)


def _refined(first: np.ndarray, second: np.ndarray, warps: np.ndarray) -> np.ndarray:
    """Improve the warps by inverse compositional Lucas-Kanade steps."""
    count, _, resolution, _ = first.shape
    positions = disc(resolution)[1]
    template = _within_disc(first)
    slopes = np.stack([_within_disc(x) for x in np.gradient(first, 2 / resolution, axis=(3, 2))], 1)
    jacobian = (slopes[:, :, None] * positions[:, None]).reshape(count, 6, -1)
    damping = np.eye(6, dtype=np.float32) * positions.shape[1] / 2
    solver = np.linalg.inv(jacobian @ jacobian.transpose(0, 2, 1) + damping)
    warps = warps.copy()
    for _ in range(ITERATIONS):
        values, overlap = _warped(second, warps)
        shown = template * overlap
        gain = (_dot(values, shown) / (_dot(shown, shown) + 1e-6))[:, None, None]
        residual = (values - gain * shown) / np.maximum(gain, 0.4)
        step = solver @ (jacobian @ residual.reshape(count, -1, 1))
        warps[:, :2] -= warps[:, :2, :2] @ step.reshape(count, 2, 3)
    return warps


def _correlation(first: np.ndarray, second: np.ndarray, warps: np.ndarray) -> np.ndarray:
    """Return the correlation where the planes overlap, or 0 for a warp that no copy has."""
    values, overlap = _warped(second, warps)
    shown = _within_disc(first) * overlap
    correlation = _dot(values, shown) / np.sqrt(_dot(values, values) * _dot(shown, shown) + 1e-6)
    longest, shortest = np.linalg.svd(warps[:, :2, :2], compute_uv=False).T
    return correlation * (overlap.mean((1, 2)) > MIN_OVERLAP) * (longest < MAX_STRETCH * shortest)


def _aligned_correlation(
    first: np.ndarray, second: np.ndarray, warps: np.ndarray, min_coarse_correlation: float
) -> np.ndarray:
    """Align the planes from coarse to fine. Pairs that fail at the coarse level get 0."""
    resolution = first.shape[-1]
    found, kept = np.zeros(len(first), np.float32), np.ones(len(first), bool)
    greys = [planes.mean(1, keepdims=True) for planes in (first, second)]
    if resolution > MEDIUM_RESOLUTION:
        first, second = greys  # Colour has little fine detail, and would triple the work.
    if resolution > COARSE_RESOLUTION:
        coarse = [detail(planes, COARSE_RESOLUTION) for planes in greys]
        warps = _refined(coarse[0], coarse[1], warps)
        kept = _correlation(coarse[0], coarse[1], warps) >= min_coarse_correlation
        if not kept.any():
            return found
    warps = warps[kept]
    if resolution >= COARSE_RESOLUTION:
        level = min(MEDIUM_RESOLUTION, resolution)
        moving = greys if resolution > COARSE_RESOLUTION else [first, second]
        warps = _refined(detail(moving[0][kept], level), detail(moving[1][kept], level), warps)
    fine = [detail(planes[kept], resolution) for planes in (first, second)]
    found[kept] = _correlation(fine[0], fine[1], warps)
    return found


def agreement(
    first: np.ndarray,
    second: np.ndarray,
    pairs: np.ndarray,
    warps: np.ndarray,
    min_coarse_correlation: float = -1,
) -> np.ndarray:
    """Return the correlation of each pair's fine detail, after aligning it from a rough warp.

    `pairs` is (P, 2), and holds a row of the `first` thumbnails and a row of the `second`.
    `min_coarse_correlation` saves time, by giving 0 to pairs whose coarse detail agrees less.
    """
    found = np.empty(len(pairs), np.float32)
    for start in range(0, len(pairs), PAIRS_PER_BATCH):
        batch = slice(start, start + PAIRS_PER_BATCH)
        planes = as_planes(first[pairs[batch, 0]]), as_planes(second[pairs[batch, 1]])
        found[batch] = _aligned_correlation(*planes, warps[batch], min_coarse_correlation)
    return found
