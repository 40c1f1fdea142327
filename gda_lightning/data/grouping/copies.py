"""Finds copies of an image: exact ones, and other exposures, crops, mirror images and turns.

`search` proposes pairs, and `alignment` measures how far their fine detail disagrees. What counts
as close comes from the data. Two pairs of trousers agree far better by chance than two meadows,
so a pair is compared with how well its images match their lookalikes, which are the most similar
few percent of the set.

Thumbnails are (N, S, S, C) uint8.
"""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.cluster.hierarchy import DisjointSet

from gda_lightning.data.grouping.alignment import agreement
from gda_lightning.data.grouping.search import (
    Descriptors,
    Index,
    Matches,
    evenly_spaced,
    view_warps,
)
from gda_lightning.engine.console import progress_bar

THUMBNAIL_RESOLUTION = 64
MIN_RESOLUTION = 8  # Smaller images are only compared exactly.
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
IMAGES_PER_BATCH = 1024
POOL_IMAGES_PER_BATCH = 16384

CROWD_SIZE = 256
LOOKALIKE_RANKS = (5, 6, 8)  # These count from 0, in the crowd sorted by similarity.
DISTANT_FRACTION = 0.25
FEW_THINGS_RATIO = 0.25
CALIBRATION_IMAGES = 48
MIN_CHANCE_MISMATCH = 1e-3

# A pair's distance is its mismatch over the square of its lookalikes' mismatch. The square allows
# for plain images, which have so few features that some agree very closely by chance.
SURE_DISTANCE = 0.45
PLAIN_MISMATCH = 0.45  # Where lookalikes match better than this, a sure copy must be closer still.
LIKELY_DISTANCE = 0.5  # This applies after weighting by the descriptors' relative distance.
MAX_LIKELY_DISTANCE = 3.0
MAX_MISMATCH = 0.6
SAME_DESCRIPTOR_DISTANCE = 0.05
TRUSTED_RESOLUTION = 44  # Below this, so few pixels agree by chance that the mismatch is capped.
MANY_COPIES = 0.1  # Once this fraction of the images are sure copies, likely ones count too.
MIN_MANY_COPIES = 8
MANY_POOL_COPIES = 0.05  # This is lower, since only some of a pool's originals are held out.
# These spare most pairs the work of aligning them.
MIN_COARSE_CORRELATION = 0.65
MAX_POOL_DESCRIPTOR_DISTANCE = 0.7  # This is relative to the lookalikes' distance.
ALWAYS_ALIGNED_SIMILARITY = 0.8

CANDIDATES_PER_IMAGE = 2
CANDIDATES_PER_GROUP = 4
SEARCHERS_PER_GROUP = 4
MAX_ROUNDS = 8
# A chain of links may reach this many images, or this fraction of its class if that is more.
SURE_CHAIN_IMAGES = 40
SURE_CHAIN_FRACTION = 1 / 3
LIKELY_CHAIN_IMAGES = 8
LIKELY_CHAIN_FRACTION = 1 / 8


class Copies(NamedTuple):
    """For each image, as (N,) integers, the row of an image that stands for its set of copies."""

    exact: np.ndarray
    near: np.ndarray  # These sets include the exact copies.


def thumbnail_resolution(*shapes: tuple[int, ...]) -> int:
    """Return the resolution at which images of these (H, W, C) shapes are compared."""
    return min(THUMBNAIL_RESOLUTION, *(max(shape[:2]) for shape in shapes))


def as_thumbnails(images: np.ndarray, resolution: int) -> np.ndarray:
    """Stretch (N, H, W, C) uint8 images to a square."""
    if images.shape[1:3] == (resolution, resolution):
        return images
    thumbnails = np.empty((len(images), resolution, resolution, images.shape[3]), np.uint8)
    for row, image in enumerate(images):
        picture = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)
        thumbnails[row] = np.atleast_3d(np.asarray(picture.resize((resolution, resolution))))
    return thumbnails


def _hashes(thumbnails: np.ndarray) -> list[bytes]:
    return [hashlib.blake2b(image.tobytes(), digest_size=8).digest() for image in thumbnails]


