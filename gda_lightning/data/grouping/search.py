"""Proposes pairs of images that may be copies, in about linear time.

Each image gets a short descriptor of its coarse detail. So does each of its views, which are its
mirror images, turns and crops. A copy's descriptor lies close to that of some view.
"""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from gda_lightning.data.grouping.alignment import (
    COARSE_RESOLUTION,
    as_planes,
    detail,
    disc,
    pixel_centres,
)

TURN_DEGREES = 15
CROPS = ((1.0, 0.14), (0.85, 0.13), (0.72, 0.18))  # Each is a relative width and its shift.
GRID_RESOLUTION = 10
GRID_BLUR = 0.09  # The image is 2 wide.
DIMENSIONS = 64
MAX_FITTED_IMAGES = 2000
ENTRIES_PER_CELL = 256
MAX_CELLS = 2048
PROBED_CELLS = 4
KMEANS_ITERATIONS = 3
SCORES_PER_BATCH = 2**19


class Matches(NamedTuple):
    """Proposed pairs, as (P,) arrays: a view of the image `source` resembles the image `target`."""

    source: np.ndarray
    view: np.ndarray
    target: np.ndarray
    similarity: np.ndarray

    @staticmethod
    def joined(parts: list["Matches"]) -> "Matches":
        return Matches(*map(np.concatenate, zip(*parts, strict=True)))

    def subset(self, rows: np.ndarray) -> "Matches":
        return Matches(*(values[rows] for values in self))


def evenly_spaced(count: int, limit: int) -> np.ndarray:
    """Return up to `limit` row numbers, spread over `count` rows."""
    return np.linspace(0, count, min(count, limit), endpoint=False).astype(np.intp)