class _Judge:
    """Measures pairs against the chance resemblances within a set of thumbnails.

    No thing is expected to fill more than `distant_fraction` of the set with its copies.
    """

    def __init__(self, thumbnails: np.ndarray, distant_fraction: float = DISTANT_FRACTION) -> None:
        self.thumbnails = thumbnails
        self.descriptors = Descriptors(thumbnails)
        self._crowd_rows = evenly_spaced(len(thumbnails), CROWD_SIZE)
        self._crowd = self.descriptors.of_images(thumbnails[self._crowd_rows])
        self._chance = np.full((len(thumbnails), 2), np.nan, np.float32)
        sample = evenly_spaced(len(thumbnails), CALIBRATION_IMAGES)
        distant_rank = max(int(distant_fraction * len(self._crowd)), LOOKALIKE_RANKS[-1])
        distant_ranks = (distant_rank, distant_rank + 1)
        distant, distant_spread = self._mismatch_at_ranks(sample, distant_ranks)
        near, spread = self._mismatch_at_ranks(sample, LOOKALIKE_RANKS)
        self._ranks: tuple[int, ...] = LOOKALIKE_RANKS
        if np.median(near) < FEW_THINGS_RATIO * np.median(distant):
            # The set shows only a few things, so an image's most similar few percent are copies.
            self._ranks, near, spread = distant_ranks, distant, distant_spread
        # The same can hold for one thing among many. Among richly textured images, where distant
        # ones have a mismatch near 1, chance never gets below this floor.
        self._floor = max(MIN_CHANCE_MISMATCH, 0.75 * float(np.median(distant)) ** 4)
        self._usual = max(self._floor, float(np.median(near)))
        self.usual_descriptor_distance = float(np.median(spread))

    def _mismatch_at_ranks(
        self, rows: np.ndarray, ranks: tuple[int, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each image's least mismatch with the crowd's images at these ranks.

        The second array holds its descriptor's distance to the last of those.
        """
        views = self.descriptors.of_views(self.thumbnails[rows])
        similarity = np.stack([(of_image @ self._crowd.T).max(0) for of_image in views])
        similarity[rows[:, None] == self._crowd_rows] = -1
        order = np.argsort(-similarity, axis=1, kind="stable")
        chosen = order[:, np.minimum(ranks, max(0, len(self._crowd) - 2))]
        best_views = (self._crowd[chosen] @ views.transpose(0, 2, 1)).argmax(2)
        pairs = np.stack([self._crowd_rows[chosen].ravel(), rows.repeat(len(ranks))], 1)
        found = agreement(self.thumbnails, self.thumbnails, pairs, view_warps()[best_views.ravel()])
        last = similarity[np.arange(len(rows)), chosen[:, -1]]
        return 1 - found.reshape(len(rows), -1).max(1), 1 - last

    def _chance_of(self, rows: np.ndarray) -> np.ndarray:
        """Return the lookalikes' mismatch and descriptor distance for these images, as (N, 2)."""
        new = np.unique(rows[np.isnan(self._chance[rows, 0])])
        for start in range(0, len(new), IMAGES_PER_BATCH):
            batch = new[start : start + IMAGES_PER_BATCH]
            mismatch, spread = self._mismatch_at_ranks(batch, self._ranks)
            self._chance[batch, 0] = mismatch.clip(self._floor, self._usual)
            self._chance[batch, 1] = spread.clip(1e-3)
        return self._chance[rows]

    def mismatch(self, matches: Matches, others: np.ndarray) -> np.ndarray:
        """Return one minus each pair's agreement. The targets are rows of `others`."""
        pairs = np.stack([matches.target, matches.source], 1)
        warps = view_warps()[matches.view]
        found = agreement(others, self.thumbnails, pairs, warps, MIN_COARSE_CORRELATION)
        return (1 - found).clip(1e-5)

    def are_copies(
        self, matches: Matches, mismatch: np.ndarray, within_set: bool, likely: bool = False
    ) -> np.ndarray:
        """Mark the pairs that are surely copies, or with `likely` probably so."""
        limit = MAX_LIKELY_DISTANCE if likely else SURE_DISTANCE
        has_close_detail = mismatch < limit * self._usual**2
        has_close_descriptor = 1 - matches.similarity < SAME_DESCRIPTOR_DISTANCE
        rows = np.flatnonzero((has_close_detail | has_close_descriptor) & (mismatch < MAX_MISMATCH))
        chance = self._chance_of(matches.source[rows])
        if within_set:
            chance = np.minimum(chance, self._chance_of(matches.target[rows]))
        chance_mismatch, chance_descriptor_distance = chance.T
        distance = mismatch[rows] / chance_mismatch**2
        descriptor_distance = (1 - matches.similarity[rows]) / chance_descriptor_distance
        texture = np.minimum(1, chance_mismatch / PLAIN_MISMATCH)
        is_copy = distance < SURE_DISTANCE * texture
        # Compression ruins the fine detail of a smooth image, but leaves its descriptor as it was.
        is_copy |= (descriptor_distance < SAME_DESCRIPTOR_DISTANCE * texture**2) & (
            mismatch[rows] < chance_mismatch
        )
        is_copy &= mismatch[rows] < (self.thumbnails.shape[1] / TRUSTED_RESOLUTION) ** 2
        if likely:
            is_copy |= (distance < limit) & (distance * descriptor_distance < LIKELY_DISTANCE)
        found = np.zeros(len(mismatch), bool)
        found[rows] = is_copy
        return found


def _best_of_each(keys: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """Return the rows with the `count` highest scores for each key."""
    order = np.lexsort((-scores, keys))
    places = np.arange(len(order)) - np.searchsorted(keys[order], keys[order])
    return order[places < count]


def _candidates(judge: _Judge, index: Index, rows: np.ndarray, groups: np.ndarray) -> Matches:
    """Propose the best few matches in other groups, for each of these images' groups."""
    views = judge.descriptors.of_views(judge.thumbnails[rows])
    queries, own_groups = views.reshape(-1, views.shape[2]), groups[rows].repeat(views.shape[1])
    found = index.nearest(queries, (own_groups, groups))
    targets, similarity = (values.reshape(views.shape[:2]) for values in found)
    parts = []
    for _ in range(CANDIDATES_PER_IMAGE):
        view = similarity.argmax(1)
        best = np.arange(len(rows)), view
        parts.append(Matches(rows, view, targets[best], similarity[best]))
        similarity[groups[targets] == groups[targets[best]][:, None]] = -1
    matches = Matches.joined(parts)
    matches = matches.subset(matches.similarity > 0)
    best_rows = _best_of_each(groups[matches.source], matches.similarity, CANDIDATES_PER_GROUP)
    return matches.subset(best_rows)


def _measured_candidates(
    judge: _Judge, index: Index, rows: np.ndarray, groups: np.ndarray
) -> tuple[Matches, np.ndarray]:
    """Return the candidates of these images with their mismatch, the closest pairs first."""
    parts, mismatches = [], []
    with progress_bar("Looking for copies", len(rows), "images") as bar:
        for start in range(0, len(rows), IMAGES_PER_BATCH):
            batch = rows[start : start + IMAGES_PER_BATCH]
            parts.append(_candidates(judge, index, batch, groups))
            mismatches.append(judge.mismatch(parts[-1], judge.thumbnails))
            bar.update(len(batch))
    mismatch = np.concatenate(mismatches)
    order = np.argsort(mismatch, kind="stable")
    return Matches.joined(parts).subset(order), mismatch[order]


class _Chains:
    """Sets of linked images. A limit on their size keeps a chain from swallowing a class."""

    def __init__(self, classes: np.ndarray) -> None:
        self._sets = DisjointSet(range(len(classes)))
        self._class_sizes = np.bincount(classes)[classes]

    def link(self, matches: Matches, fraction: float, always_allowed: int) -> None:
        """Join the pairs in order, up to this fraction of their class or `always_allowed`."""
        for first, second in zip(matches.source.tolist(), matches.target.tolist(), strict=True):
            size = self._sets.subset_size(first) + self._sets.subset_size(second)
            if size <= max(always_allowed, fraction * self._class_sizes[[first, second]].max()):
                self._sets.merge(first, second)

    def groups(self) -> np.ndarray:
        return np.array([self._sets[row] for row in range(len(self._sets))], np.int32)


def _near_copies(thumbnails: np.ndarray, classes: np.ndarray, splits: np.ndarray) -> np.ndarray:
    """Link each image to its copies, and then each group that grew to further ones."""
    # What most of a class shares is the look of that class, and no sign of copying.
    class_fraction = np.median(np.bincount(classes)[classes]) / len(classes)
    judge = _Judge(thumbnails, min(DISTANT_FRACTION, 0.6 * class_fraction))
    chains = _Chains(classes)
    index = Index(judge.descriptors.of_images(thumbnails))
    groups, searchers, many = chains.groups(), np.arange(len(thumbnails)), False
    for _ in range(MAX_ROUNDS):
        matches, mismatch = _measured_candidates(judge, index, searchers, groups)
        sure = judge.are_copies(matches, mismatch, within_set=True)
        chains.link(matches.subset(sure), SURE_CHAIN_FRACTION, SURE_CHAIN_IMAGES)
        linked = np.union1d(matches.source[sure], matches.target[sure])
        many = many or len(linked) >= max(MIN_MANY_COPIES, MANY_COPIES * len(thumbnails))
        if many:
            likely = judge.are_copies(matches, mismatch, within_set=True, likely=True)
            for kinds in (classes, splits):
                likely &= kinds[matches.source] == kinds[matches.target]
            chains.link(matches.subset(likely), LIKELY_CHAIN_FRACTION, LIKELY_CHAIN_IMAGES)
        before, groups = groups, chains.groups()
        grown = np.flatnonzero(np.bincount(groups)[groups] > np.bincount(before)[before])
        if not len(grown):
            break
        scattered = np.random.RandomState(0).random_sample(len(grown))
        searchers = grown[_best_of_each(groups[grown], scattered, SEARCHERS_PER_GROUP)]
    return groups


def find_copies(
    thumbnails: np.ndarray, labels: np.ndarray, splits: np.ndarray | None = None
) -> Copies:
    """Sort the images into sets of copies.

    Sure copies are linked whatever their labels. In a set that is full of them, likely copies
    are linked too, but only within a class, and within one of the numbered `splits`.
    """
    first_rows: dict[bytes, int] = {}
    hashes = _hashes(thumbnails)
    exact = np.array([first_rows.setdefault(key, row) for row, key in enumerate(hashes)], np.intp)
    distinct, places = np.unique(exact, return_inverse=True)
    near = exact
    if len(distinct) > 1 and thumbnails.shape[1] >= MIN_RESOLUTION:
        splits = np.zeros(len(labels), int) if splits is None else splits
        groups = _near_copies(thumbnails[distinct], labels[distinct], splits[distinct])
        near = distinct[groups][places]
    # A blank image that fills most of a class is that class's look, and shows no one thing.
    is_exempt = np.bincount(exact)[exact] > np.bincount(labels)[labels] / 2
    is_exempt[is_exempt] = ~np.ptp(thumbnails[is_exempt], axis=(1, 2)).any(1)
    return Copies(*(np.where(is_exempt, np.arange(len(keys)), keys) for keys in (exact, near)))


def find_originals(originals: np.ndarray, blocks: Iterable[np.ndarray]) -> np.ndarray:
    """Return, for each image in `blocks`, the row of the original that it copies, or else -1.

    `originals` and each block are (N, H, W, C) uint8, of any resolution. The blocks are read
    once and not kept, so there may be millions of images.
    """
    if not len(originals):
        return np.full(sum(map(len, blocks)), -1)
    finder, results = None, [np.empty((2, 0), np.intp)]
    for block in blocks:
        finder = finder or _OriginalFinder(originals, block.shape[1:])
        for start in range(0, len(block), POOL_IMAGES_PER_BATCH):
            results.append(np.stack(finder.find(block[start : start + POOL_IMAGES_PER_BATCH])))
    sure, likely = np.concatenate(results, axis=1)
    enough = max(MIN_MANY_COPIES, MANY_POOL_COPIES * len(sure))
    return likely if np.count_nonzero(sure >= 0) >= enough else sure


class _OriginalFinder:
    """Holds every view of the originals, so that another image needs only one search."""

    def __init__(self, originals: np.ndarray, other_shape: tuple[int, ...]) -> None:
        self._resolution = thumbnail_resolution(originals.shape[1:], other_shape)
        self._grey = min(originals.shape[3], other_shape[2]) == 1
        thumbnails = self._thumbnails(originals)
        self._rows = {key: row for row, key in enumerate(_hashes(thumbnails))}
        self._judge = _Judge(thumbnails)
        views = self._judge.descriptors.of_views(thumbnails)
        self._index = Index(views.reshape(-1, views.shape[2]))

    def _thumbnails(self, images: np.ndarray) -> np.ndarray:
        thumbnails = as_thumbnails(images, self._resolution)
        if self._grey and thumbnails.shape[3] > 1:
            return (thumbnails @ LUMA_WEIGHTS).round().astype(np.uint8)[..., None]
        return thumbnails

    def find(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each image's sure original and its likely one, or -1."""
        thumbnails, judge = self._thumbnails(images), self._judge
        sure = np.array([self._rows.get(key, -1) for key in _hashes(thumbnails)], np.intp)
        likely = sure.copy()
        if self._resolution < MIN_RESOLUTION:
            return sure, likely
        entries, similarity = self._index.nearest(judge.descriptors.of_images(thumbnails))
        sources, views = np.divmod(entries, len(view_warps()))
        limit = MAX_POOL_DESCRIPTOR_DISTANCE * judge.usual_descriptor_distance
        matches = Matches(sources, views, np.arange(len(images)), similarity)
        is_promising = similarity > min(1 - limit, ALWAYS_ALIGNED_SIMILARITY)
        matches = matches.subset((sure < 0) & is_promising)
        mismatch = judge.mismatch(matches, thumbnails)
        for found, is_likely in ((sure, False), (likely, True)):
            copies = matches.subset(
                judge.are_copies(matches, mismatch, within_set=False, likely=is_likely)
            )
            found[copies.target] = copies.source
        return sure, likely