@cache
def view_warps() -> np.ndarray:
    """Return the (V, 3, 3) warps from each view to its image. The first changes nothing."""
    warps = []
    for angle in np.radians(np.arange(0, 360, TURN_DEGREES)):
        cos, sin = np.cos(angle), np.sin(angle)
        warps.append([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    for width, shift in CROPS:
        for x, y in product((-shift, 0, shift), repeat=2):
            if (width, x, y) != (1, 0, 0):
                warps.append([[width, 0, x], [0, width, y], [0, 0, 1]])
    upright = np.array(warps)
    return np.concatenate([upright, upright @ np.diag([-1, 1, 1])]).astype(np.float32)


@cache
def _view_samplers(resolution: int) -> np.ndarray:
    """Return the (V, P, resolution**2) weights that sample each view on a coarse grid."""
    warps = view_warps()
    positions = warps[:, :2] @ disc(GRID_RESOLUTION)[1]
    blur = GRID_BLUR * np.linalg.norm(warps[:, 0, :2], axis=1).reshape(-1, 1, 1, 1)
    weights = np.exp(-0.5 * ((positions[..., None] - pixel_centres(resolution)) / blur) ** 2)
    weights[weights < 1e-4] = 0
    weights /= weights.sum(-1, keepdims=True) + 1e-3
    across, down = weights[:, 0, :, None, :], weights[:, 1, :, :, None]
    return (down * across).reshape(len(warps), -1, resolution**2)


def _unit(vectors: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(np.einsum("...d,...d->...", vectors, vectors))
    return vectors / (lengths[..., None] + 1e-6)


class Descriptors:
    """Makes unit vectors of thumbnails, which stress what sets an image apart from the others.

    The vectors are whitened on the thumbnails given, so what those all share counts for little.
    """

    def __init__(self, thumbnails: np.ndarray) -> None:
        self._resolution = min(COARSE_RESOLUTION, thumbnails.shape[1])
        samplers = _view_samplers(self._resolution)
        sample = self._detail(thumbnails[evenly_spaced(len(thumbnails), MAX_FITTED_IMAGES)])
        grids = _unit((sample @ samplers[0].T).reshape(len(sample), -1)).astype(np.float64)
        variances, axes = np.linalg.eigh(grids.T @ grids / len(grids))
        variances, axes = variances[-DIMENSIONS:], axes[:, -DIMENSIONS:]
        # With few images, the axes that they do not span would be arbitrary.
        whitening = axes * (variances > 1e-9) / np.sqrt(variances + variances.mean() + 1e-9)
        by_channel = whitening.astype(np.float32).reshape(thumbnails.shape[3], -1, axes.shape[1])
        projections = np.einsum("vps,cpd->csvd", samplers, by_channel, optimize=True)
        self._projections = np.ascontiguousarray(projections).reshape(-1, *projections.shape[2:])

    def _detail(self, thumbnails: np.ndarray) -> np.ndarray:
        starts = range(0, len(thumbnails), 256)
        parts = [detail(as_planes(thumbnails[at : at + 256]), self._resolution) for at in starts]
        return np.concatenate(parts).reshape(len(thumbnails), thumbnails.shape[3], -1)

    def of_images(self, thumbnails: np.ndarray) -> np.ndarray:
        """Return the (N, D) descriptors of the images as they are."""
        flat = self._detail(thumbnails).reshape(len(thumbnails), -1)
        return _unit(flat @ self._projections[:, 0])

    def of_views(self, thumbnails: np.ndarray) -> np.ndarray:
        """Return the (N, V, D) descriptors of every view of the images."""
        flat = self._detail(thumbnails).reshape(len(thumbnails), -1)
        return _unit(np.tensordot(flat, self._projections, 1))


def _batches(rows: np.ndarray, scores_per_row: int) -> list[np.ndarray]:
    return np.array_split(rows, 1 + len(rows) * scores_per_row // SCORES_PER_BATCH)


def _rows_by_cell(cells: np.ndarray, count: int) -> list[np.ndarray]:
    """Return the rows of the (N, K) `cells` that name each cell."""
    order = np.argsort(cells.ravel().astype(np.uint16), kind="stable") // cells.shape[1]
    return np.split(order, np.bincount(cells.ravel(), minlength=count).cumsum()[:-1])


class Index:
    """Finds a query's most similar entry among unit vectors, by looking in a few k-means cells."""

    def __init__(self, entries: np.ndarray) -> None:
        self._entries = entries
        count = min(MAX_CELLS, len(entries) // ENTRIES_PER_CELL)
        count = count if count > 2 * PROBED_CELLS else 1
        sample = entries[evenly_spaced(len(entries), 32 * count)]
        self._centres = sample[evenly_spaced(len(sample), count)]
        for _ in range(KMEANS_ITERATIONS):
            cells = _rows_by_cell(self._nearest_cells(sample, 1), count)
            self._centres = _unit(np.stack([sample[rows].sum(0) for rows in cells]))
        self._members = _rows_by_cell(self._nearest_cells(entries, 1), count)

    def _nearest_cells(self, vectors: np.ndarray, count: int) -> np.ndarray:
        cells = np.empty((len(vectors), min(count, len(self._centres))), np.intp)
        for rows in _batches(np.arange(len(vectors)), len(self._centres)):
            scores = vectors[rows] @ self._centres.T
            for column in range(cells.shape[1]):
                cells[rows, column] = best = scores.argmax(1)
                scores[np.arange(len(rows)), best] = -np.inf
        return cells

    def nearest(
        self, queries: np.ndarray, groups: tuple[np.ndarray, np.ndarray] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each query's best entry and their cosine, which is -1 if there is none.

        `groups` numbers the queries and the entries. A query then skips those of its own group.
        """
        found = np.zeros(len(queries), np.intp)
        similarity = np.full(len(queries), -1, np.float32)
        probed = _rows_by_cell(self._nearest_cells(queries, PROBED_CELLS), len(self._centres))
        for members, visitors in zip(self._members, probed, strict=True):
            if not len(members):
                continue
            entries = self._entries[members].T
            for rows in _batches(visitors, len(members)):
                scores = queries[rows] @ entries
                if groups is not None:
                    scores[groups[0][rows, None] == groups[1][members]] = -1
                best = scores.argmax(1)
                best_scores = scores[np.arange(len(rows)), best]
                better = best_scores > similarity[rows]
                found[rows[better]] = members[best[better]]
                similarity[rows[better]] = best_scores[better]
        return found, similarity
